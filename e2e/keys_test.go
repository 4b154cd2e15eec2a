package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/testbed"
)

const keysPolicy = `
keys: {grace: 2s, failures: {limit: 10, period: 1h}}
limits:
  calls:  {per: [key], window: {limit: 3, period: 1h}, on_failure: open}
  plenty: {per: [tenant], window: {limit: 1000000, period: 1h}, tiers: {pro: {limit: 2000000}}, on_failure: open}
routes:
  - {match: /few, auth: key, limits: [calls], final: true}
  - {match: /, auth: key, limits: [plenty]}
`

type keysMade struct{ ID, Key string }

func keysEcho(w http.ResponseWriter, r *http.Request) { _ = r.Header.Write(w) }

// keysOnBothDatabases gives test the lines of a policy that name the records, and what they hold.
func keysOnBothDatabases(t *testing.T, test func(t *testing.T, records string, dump func() string)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		dir := t.TempDir()
		file := filepath.Join(dir, "weir.db")
		test(t, "records: sqlite\ndata_dir: "+dir+"\n", func() string { return keysRead(file) + keysRead(file+"-wal") })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := testbed.StartPostgres(t)
		test(t, "records: "+db.URL+"\n", db.Dump)
	})
}

func keysRead(file string) string {
	text, _ := os.ReadFile(file)
	return string(text)
}

// keysRun runs a command on the gateway's policy, and returns what it printed.
func keysRun(g *gateway, command string) string {
	g.t.Helper()
	stdout, stderr, exit := testbed.Run(g.t, g.Dir, strings.Fields(command)...)
	if exit != 0 {
		g.t.Fatalf("weir %s: %s", command, stderr)
	}
	return stdout
}

func keysMake(g *gateway, command string) (k keysMade) {
	g.t.Helper()
	if err := json.Unmarshal([]byte(keysRun(g, command+" --json")), &k); err != nil {
		g.t.Fatal(err)
	}
	return k
}

// keysCall sends headers given as "Name: value".
func keysCall(g *gateway, path string, headers ...string) (*http.Response, string) {
	g.t.Helper()
	return g.send("GET "+path, "", headers...)
}

func keysWant(g *gateway, status int, path string, headers ...string) string {
	g.t.Helper()
	resp, body := keysCall(g, path, headers...)
	if resp.StatusCode != status {
		g.t.Fatalf("%s: got %s, want %d\n%s", path, resp.Status, status, body)
	}
	return body
}

// keysAwait calls until the status and the limit, as in "200 50", begin with wanted.
func keysAwait(g *gateway, header, wanted string) {
	g.t.Helper()
	g.Await("answer "+wanted, func() bool {
		resp, _ := keysCall(g, "/", header)
		got := fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("X-RateLimit-Limit"))
		return strings.HasPrefix(got, wanted)
	})
}

