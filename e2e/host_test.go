package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func hostEcho(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, "http://"+r.Host+" http://"+r.Header.Get("X-Forwarded-Host"))
}

func TestUpstreamGetsTheHostThatThePolicyChooses(t *testing.T) {
	t.Parallel()
	other := httptest.NewServer(http.HandlerFunc(hostEcho))
	defer other.Close()
	g := startGateway(t, `
upstream_host: upstream
routes:
  - {match: /inherits, limits: [], upstream: `+other.URL+`}
  - {match: /keeps, limits: [], upstream: `+other.URL+`, upstream_host: caller}
  - {match: /, limits: []}
`, hostEcho)
	_, api, _ := strings.Cut(strings.TrimSpace(g.preamble), "upstream: ")
	for path, want := range map[string]string{"/": api, "/inherits": other.URL, "/keeps": g.URL} {
		if _, got := g.get(g.URL + path); got != want+" "+g.URL {
			t.Errorf("%s: the hosts are %q, want %s and %s", path, got, want, g.URL)
		}
	}
}

func TestGatewaysWithoutAFileShareAFolderAndChooseTheirHost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, flags := range [][]string{nil, {"--upstream-host", "upstream"}} {
		api := httptest.NewServer(http.HandlerFunc(hostEcho))
		defer api.Close()
		args := append([]string{"serve", "--listen", "127.0.0.1:0", "--upstream", api.URL, "--limit", "1/1h"}, flags...)
		g := &gateway{Weir: testbed.StartWeir(t, testbed.Command(t, dir, args...)), t: t, client: api.Client()}
		want := g.URL
		if flags != nil {
			want = api.URL
		}
		if _, got := g.get(g.URL); got != want+" "+g.URL {
			t.Errorf("%v: the hosts are %q, want %s and %s", flags, got, want, g.URL)
		}
	}
}
