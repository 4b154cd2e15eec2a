package client

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// harmless lists the headers that may follow a redirect to another origin.
// The key goes too, or a call that is made again would run again there.
var harmless = []string{
	"Accept", "Accept-Encoding", "Accept-Language", "Cache-Control", "Content-Encoding", "Content-Language", "Content-Type", "Expect",
	"If-Match", "If-Modified-Since", "If-None-Match", "If-Range", "If-Unmodified-Since", "Last-Event-Id", "Range", "User-Agent", keyHeader,
}

// withoutSecrets returns req or, once redirects have led it to another origin, a
// copy without the first request's headers. net/http would send all but
// Authorization anywhere, that too to another port or in the clear, and the query as Referer.
// A header that CheckRedirect has set for the new origin stays.
func withoutSecrets(req *http.Request) *http.Request {
	start, left, exposed := req, false, false
	for start.Response != nil && start.Response.Request != nil {
		from, to := start.Response.Request.URL, start.URL
		upgrade := from.Scheme == "http" && to.Scheme == "https" && from.Port() == "" && strings.EqualFold(from.Host, to.Host)
		left = left || !sameOrigin(from, to) && !upgrade
		exposed = exposed || from.Scheme == "https" && req.URL.Scheme != "https"
		start = start.Response.Request
	}
	if !left {
		return req
	}
	req = req.Clone(req.Context())
	delete(req.Header, "Referer")
	for name, values := range start.Header {
		// Cookies belong to domains, which net/http and the jar have already seen to.
		stays := slices.Contains(harmless, http.CanonicalHeaderKey(name)) || name == "Cookie" && !exposed
		if !stays && slices.Equal(req.Header[name], values) {
			delete(req.Header, name)
		}
	}
	return req
}

func sameOrigin(a, b *url.URL) bool { return a.Scheme == b.Scheme && strings.EqualFold(a.Host, b.Host) }

// stayHome stops a redirect to another origin.
func stayHome(req *http.Request, via []*http.Request) error {
	if len(via) >= 10 || !sameOrigin(req.URL, via[0].URL) {
		return http.ErrUseLastResponse
	}
	return nil
}

// followsEffect reports a GET that a redirect made of a request such as a POST, which has run whatever the GET meets.
func followsEffect(req *http.Request) bool {
	for r := req; r != nil && r.Response != nil; r = r.Response.Request {
		if before := r.Response.Request; before != nil && before.Method != req.Method {
			return true
		}
	}
	return false
}
