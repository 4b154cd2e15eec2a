package policy

import (
	"errors"
	"path"
	"strings"
	"time"
)

// Idempotency makes a route's retries safe.
type Idempotency struct {
	Required bool
	// Per is the scope that the file names, if any.
	Per       []*Attribute
	TTL, Wait time.Duration
	// IETFStatuses answers a conflict with 422 and a call in progress with 409.
	IETFStatuses bool
	// Rerun calls the upstream again where the first outcome is unknown.
	Rerun bool
}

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
	v := route.get("idempotency")
	m := v.mapping()
	i := &Idempotency{
		Required:     m.get("required").boolean(false),
		Per:          m.get("per").per(),
		TTL:          m.get("ttl").duration(day, time.Second),
		Wait:         m.get("wait").duration(10*time.Second, 0),
		IETFStatuses: choice(m.get("statuses"), "standard", "standard", "ietf") == "ietf",
		Rerun:        choice(m.get("on_unknown"), "refuse", "refuse", "rerun") == "rerun",
	}
	m.close()
	runs := route.get("runs")
	r.Runs = runs.boolean(false)
	if v.set() {
		r.Idempotency = i
	}
	if r.Auth != "" || len(i.Per) > 0 {
		return
	}
	d.finally(func() {
		if v.set() {
			v.failf("per is required on a route with no auth (such as [tenant]), or callers could read each other's replies")
		} else if r.Runs {
			runs.failf("a run needs an owner; give the route auth, or idempotency: {per: [tenant]}")
		}
	})
}
