package reply

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// CORS lists the origins whose pages may call the API.
type CORS struct {
	// Origins are in lower case, as scheme://host[:port], or "*" for any.
	Origins []string
	// Credentials lets those pages send cookies. It cannot go with "*".
	Credentials bool
	// MaxAge is how long a browser may remember a preflight.
	MaxAge time.Duration
}

const exposed = "Retry-After, RateLimit, RateLimit-Policy, X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, " +
	"X-Provisioned-Ms, X-Provisioned-Ms-Remaining, X-Provisioned-Ms-Cost, Weir-Refused, Idempotent-Replayed, X-Request-Id, Location"

// Allow lets a listed origin read the reply whose header is h. For such an
// origin it replaces what the upstream said, because browsers refuse two answers.
func (c *CORS) Allow(h, request http.Header) bool {
	h.Add("Vary", "Origin")
	origin := request.Get("Origin")
	switch {
	case origin == "":
		return false
	case slices.Contains(c.Origins, strings.ToLower(origin)):
	case slices.Contains(c.Origins, "*"):
		origin = "*"
	default:
		return false
	}
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Expose-Headers", strings.Join(append(h.Values("Access-Control-Expose-Headers"), exposed), ", "))
	if c.Credentials {
		h.Set("Access-Control-Allow-Credentials", "true")
	}
	return true
}

// Preflight answers a browser's question. An origin that is not listed is granted nothing.
func (c *CORS) Preflight(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	if c.Allow(h, r.Header) {
		h.Set("Access-Control-Allow-Methods", r.Header.Get("Access-Control-Request-Method"))
		if asked := r.Header.Values("Access-Control-Request-Headers"); len(asked) > 0 {
			h.Set("Access-Control-Allow-Headers", strings.Join(asked, ", "))
		}
		h.Set("Access-Control-Max-Age", strconv.FormatInt(Seconds(c.MaxAge), 10))
	}
	h.Add("Vary", "Access-Control-Request-Method, Access-Control-Request-Headers")
	w.WriteHeader(http.StatusNoContent)
}
