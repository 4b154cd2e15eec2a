package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func TestCallersAreCountedAlikeOnEveryStore(t *testing.T) {
	t.Parallel()
	// Much of each is waiting, so they overlap, however few the cores.
	var stores sync.WaitGroup
	defer stores.Wait()
	for name, start := range map[string]func(testbed.T) string{
		"memory":   func(testbed.T) string { return "memory" },
		"server":   func(t testbed.T) string { return testbed.StartRedis(t).URL },
		"sentinel": func(t testbed.T) string { return testbed.RedisSentinel(t, testbed.StartRedis(t)).URL },
		"cluster":  func(t testbed.T) string { return testbed.RedisCluster(t).URL },
	} {
		stores.Go(func() { t.Run(name, func(t *testing.T) { storeBehaviours(t, start(t)) }) })
	}
}

// storeBehaviours gives each behaviour the lines of a policy that name its counters.
func storeBehaviours(t *testing.T, url string) {
	for behaviour, test := range map[string]func(*testing.T, string){
		"a forwarding header buys no new bucket":          storeAddresses,
		"a respelled path is metered":                     storePaths,
		"a missing attribute follows the setting":         storeMissing,
		"a key has one allowance and a preflight is free": storeKeys,
		"one limit on two routes gives the same headers":  storeHeaders,
		"a reload refills nothing":                        storeReload,
		"the wait that is named is the true one":          storeWaits,
		"a refused crowd is given places in a line":       storeLine,
		"parallel calls cannot overshoot a token budget":  storeParallelTokens,
		"tokens settle to the reply, or keep their hold":  storeUsage,
		"a caller who hangs up is charged once":           storeHangUp,
		"stored replies neither spend nor displace":       storeReplies,
		"each refusal has its own code and a wait":        storeReasons,
	} {
		t.Run(behaviour, func(t *testing.T) {
			policy := "records: sqlite\nattributes: {tenant: {header: X-Tenant, trust: client}}\ncounters: " + url + "\n"
			if url != "memory" {
				policy += "store: {timeout: 30s}\nnamespace: n" + strings.ToLower(rand.Text()) + "\n"
			}
			test(t, policy)
		})
	}
}

func storeAddresses(t *testing.T, store string) {
	g := startGateway(t, store+gatewayTwoAnHour, nil)
	from := func(status int, lines ...string) {
		t.Helper()
		for i := range lines {
			lines[i] = "X-Forwarded-For: " + lines[i]
		}
		keysWant(g, status, "/", lines...)
	}
	twoPass := []int{200, 200, 429}
	for i, status := range twoPass {
		from(status, fmt.Sprint("198.51.100.", i))
	}

	g.rewrite(store+"trusted_proxies: [127.0.0.1/32]"+gatewayTwoAnHour, reloaded)
	for i, status := range twoPass {
		from(status, fmt.Sprint("198.51.100.", i, ", 203.0.113.7"))
		from(status, rand.Text(), "203.0.113.8")
		from(status, fmt.Sprint("2001:db8::", i+1))
		from(429, rand.Text()) // counted as the proxy, which is spent
	}
	from(429, "203.0.113.7")
	from(429, "203.0.113.8")
	from(200, "2001:db8:0:1::1")

	from(200, "::ffff:192.0.2.1")
	from(200, "::ffff:192.0.2.2")
	from(200, "192.0.2.1")
	from(429, "::ffff:192.0.2.1")
	from(200, "::ffff:192.0.2.2")
}

func storePaths(t *testing.T, store string) {
	var logins atomic.Int32
	g := startGateway(t, store+`
limits: {login: {per: [ip], bucket: {rate: 1/1h}, on_failure: closed}}
routes:
  - {match: /health/, limits: [], final: true}
  - {match: POST /v1/login, limits: [login]}
  - {match: /, limits: []}
`, func(http.ResponseWriter, *http.Request) { logins.Add(1) })
	var got []int
	for _, path := range []string{"/v1/login", "/v1//login", "/v1/%6cogin", "/v1/login/", "/v1/./login", "/health/../v1/login"} {
		_, r := g.raw("POST " + path + " HTTP/1.1\r\nHost: h\r\n\r\n")
		got = append(got, g.status(r))
	}
	if fmt.Sprint(got) != "[200 429 429 429 400 400]" || logins.Load() != 1 {
		t.Errorf("got %v, and the upstream saw %d logins", got, logins.Load())
	}
}

