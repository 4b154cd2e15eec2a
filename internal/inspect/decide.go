package inspect

import (
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/sheet"
)

// Decide lists the limits that the decision service reaches with no route.
type Decide struct {
	// Unrouted names those that are paid only when an asker names them.
	Unrouted []string    `json:"unrouted"`
	Envoy    []EnvoyRule `json:"envoy"`
}

// An EnvoyRule is a rule of envoy_configs, and the limit that it became.
type EnvoyRule struct {
	Limit string `json:"limit"`
	Place string `json:"place"`
	Quota bool   `json:"quota,omitempty"`
}

func newDecide(p *policy.Policy) *Decide {
	if p.Decide == nil {
		return nil
	}
	d, routed := &Decide{Unrouted: []string{}, Envoy: []EnvoyRule{}}, map[*policy.Limit]bool{}
	for _, r := range p.Routes {
		for _, l := range r.Limits {
			routed[l] = true
		}
	}
	for _, l := range p.Limits {
		if l.Line > 0 && !routed[l] {
			d.Unrouted = append(d.Unrouted, l.Name)
		}
	}
	for _, rule := range p.Decide.Envoy.Rules {
		d.Envoy = append(d.Envoy, EnvoyRule{rule.Limit.Name, rule.Place, rule.Quota})
	}
	return d
}

func (d *Decide) print(out *sheet.Sheet, limits map[string]*Limit) {
	if d == nil {
		return
	}
	notes := func(l *Limit, quota bool) string {
		text := "fails " + string(l.OnFailure)
		if quota {
			return text + ", quota"
		} else if l.Shadow {
			return text + ", shadow"
		}
		return text
	}
	if len(d.Unrouted) > 0 {
		out.Linef("on no route, for askers to name")
		for _, name := range d.Unrouted {
			l := limits[name]
			out.Row(name, per(l.Per), l.Shape+" "+inUnit(l.Rule, l.Unit), notes(l, false))
		}
		out.Linef("")
	}
	if len(d.Envoy) > 0 {
		out.Linef("Envoy's rules")
		for _, rule := range d.Envoy {
			l := limits[rule.Limit]
			out.Row(l.Name, l.Rule, notes(l, rule.Quota), rule.Place)
		}
		out.Linef("")
	}
}