func TestOneKeyHasOneAllowanceAndBadKeysAreLimitedByAddress(t *testing.T) {
	keysOnBothDatabases(t, func(t *testing.T, records string, dump func() string) {
		redis := testbed.StartRedis(t, "rdbcompression no")
		g := startGateway(t, records+"counters: redis://"+redis.Addr+"\nstore: {timeout: 10s}\nobserve: {access_log: access.log}"+keysPolicy, keysEcho)
		k := keysMake(g, "keys create --tenant acme")
		for i, spelling := range []string{"Authorization: Bearer ", "Authorization: bearer   ", "X-API-Key: ", "Authorization: BEARER\t", "X-Api-Key:  "} {
			keysWant(g, []int{200, 200, 200, 429, 429}[i], "/few", spelling+k.Key)
		}
		secrets, said := []string{k.Key}, ""
		for i := range 50 {
			status := 401
			if i >= 10 {
				status = 429
			}
			secrets = append(secrets, keys.NewSecret("weir_sk_"))
			said += keysWant(g, status, "/few", "Authorization: Bearer "+secrets[i+1])
		}
		// The store's own keys come and go. A counter is a digest: one here for the key, and one for the address.
		if counters := fmt.Sprint(redis.Do("KEYS", "weir:1:"+strings.Repeat("[^:]", 20))); len(strings.Fields(counters)) != 2 {
			t.Errorf("bad keys left counters: %s", counters)
		}

		later := keysMake(g, "keys create --tenant acme --user ann --tier pro")
		seen := keysWant(g, 200, "/", "Authorization: Bearer "+later.Key, "Weir-Tenant: other", "Weir_User: other", "Weir-Other: other")
		for _, want := range []string{"Weir-Tenant: acme\r", "Weir-User: ann\r", "Weir-Tier: pro\r", "Weir-Key-Id: " + later.ID} {
			if !strings.Contains(seen, want) || strings.Contains(seen, "other") {
				t.Errorf("the upstream saw:\n%s", seen)
			}
		}
		rotated := keysMake(g, "keys rotate "+later.ID)
		seen += keysWant(g, 200, "/", "X-API-Key: "+rotated.Key)
		_, complaint, _ := testbed.Run(t, g.Dir, "keys", "revoke", k.Key)
		keysWant(g, 429, "/"+k.Key+"?api_key="+k.Key, "X-Request-Id: "+k.Key) // in places where it does not belong
		_, metrics := g.get(g.AdminURL + "/metrics")
		g.Stop()
		stored, accesses := dump(), keysRead(filepath.Join(g.Dir, "access.log"))
		if !strings.Contains(stored, later.ID) || !strings.Contains(accesses, later.ID) || !strings.Contains(metrics, "failed-authentication") {
			t.Fatal("the records, the access log or the metrics were not read")
		}
		var shared string
		for _, name := range redis.Do("KEYS", "*").([]any) {
			shared += fmt.Sprint(name, redis.Client.Dump(t.Context(), name.(string)).Val())
		}
		for place, text := range map[string]string{
			"a refusal": said, "the upstream": seen, "an error": complaint, "the log": g.Output(), "the records": stored,
			"the metrics": metrics, "the access log": accesses,
			"Redis": shared, "a list": keysRun(g, "keys list --json") + keysRun(g, "audit"),
		} {
			for _, secret := range append(secrets, later.Key, rotated.Key) {
				if strings.Contains(text, secret[8:40]) {
					t.Errorf("a secret reached %s", place)
				}
			}
		}
		if shown := keysRun(g, "keys show "+k.ID); !strings.Contains(shown, "last used") {
			t.Errorf("got:\n%s", shown)
		}
	})
}

func TestChangesToKeysAndOverridesReachEveryNode(t *testing.T) {
	keysOnBothDatabases(t, func(t *testing.T, records string, _ func() string) {
		policy := records + "counters: redis://" + testbed.StartRedis(t).Addr + "\nstore: {timeout: 10s}" + strings.Replace(keysPolicy, "2s", "1m", 1)
		nodes := []*gateway{startGateway(t, policy, nil), startGateway(t, policy, nil)}
		k := keysMake(nodes[0], "keys create --tenant acme")
		testbed.WriteFile(t, nodes[0].Dir, "old.csv", fmt.Sprintf("sha256,tenant\n%x,old\n", keys.Hash("legacy-key")))
		keysRun(nodes[0], "keys import old.csv")
		for _, g := range nodes {
			keysWant(g, 200, "/", "X-API-Key: legacy-key")
			keysWant(g, 200, "/", "X-API-Key: "+k.Key)
		}
		for _, step := range [][2]string{
			{"keys update " + k.ID + " --tier pro", "200 2000000"},
			{"override set plenty tenant=acme --limit 1 --reason unpaid", "429 1"},
			{"override block plenty tenant=acme", "403"},
			{"override clear plenty tenant=acme", "200 2000000"},
			{"keys revoke " + k.ID, "401"},
		} {
			keysRun(nodes[0], step[0])
			for _, g := range nodes {
				keysAwait(g, "X-API-Key: "+k.Key, step[1])
			}
		}
	})
}

func TestAResetReachesMemoryOnEveryNodeOnceAndNotAgainAfterARestart(t *testing.T) {
	t.Parallel()
	policy := "records: " + testbed.StartPostgres(t).URL + `
limits: {calls: {per: [ip], window: {limit: 2, period: 1h}, on_failure: open}}
routes: [{match: /, limits: [calls]}]`
	nodes := []*gateway{startGateway(t, policy, nil), startGateway(t, policy, nil)}
	for _, g := range nodes {
		g.expect("/", 200, 200, 429)
	}
	keysRun(nodes[0], "override reset calls ip=127.0.0.1")
	for _, g := range nodes {
		keysAwait(g, "Accept: */*", "200")
		g.Stop()
		g.Weir = testbed.ServeIn(t, g.Dir)
		g.expect("/", 200, 429)
	}
}

