package e2e

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

// routesStatus sends a request target just as it is written.
func routesStatus(t *testing.T, base, target string) int {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(base, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: h\r\nContent-Length: 0\r\nConnection: close\r\n\r\n", target)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatalf("%s: %v", target, err)
	}
	resp.Body.Close()
	return resp.StatusCode
}

func TestWhateverNginxTakesForTheLoginIsMetered(t *testing.T) {
	t.Parallel()
	nginx := testbed.Nginx(t, 1, "", `location ~* ^/v1/login/?$ { return 201; } location / { return 200; }`)
	weir := testbed.Serve(t, "upstream: "+nginx+`
limits: {login: {per: [ip], window: {limit: 1, period: 1h}, on_failure: closed}}
routes:
  - {match: /open/, limits: [], final: true}
  - {match: POST /v1/login, limits: [login]}
  - {match: /, limits: []}
`)
	if status := routesStatus(t, weir.URL, "/v1/login"); status != http.StatusCreated {
		t.Fatalf("the first login got %d", status)
	}
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[rng.IntN(len(from))] }
	logins := 0
	for range 200 {
		target := pick("/", "/", "//", "/%2f", "/open/../", "/open/%2E.%2F", "http://h/") + pick("v1", "V1", "%761") +
			pick("/", "//", "%2F", "/./", "/%2f") + pick("login", "LOGIN", "%6Cogin") + pick("", "", "/", "%2F", "%0A", "?a", "#a", ";a")
		if routesStatus(t, nginx, target) != http.StatusCreated {
			continue
		}
		logins++
		if status := routesStatus(t, weir.URL, target); status != http.StatusTooManyRequests && status != http.StatusBadRequest {
			t.Errorf("%s: %d", target, status)
		}
	}
	if logins < 100 {
		t.Errorf("nginx took only %d targets for the login", logins)
	}
}

func TestAccountIsOneCounterInEveryFormatAndTheBodyArrivesIntact(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%x", sha256.Sum256(body))
	}))
	t.Cleanup(upstream.Close)
	weir := testbed.Serve(t, "upstream: "+upstream.URL+`
attributes: {account: {json: user.name, lowercase: true}}
limits: {login: {per: [account], window: {limit: 2, period: 1h}, on_failure: closed, on_missing: refuse}}
routes: [{match: POST /login, limits: [login]}]
`)
	for _, c := range []struct {
		contentType, body string
		want              int
	}{
		{"application/json", `{"user": {"name": "Ann"}, "note": "` + strings.Repeat("a", 300_000) + `"}`, 200},
		{"text/plain", `{"USER": {"n\u0061me": [" ann "]}}`, 200},
		{"application/x-www-form-urlencoded", `user[name]=ann`, 429},
		{"application/json", `{"user": {"name": "bob", "name": "ann"}}`, 400},
		{"application/json", `{}`, 400},
		{"application/json", `{"user": {"name": "bob"}}`, 200},
	} {
		resp, err := http.Post(weir.URL+"/login", c.contentType, strings.NewReader(c.body))
		if err != nil {
			t.Fatal(err)
		}
		got, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		if resp.StatusCode != c.want || c.want == 200 && string(got) != fmt.Sprintf("%x", sha256.Sum256([]byte(c.body))) {
			t.Errorf("%.50s: %d %s, want %d", c.body, resp.StatusCode, got, c.want)
		}
	}
}