func storeMissing(t *testing.T, store string) {
	g := startGateway(t, store+`
limits:
  default: {per: [tenant], bucket: {rate: 2/1h}, on_failure: closed}
  skip:    {per: [tenant], bucket: {rate: 2/1h}, on_failure: closed, on_missing: skip}
  refuse:  {per: [tenant], bucket: {rate: 2/1h}, on_failure: closed, on_missing: refuse}
routes: [{match: /default, limits: [default]}, {match: /skip, limits: [skip]}, {match: /refuse, limits: [refuse]}]
`, nil)
	for path, want := range map[string]string{"/default": "map[200:2 429:8]", "/skip": "map[200:10]", "/refuse": "map[400:10]"} {
		got := map[int]int{}
		for i := range 10 {
			resp, _ := keysCall(g, path, []string{"X-Other: a", "X-Tenant: "}[i/5])
			got[resp.StatusCode]++
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, want %s", path, got, want)
		}
		keysWant(g, 200, path, "X-Tenant: a")
	}
}

func storeKeys(t *testing.T, store string) {
	const origin = "https://app.example"
	g := startGateway(t, store+"cors: {origins: ["+origin+"]}"+keysPolicy, nil)
	key := keysMake(g, "keys create --tenant acme").Key
	preflight := func() {
		t.Helper()
		resp, _ := g.send("OPTIONS /few", "", "Origin: "+origin, "Access-Control-Request-Method: GET", "Access-Control-Request-Headers: authorization")
		if resp.StatusCode != http.StatusNoContent || resp.Header.Get("Access-Control-Allow-Origin") != origin {
			t.Errorf("a preflight got %s %v", resp.Status, resp.Header)
		}
	}
	for _, scheme := range []string{"Bearer ", "bearer   ", "BEARER\t"} {
		preflight()
		keysWant(g, 200, "/few", "Authorization: "+scheme+key)
	}
	preflight()
	for _, request := range []string{"GET /few", "OPTIONS /few"} {
		resp, _ := g.send(request, "", "Origin: "+origin, "Authorization: bEaReR "+key)
		exposed := strings.ToLower(resp.Header.Get("Access-Control-Expose-Headers"))
		if resp.StatusCode != http.StatusTooManyRequests || resp.Header.Get("Access-Control-Allow-Origin") != origin ||
			!strings.Contains(exposed, "retry-after") || !strings.Contains(exposed, "x-ratelimit-remaining") {
			t.Errorf("%s got %s %v", request, resp.Status, resp.Header)
		}
	}
	for i := range 15 {
		keysWant(g, []int{401, 429}[i/10], "/few", "Authorization: Bearer weir_sk_"+rand.Text())
	}
}

func storeHeaders(t *testing.T, store string) {
	g := startGateway(t, store+`
limits: {calls: {per: [ip], bucket: {rate: 3/1h}, on_failure: closed}}
routes: [{match: /0, limits: [calls]}, {match: /1, limits: [calls]}]
`, nil)
	start := time.Now()
	for i, status := range []int{200, 200, 200, 429, 429, 429} {
		resp, _ := g.get(fmt.Sprint(g.URL, "/", i%2))
		h, spent := resp.Header, min(i+1, 3)
		left := strconv.Itoa(3 - spent)
		reset, _ := strconv.ParseFloat(h.Get("X-RateLimit-Reset"), 64)
		if early := float64(spent*1200) - reset; resp.StatusCode != status || early < 0 || early > time.Since(start).Seconds() ||
			h.Get("X-RateLimit-Limit") != "3" || h.Get("X-RateLimit-Remaining") != left ||
			!strings.HasPrefix(h.Get("RateLimit"), `"calls";r=`+left+";") || h.Get("RateLimit-Policy") != `"calls";q=3;w=3600;weir-refill=3600000` {
			t.Errorf("call %d got %s %v", i+1, resp.Status, h)
		}
	}
}

func storeReload(t *testing.T, store string) {
	const (
		calls  = "  calls: {per: [ip], bucket: {rate: 2/1h}, on_failure: closed}\n"
		slots  = "  slots: {per: [ip], concurrency: {limit: 1}, on_failure: closed}\n"
		routes = "routes: [{match: /slot, limits: [slots]}, {match: /calls, limits: [calls]}]\n"
	)
	g := startGateway(t, store+"limits:\n"+calls+slots+routes, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			streamEcho(w, r)
		}
	})
	g.expect("/calls", 200, 200)
	held, _, _ := g.socket("/slot")
	for _, step := range [][2]string{{"limits:\n" + calls + slots + routes, reloaded}, {routes + "limits:\n" + slots + calls, reloaded}, {"limits: [\n", reloadRefused}} {
		g.rewrite(store+step[0], step[1])
		g.expect("/calls", 429)
		g.expect("/slot", 429)
	}
	_ = held.CloseNow()
	g.awaitFreeSlot()
	g.socket("/slot")
	g.expect("/slot", 429) // it was released only once
}

