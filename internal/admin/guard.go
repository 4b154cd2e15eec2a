package admin

import (
	"crypto/subtle"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/policy"
)

// privateHeaders keep an answer out of caches, and out of other pages' frames and tags.
var privateHeaders = map[string]string{
	"Cache-Control":                "no-store",
	"Content-Security-Policy":      "default-src 'self'; frame-ancestors 'none'",
	"Cross-Origin-Resource-Policy": "same-origin",
	"X-Content-Type-Options":       "nosniff",
}

// guard decides whether a request is the operator's. Loopback alone does not
// show that, since any page in the operator's browser can send requests there.
func guard(settings *policy.Admin, r *http.Request) error {
	switch {
	case settings == nil:
		return Problemf(http.StatusNotFound, "the policy no longer has an admin section")
	case fromAnotherPage(r):
		return Problemf(http.StatusForbidden, "requests from other web pages are refused")
	case settings.Token == "" && !local(r):
		return Problemf(http.StatusForbidden, "with no admin token, call from this machine, and by localhost or a loopback address")
	case settings.Token != "" && !hasToken(r, settings.Token):
		return Problemf(http.StatusUnauthorized, "send the admin token as Authorization: Bearer TOKEN")
	}
	// No page can send this type, or PATCH or DELETE, to another origin unless that origin agrees, and this one never does.
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if (r.Method == http.MethodPost || r.ContentLength != 0) && kind != "application/json" {
		return Problemf(http.StatusUnsupportedMediaType, "send Content-Type: application/json, even with no body")
	}
	return nil
}

// fromAnotherPage counts another port on the same host as another page, and refuses reads as well as writes.
func fromAnotherPage(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" && site != "same-origin" && site != "none" {
		return true
	}
	for _, origin := range r.Header["Origin"] {
		if u, err := url.Parse(origin); err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host) {
			return true
		}
	}
	return false
}

// local checks the Host too: a page can point its own name at 127.0.0.1, and is
// then of the same origin in the browser's eyes. With a token that gains it nothing.
func local(r *http.Request) bool {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	name := (&url.URL{Host: r.Host}).Hostname()
	host, _ := netip.ParseAddr(name)
	return peer.Addr().IsLoopback() && (host.IsLoopback() || strings.EqualFold(name, "localhost"))
}

func hasToken(r *http.Request, token string) bool {
	sent, _ := keys.Bearer(r.Header)
	a, b := keys.Hash(sent), keys.Hash(strings.TrimSpace(token))
	return sent != "" && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}