func TestOverridesNeedNoAuthAndStoreNoSecretValue(t *testing.T) {
	t.Parallel()
	g := startGateway(t, `
attributes: {session: {header: X-Session, trust: client}}
limits: {calls: {per: [session], window: {limit: 1, period: 1h}, on_failure: open}}
routes: [{match: /, limits: [calls]}]`, nil)
	keysWant(g, 200, "/", "X-Session: s3cret")
	keysWant(g, 429, "/", "X-Session: s3cret")
	file := filepath.Join(g.Dir, "weir-data", "weir.db")
	keysRun(g, "override list")
	if _, body := g.get(g.AdminURL + "/api/overrides"); body != "{\"items\":[]}\n" {
		t.Errorf("got %s", body)
	}
	if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a database was made before it was needed: %v", err)
	}
	id := keysMake(g, "override set calls session=s3cret --limit 50 --ends 1h").ID
	keysAwait(g, "X-Session: s3cret", "200 50")
	if stored := keysRead(file) + keysRead(file+"-wal") + keysRun(g, "override list"); strings.Contains(stored, "s3cret") {
		t.Error("the session was stored")
	}
	keysRun(g, "override clear "+id)
	keysAwait(g, "X-Session: s3cret", "429 1")
}

func TestAnAcknowledgedKeySurvivesSIGKILL(t *testing.T) {
	keysOnBothDatabases(t, func(t *testing.T, records string, _ func() string) {
		g := startGateway(t, records+keysPolicy, nil)
		acknowledged := make(chan string, 1000)
		var operators sync.WaitGroup
		for range 4 {
			operators.Go(func() {
				for range cap(acknowledged) / 4 {
					resp, err := g.client.Post(g.AdminURL+"/api/keys", "application/json", strings.NewReader(`{"tenant":"acme"}`))
					if err != nil {
						return
					}
					var k keysMade
					if json.NewDecoder(resp.Body).Decode(&k) == nil && resp.StatusCode == http.StatusCreated {
						acknowledged <- k.Key
					}
					resp.Body.Close()
				}
			})
		}
		g.Await("make some keys", func() bool { return len(acknowledged) >= 30 })
		g.Kill()
		operators.Wait()
		close(acknowledged)
		g.Weir = testbed.ServeIn(t, g.Dir)
		for key := range acknowledged {
			keysWant(g, 200, "/", "X-API-Key: "+key)
		}
	})
}

const keysBlockPolicy = `
limits:
  strict:  {per: [ip], window: {limit: 1000000, period: 1h}, on_failure: closed}
  lenient: {per: [ip], window: {limit: 1000000, period: 1h}, on_failure: open}
  trial:   {per: [ip], window: {limit: 1000000, period: 1h}, on_failure: closed, shadow: true}
routes:
  - {match: /lenient, limits: [lenient, trial], final: true}
  - {match: /, limits: [strict]}`

func TestANodeThatHasNeverReadTheOverridesFailsClosedLimits(t *testing.T) {
	t.Parallel()
	db := testbed.StartPostgres(t)
	early := startGateway(t, "records: "+db.URL+keysBlockPolicy, nil)
	keysRun(early, "override block strict ip=127.0.0.1")
	keysAwait(early, "Accept: */*", "403")
	db.Stop()
	late := startGateway(t, "records: "+db.URL+keysBlockPolicy, nil)
	early.expect("/", 403)
	late.expect("/", 503)
	late.expect("/lenient", 200)
	db.Start()
	keysAwait(late, "Accept: */*", "403")
}

func TestWithTheDatabaseDownKeysGetGraceAndThen503(t *testing.T) {
	t.Parallel()
	db := testbed.StartPostgres(t)
	brief := startGateway(t, "records: "+db.URL+keysPolicy, nil)
	patient := startGateway(t, "records: "+db.URL+strings.Replace(keysPolicy, "2s", "1h", 1), nil)
	key := "X-API-Key: " + keysMake(brief, "keys create --tenant acme").Key
	keysWant(brief, 200, "/", key)
	keysWant(patient, 200, "/", key)

	db.Crash()
	late := startGateway(t, "records: "+db.URL+keysPolicy, nil)
	keysWant(late, 503, "/", key)
	keysWant(patient, 503, "/", "X-API-Key: unseen")
	brief.Await("end its grace", func() bool {
		resp, _ := keysCall(brief, "/", key)
		return resp.StatusCode != http.StatusOK
	})
	keysWant(brief, 503, "/", key)
	keysWant(patient, 200, "/", key)
	if resp, _ := brief.get(brief.AdminURL + "/readyz"); resp.StatusCode != http.StatusOK {
		t.Errorf("readiness followed the database: %s", resp.Status)
	}

	db.Start()
	for _, g := range []*gateway{brief, late} {
		keysAwait(g, key, "200")
		keysWant(g, 401, "/", "X-API-Key: unseen")
		if strings.Contains(g.Output(), db.Password) {
			t.Error("the database's password was logged")
		}
	}
}
