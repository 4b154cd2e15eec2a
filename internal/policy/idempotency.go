package policy

import (
	"errors"
	"path"
	"slices"
	"strings"
	"time"
)

// Idempotency makes a route's retries safe.
type Idempotency struct {
	Required bool
	// Per is the scope that the file names, if any.
	Per       []*Attribute
	TTL, Wait time.Duration
	// Lease is how long a call is taken to be running after its node last said so.
	Lease time.Duration
	// MaxTime stops a call that has no caller, such as a run, once it is this old.
	MaxTime time.Duration
	// IETFStatuses answers a conflict with 422 and a call in progress with 409.
	IETFStatuses bool
	// Rerun calls the upstream again where the first outcome is unknown.
	Rerun bool
}

// DefaultIdempotency is what {} means, and what holds on a route that has runs alone.
var DefaultIdempotency = Idempotency{TTL: day, Wait: 10 * time.Second, Lease: 10 * time.Second, MaxTime: time.Hour}

func (d *decoder) runs(top *mapping) {
	d.p.RunsPrefix = read(top.get("runs_prefix"), "/v1/runs", func(text string) (string, error) {
		text = strings.TrimSuffix(text, "/")
		if !strings.HasPrefix(text, "/") || text == "/" || text != path.Clean(text) || strings.ContainsAny(text, "{}?#%; ") {
			return "", errors.New("must be a plain path, such as /v1/runs")
		}
		return text, nil
	})
}

// routeReplay decodes a route's idempotency and runs, after its auth.
func (d *decoder) routeReplay(r *Route, route *mapping) {
	v, runs := route.get("idempotency"), route.get("runs")
	if r.Runs = runs.boolean(false); !v.set() && !r.Runs {
		return
	}
	m := v.mapping()
	i := &Idempotency{
		Required:     m.get("required").boolean(false),
		Per:          m.get("per").per(),
		TTL:          m.get("ttl").duration(DefaultIdempotency.TTL, time.Second),
		Wait:         m.get("wait").duration(DefaultIdempotency.Wait, 0),
		Lease:        m.get("lease").duration(DefaultIdempotency.Lease, time.Second),
		MaxTime:      m.get("max_time").duration(DefaultIdempotency.MaxTime, time.Second),
		IETFStatuses: choice(m.get("statuses"), "standard", "standard", "ietf") == "ietf",
		Rerun:        choice(m.get("on_unknown"), "refuse", "refuse", "rerun") == "rerun",
	}
	m.close()
	if v.set() {
		r.Idempotency = i
	}
	if r.Auth != "" {
		return
	}
	d.finally(func() {
		switch {
		case len(i.Per) == 0 && v.set():
			v.failf("per is required on a route with no auth (such as [tenant]), or callers could read each other's replies")
		case len(i.Per) == 0 && r.Runs:
			runs.failf("a run needs an owner; give the route auth, or idempotency: {per: [tenant]}")
		case r.Runs && slices.ContainsFunc(i.Per, (*Attribute).OfOneRequest):
			runs.failf("a run's URLs cannot name an owner that is read from a body, path or query; give the route auth, or a per that is read from a header or cookie")
		}
	})
}

// OfOneRequest reports whether the attribute is read from a request's URL or
// body, and so is not sent again with the caller's other requests.
func (a *Attribute) OfOneRequest() bool {
	return a.Source == FromJSON || a.Source == FromForm || a.Source == FromPath || a.Source == FromQuery
}
