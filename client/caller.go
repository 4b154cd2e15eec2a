package client

import (
	"hash/maphash"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/internal/recent"
)

// maxLanes bounds the pairs of host and credential that are remembered, and likewise the hosts.
// One that is forgotten loses its pause and learns its limits again.
const maxLanes = 8192

// lane finds the request's lane. Only a secretly seeded hash of the credential is kept.
func (t *Transport) lane(req *http.Request) *lane {
	t.once.Do(func() { t.lanes, t.budgets = recent.New[*lane](maxLanes), recent.New[*budget](maxLanes) })
	host := req.Host // it names the API where it differs from the address
	if host == "" {
		host = req.URL.Host
	}
	key := recent.KeyOf(host, credential(req))
	if t.Caller != nil {
		key ^= recent.KeyOf("", t.Caller(req))
	}
	var found *lane
	t.lanes.Update(key, func(l *lane) *lane {
		if found = l; l == nil {
			found = &lane{}
			t.budgets.Update(recent.KeyOf(host, ""), func(b *budget) *budget {
				if found.budget = b; b == nil {
					found.budget = &budget{}
				}
				return found.budget
			})
		}
		return found
	})
	return found
}

func credential(req *http.Request) string {
	var all strings.Builder
	for _, name := range credentialHeaders {
		if value := first(req.Header, name); value != "" {
			if strings.HasPrefix(value, "AWS4-") { // the signature after the key differs on every call
				value, _, _ = strings.Cut(value, "/")
			}
			all.WriteString(value)
		}
	}
	if all.String() != "" {
		return all.String()
	}
	for param := range strings.SplitSeq(req.URL.RawQuery, "&") {
		if name, _, _ := strings.Cut(param, "="); slices.Contains(credentialParams, name) {
			return param
		}
	}
	return first(req.Header, "Cookie")
}

var routeSeed = maphash.MakeSeed()

// routeOf hashes the method, path and query, less the pieces that hold a digit and so are likely ids.
func routeOf(req *http.Request) uint64 {
	var space [192]byte // what does not fit is left out
	text := append(space[:0], req.Method[:min(len(req.Method), 8)]...)
	for _, s := range [...]string{req.URL.Path, req.URL.RawQuery} {
		start, id := len(text), false
		for i := 0; i < len(s) && len(text) < cap(text); i++ {
			switch c := s[i]; {
			case c == '/' || c == '&' || c == '=':
				text = append(text, c)
				start, id = len(text), false
			case c >= '0' && c <= '9':
				text, id = text[:start], true
			case !id:
				text = append(text, c)
			}
		}
	}
	return maphash.Bytes(routeSeed, text)
}