// refusedWait calls until it is refused. It returns the wait, which Retry-After must round up.
func (g *gateway) refusedWait(path string) time.Duration {
	g.t.Helper()
	for range 100 {
		if resp, body := g.get(g.URL + path); resp.StatusCode == http.StatusTooManyRequests {
			var refusal struct{ RetryAfterMs float64 }
			_ = json.Unmarshal([]byte(body), &refusal)
			if got := resp.Header.Get("Retry-After"); got != strconv.Itoa(int(math.Ceil(refusal.RetryAfterMs/1000))) || got == "0" {
				g.t.Errorf("%s: Retry-After is %q in %s", path, got, body)
			}
			return time.Duration(refusal.RetryAfterMs) * time.Millisecond
		}
	}
	g.t.Fatalf("%s was never refused", path)
	return 0
}

func storeWaits(t *testing.T, store string) {
	g := startGateway(t, store+`
limits:
  brief: {per: [ip], bucket: {rate: 1/200ms}, on_failure: closed}
  odd:   {per: [ip], bucket: {rate: 1/1900ms}, on_failure: closed}
  short: {per: [ip], bucket: {rate: 1/2s}, on_failure: closed}
  long:  {per: [], window: {limit: 1, period: 40s}, on_failure: closed}
  month: {per: [ip], window: {limit: 3, period: month, align: calendar}, on_failure: closed}
routes:
  - {match: /brief, limits: [brief]}
  - {match: /odd, limits: [odd]}
  - {match: /two, limits: [short, long]}
  - {match: /month, limits: [month]}
`, nil)
	now := time.Now().UTC()
	first := time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, time.UTC)
	for path, period := range map[string]time.Duration{"/brief": 200 * time.Millisecond, "/odd": 1900 * time.Millisecond, "/two": 40 * time.Second, "/month": 0} {
		start := time.Now()
		if period == 0 {
			period = first.Sub(start)
		}
		const rounding = 10 * time.Millisecond
		wait := g.refusedWait(path)
		if wait > period+rounding || wait < period-time.Since(start)-rounding {
			t.Errorf("%s: told to wait %v, want just under %v", path, wait, period)
		}
		if path == "/brief" {
			time.Sleep(wait)
			g.expect(path, 200)
		}
	}
}

func storeLine(t *testing.T, store string) {
	g := startGateway(t, store+"limits: {calls: {per: [], bucket: {rate: 1/1s}, on_failure: closed}}\nroutes: [{match: /, limits: [calls]}]", nil)
	start := time.Now()
	for place := time.Second; place < 30*time.Second; place += time.Second {
		if wait := g.refusedWait("/"); wait > place+time.Second || wait < place-time.Since(start)-100*time.Millisecond {
			t.Fatalf("the caller due at %v was told to wait %v", place, wait)
		}
	}
}

func storeReasons(t *testing.T, store string) {
	g := startGateway(t, store+`
capacity: {concurrency: 1, queue: {size: 0}}
limits:
  calls:  {per: [], bucket: {rate: 1/1h}, on_failure: closed}
  time:   {per: [], unit: time, bucket: {rate: 1s/1h, burst: 1s}, on_failure: closed}
  slots:  {per: [], concurrency: {limit: 1}, on_failure: closed}
  tokens: {per: [], unit: tokens, bucket: {rate: 100/1h}, on_failure: closed}
routes:
  - {match: /calls, limits: [calls]}
  - {match: /time, limits: [time]}
  - {match: /slots, limits: [slots]}
  - {match: /tokens, limits: [tokens], cost: {tokens: 500}}
  - {match: /, limits: []}
`, func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Weir-Cost", "time=2000"); r.URL.Path == "/slots" {
			tokenReply(w, "text/plain", "working")
			<-r.Context().Done()
		}
	})
	g.expect("/calls", 200)
	g.expect("/time", 200)
	defer g.open("GET /slots", nil).Body.Close()
	for path, want := range map[string]string{
		"/calls": "429 rate_limited", "/time": "429 time_limited", "/slots": "429 concurrency_limited", "/": "503 overloaded", "/tokens": "400 cost_too_large",
	} {
		resp, body := g.get(g.URL + path)
		wait, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		if retryable := path != "/tokens"; fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("Weir-Refused")) != want ||
			wait > 0 != retryable || !strings.Contains(body, fmt.Sprint(`"retryable":`, retryable)) {
			t.Errorf("%s: want %s, got %s %v %s", path, want, resp.Status, resp.Header, body)
		}
	}
}
