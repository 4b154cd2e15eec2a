package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

// forwardProxies run a shipped configuration, whose addresses have been replaced, in dir.
var forwardProxies = map[string]struct {
	file  string
	start func(t *testing.T, dir, config, addr, token string)
}{
	"nginx": {"nginx/weir.conf", func(t *testing.T, _, config, _, token string) {
		testbed.Nginx(t, 1, strings.Replace(config, `Weir-Token     ""`, `Weir-Token "`+token+`"`, 1), "")
	}},
	"Caddy": {"caddy/Caddyfile", func(t *testing.T, dir, config, addr, token string) {
		forwardStart(t, dir, addr, token, "caddy", "run", "--config", testbed.WriteFile(t, dir, "Caddyfile", "{\n\tadmin off\n}\n"+config))
	}},
	"Traefik": {"traefik/dynamic.yaml", func(t *testing.T, dir, config, addr, token string) {
		forwardStart(t, dir, addr, token, "traefik", "--entrypoints.web.address="+addr, "--providers.file.filename="+testbed.WriteFile(t, dir, "dynamic.yaml", config),
			"--global.checknewversion=false", "--global.sendanonymoususage=false")
	}},
}

func forwardStart(t *testing.T, dir, addr, token, program string, args ...string) {
	cmd := exec.Command(testbed.Program(t, program), args...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "WEIR_DECIDE_TOKEN=" + token}
	testbed.Start(t, cmd).AwaitListen(addr)
}

// A forwardSite is a proxy before an API that answers with the headers it got.
type forwardSite struct {
	t   *testing.T
	url string
}

// onForwardProxies runs a test on each proxy. start runs Weir, and its policy must have a free route GET /health.
func onForwardProxies(t *testing.T, token string, test func(t *testing.T, behind func(*testbed.Weir) forwardSite)) {
	t.Parallel()
	for name, proxy := range forwardProxies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(w *testbed.Weir) forwardSite {
				api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _ = json.NewEncoder(w).Encode(r.Header) }))
				t.Cleanup(api.Close)
				shipped, err := os.ReadFile(filepath.Join(testbed.Root(t), "examples", proxy.file))
				if err != nil {
					t.Fatal(err)
				}
				addr := testbed.FreeAddr(t)
				config := strings.NewReplacer(":8080", ":"+testbed.Port(addr), ":8081", ":"+testbed.Port(strings.TrimPrefix(w.Listener("decide"), "http://")),
					":3000", ":"+testbed.Port(api.Listener.Addr().String())).Replace(string(shipped))
				proxy.start(t, t.TempDir(), config, addr, token)
				site := forwardSite{t, "http://" + addr}
				testbed.Eventually(t, "the proxy's route", func() bool {
					reply, err := http.Get(site.url + "/health")
					return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
				})
				return site
			})
		})
	}
}

