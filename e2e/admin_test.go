package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func TestTheAdminListenerServesHTTPSAndPicksUpANewCertificate(t *testing.T) {
	dir := t.TempDir()
	cert, key, roots := testbed.Certificate(t, dir)
	g := &gateway{t: t, Weir: testbed.Serve(t, fmt.Sprintf("upstream: http://127.0.0.1:1\nadmin: {listen: 127.0.0.1:0, tls: {cert: %q, key: %q}}\n", cert, key)+gatewayUnlimited)}
	check := func(roots *x509.CertPool) {
		g.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
		if resp, body := g.get(g.AdminURL + "/api/capacity"); resp.StatusCode != http.StatusOK || resp.TLS == nil {
			t.Errorf("%s: %s, %s", g.AdminURL, resp.Status, body)
		}
	}
	check(roots)
	g.logs(reloaded, func() { _, _, roots = testbed.Certificate(t, dir) })
	check(roots)
}
