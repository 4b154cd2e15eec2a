package admin

import (
	"errors"
	"mime"
	"net/http"
	"slices"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/keys"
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
func (a *API) guard(r *http.Request) error {
	settings := a.node.Policy().Admin
	switch {
	case settings == nil:
		return Problemf(http.StatusNotFound, "the policy no longer has an admin section")
	case access.FromAnotherPage(r):
		return Problemf(http.StatusForbidden, "requests from other web pages are refused")
	case settings.Token == "" && !access.Local(r):
		return Problemf(http.StatusForbidden, "with no admin token, call from this machine, and by localhost or a loopback address")
	case settings.Token == "" && relayed(r):
		return Problemf(http.StatusForbidden, "requests that come through a proxy need admin.token")
	case settings.Token != "":
		sent, _ := keys.Bearer(r.Header)
		switch err := a.door.Check(access.Peer(r.RemoteAddr), r.TLS != nil || settings.Plaintext, sent, settings.Token); {
		case errors.Is(err, access.ErrInClear):
			return Problemf(http.StatusForbidden, "other machines are not served in clear: set admin.tls, or admin.plaintext: true if the network is private")
		case errors.Is(err, access.ErrGuessing):
			return Problemf(http.StatusTooManyRequests, "%v", err)
		case err != nil:
			return Problemf(http.StatusUnauthorized, "send the admin token as Authorization: Bearer TOKEN")
		}
	}
	// No page can send this type, or PATCH or DELETE, to another origin unless that origin agrees, and this one never does.
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if (r.Method == http.MethodPost || r.ContentLength != 0) && kind != "application/json" {
		return Problemf(http.StatusUnsupportedMediaType, "send Content-Type: application/json, even with no body")
	}
	return nil
}

// relayed reports a request from a proxy on this machine, which would make a stranger look local.
func relayed(r *http.Request) bool {
	return slices.ContainsFunc([]string{"Forwarded", "Via", "X-Forwarded-For", "X-Real-Ip"}, func(name string) bool { return r.Header[name] != nil })
}