// call sends "METHOD [host]/path" with pairs of header names and values, and checks the status.
func (s forwardSite) call(status int, request string, header ...string) (http.Header, string) {
	s.t.Helper()
	method, target, _ := strings.Cut(request, " ")
	host, path, _ := strings.Cut(target, "/")
	var payload io.Reader
	if method == http.MethodPost {
		payload = strings.NewReader("payload")
	}
	r, _ := http.NewRequest(method, s.url+"/"+path, payload)
	r.Host = host
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	reply, err := http.DefaultClient.Do(r)
	if err != nil {
		s.t.Fatal(err)
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	if reply.StatusCode != status {
		s.t.Fatalf("%s %q: got %d, want %d\n%v\n%s", request, header, reply.StatusCode, status, reply.Header, body)
	}
	return reply.Header, string(body)
}

// refused checks that a refusal reaches the caller whole.
func (s forwardSite) refused(status int, code string, leastWait int, request string, header ...string) http.Header {
	s.t.Helper()
	h, body := s.call(status, request, header...)
	var problem struct{ Code string }
	wait, _ := strconv.Atoi(h.Get("Retry-After"))
	if json.Unmarshal([]byte(body), &problem) != nil || problem.Code != code || h.Get("Weir-Refused") != code || wait < leastWait ||
		strings.Join(h["Content-Type"], ",") != "application/problem+json" {
		s.t.Errorf("%s: want %s with a wait of %d or more, got %v\n%s", request, code, leastWait, h, body)
	}
	return h
}

func TestCallersBehindAProxySeeEachRefusalAsItIs(t *testing.T) {
	onForwardProxies(t, "", func(t *testing.T, behind func(*testbed.Weir) forwardSite) {
		store := testbed.StartRedis(t)
		w := testbed.Serve(t, `
decide: {listen: 127.0.0.1:0, forward_auth: true}
counters: `+store.URL+`
store: {timeout: 5s, remember_refusals: false}
records: sqlite
limits:
  calls: {per: [key], bucket: {rate: 1/1h}, on_failure: closed}
routes:
  - {match: GET /health, limits: [], final: true}
  - {match: /admin/, auth: key, scopes: [admin], limits: []}
  - {match: /v1/, auth: key, limits: [calls]}
`)
		var made struct{ ID, Key string }
		out, errs, _ := testbed.Run(t, w.Dir, "keys", "create", "--tenant", "acme", "--json")
		if err := json.Unmarshal([]byte(out), &made); err != nil {
			t.Fatal(err, errs)
		}
		site := behind(w)
		testbed.Eventually(t, "the key", func() bool {
			r, _ := http.NewRequest(http.MethodGet, site.url+"/admin/", nil)
			r.Header.Set("X-Api-Key", made.Key)
			reply, err := http.DefaultClient.Do(r)
			return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusForbidden
		})
		key := []string{"Authorization", "Bearer " + made.Key}

		h, seen := site.call(200, "POST /v1/run", append(key, "Weir-Tenant", "forged", "Weir-Tier", "forged")...)
		if !strings.Contains(seen, `"Weir-Tenant":["acme"]`) || !strings.Contains(seen, made.ID) || strings.Contains(seen, "forged") ||
			strings.Contains(seen, made.Key) || strings.Contains(seen, "Authorization") || strings.Contains(seen, "Weir-Tier") {
			t.Errorf("the API saw %s", seen)
		}
		if got := h.Get("X-Ratelimit-Remaining"); got != "0" && !strings.HasSuffix(t.Name(), "Traefik") { // which cannot add to an admitted reply
			t.Errorf("remaining is %q", got)
		}
		if h := site.refused(429, "rate_limited", 3000, "POST /v1/run", key...); strings.Join(h["X-Ratelimit-Limit"], ",") != "1" {
			t.Errorf("a 429 lacks its limit: %v", h)
		}
		if h := site.refused(401, "authentication_failed", 0, "GET /v1/run", "Authorization", "Bearer weir_sk_wrong"); strings.Join(h["Www-Authenticate"], ",") != "Bearer" {
			t.Errorf("a 401 lacks its challenge: %v", h)
		}
		site.refused(403, "authorization_failed", 0, "GET /admin/x", key...)
		site.refused(404, "no_route", 0, "GET /other.html")
		if _, seen := site.call(200, "GET /health", "Authorization", "Basic b3du", "X-Api-Key", made.Key); !strings.Contains(seen, `["Basic b3du"]`) || strings.Contains(seen, made.Key) {
			t.Errorf("the API's own credential must pass, and Weir's must not: %s", seen)
		}
		store.Kill()
		site.refused(503, "limiter_unavailable", 1, "POST /v1/run", key...)
	})
}

func TestACallerBehindAProxyCannotChooseItsRouteHostOrAddress(t *testing.T) {
	onForwardProxies(t, "sesame", func(t *testing.T, behind func(*testbed.Weir) forwardSite) {
		// Every caller is on loopback too, so trusting it shows that the proxy replaces what a caller says.
		site := behind(testbed.Serve(t, `
decide: {listen: 127.0.0.1:0, forward_auth: true, token: sesame}
trusted_proxies: [127.0.0.1]
other_hosts: allow
limits:
  logins: {per: [ip], window: {limit: 1, period: 1h}, on_failure: closed}
routes:
  - {match: GET /health, limits: [], final: true}
  - {match: POST api.example.com/cmd, query: {cmd: login}, limits: [logins]}
  - {match: /, limits: []}
`))
		const login = "POST api.example.com/cmd?cmd=login"
		if _, seen := site.call(200, login); strings.Contains(seen, "sesame") {
			t.Errorf("the API saw the token: %s", seen)
		}
		for _, lie := range [][]string{
			{"X-Forwarded-Uri", "/health"}, {"X-Original-Uri", "/health"}, {"X-Original-Url", "/health"}, {"X-Forwarded-Prefix", "/health"},
			{"X-Forwarded-Method", "GET"}, {"X-Original-Method", "GET"},
			{"X-Forwarded-Host", "other.example.com"}, {"X-Original-Host", "other.example.com"},
			{"X-Forwarded-For", "203.0.113.7"}, {"X-Real-Ip", "203.0.113.7"}, {"Forwarded", "for=203.0.113.7;host=other.example.com"},
			{"Connection", "X-Forwarded-For, X-Forwarded-Host"}, {"Weir-Proxy", "nginx"}, {"Weir-Token", "wrong"},
			{"Origin", "https://app.example.com", "Sec-Fetch-Site", "cross-site"},
		} {
			site.refused(429, "rate_limited", 1, login, lie...)
		}
		site.refused(429, "rate_limited", 1, "POST API.example.com//%63md?cmd=login")
		site.call(200, "POST other.example.com/cmd?cmd=login")
		site.call(200, "GET api.example.com/cmd?cmd=login")
	})
}
