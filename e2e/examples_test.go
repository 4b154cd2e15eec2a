package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

// An exampleCall is a request, and the status and text that its reply's head or body must have.
type exampleCall struct {
	target, body string
	header       http.Header
	status       int
	text         string
}

// serveExample runs an example policy with only its addresses changed.
func serveExample(t *testing.T, name string) *testbed.Weir {
	t.Helper()
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(upstream.Close)
	text, err := os.ReadFile(filepath.Join(testbed.Root(t), "examples", name))
	if err != nil {
		t.Fatal(err)
	}
	return testbed.Serve(t, strings.NewReplacer(
		"http://127.0.0.1:3000", upstream.URL, "https://auth.example.com", upstream.URL, ":8080", ":0", ":9090", ":0",
	).Replace(string(text)))
}

func (c exampleCall) make(t *testing.T, w *testbed.Weir, times int) {
	t.Helper()
	host, path, _ := strings.Cut(c.target, "/")
	for range times {
		r, _ := http.NewRequest(http.MethodPost, w.URL+"/"+path, strings.NewReader(c.body))
		r.Host, r.Header = host, c.header.Clone()
		reply, err := http.DefaultClient.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		got, err := httputil.DumpResponse(reply, true)
		reply.Body.Close()
		if err != nil || reply.StatusCode != c.status || !strings.Contains(string(got), c.text) {
			t.Fatalf("%s: want %d with %q, got %d:\n%s", c.target, c.status, c.text, reply.StatusCode, got)
		}
	}
}

func TestQuickstartExampleCountsCallsAndTime(t *testing.T) {
	t.Parallel()
	w := serveExample(t, "quickstart.yaml")
	exampleCall{"/", "", http.Header{"X-Tenant": {"a"}}, 200, "X-Provisioned-Ms: 1000"}.make(t, w, 10)
	exampleCall{"/", "", http.Header{"X-Tenant": {"b"}}, 200, "X-Ratelimit-Remaining: 9"}.make(t, w, 1)
}

func TestBuzzExampleGuardsAnAccountAcrossAddresses(t *testing.T) {
	t.Parallel()
	w := serveExample(t, "buzz.yaml")
	const login = "api.example.com/cmd?cmd=login"
	from := func(ip string) http.Header {
		return http.Header{"X-Forwarded-For": {ip}, "Accept": {"application/json"}}
	}
	exampleCall{login, `{"request":{"username":"ann"}}`, from("192.0.2.1"), 200, "X-Provisioned-Ms: 1000"}.make(t, w, 10)
	exampleCall{login, `{"request":{"username":"ANN"}}`, from("192.0.2.2"), 429, `"code":"RateLimit"`}.make(t, w, 1)
	exampleCall{login, `{"request":{"username":"bob"}}`, from("192.0.2.2"), 200, ""}.make(t, w, 1)
	exampleCall{"other.example.com/cmd", "", from("192.0.2.2"), 404, "no_route"}.make(t, w, 1)
}

func TestPraxaExampleCountsPublicChatByAddress(t *testing.T) {
	t.Parallel()
	w := serveExample(t, "praxa.yaml")
	from := func(ip string) http.Header { return http.Header{"Cf-Connecting-Ip": {ip}} }
	exampleCall{"/public/chat", "", from("192.0.2.1"), 200, ""}.make(t, w, 30)
	exampleCall{"/public/chat", "", from("192.0.2.1"), 429, `"limit":"chat"`}.make(t, w, 1)
	exampleCall{"/public/chat", "", from("192.0.2.2"), 200, ""}.make(t, w, 1)
	exampleCall{"/v1/execute", "", from("192.0.2.2"), 401, "authentication_failed"}.make(t, w, 1)
}
