package dashboard

import (
	"cmp"
	"slices"

	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
)

const (
	callersShown = 5
	// limitsShown bounds an overview. Those that are failing or refusing come first.
	limitsShown = 40
)

type overview struct {
	Node string `json:"node"`
	// Shared reports that counters are the fleet's.
	Shared bool `json:"shared"`
	Stale  bool `json:"stale"`
	// Ranked is how far back the rankings go, in milliseconds.
	Ranked   int64         `json:"ranked"`
	History  history       `json:"history"`
	Capacity gate.Capacity `json:"capacity"`
	Limits   []limit       `json:"limits"`
	// More counts the limits that were left out.
	More int `json:"more"`
}

type limit struct {
	Name   string   `json:"name"`
	Per    []string `json:"per"`
	Rule   string   `json:"rule"`
	Unit   string   `json:"unit"`
	Shadow bool     `json:"shadow"`
	// Postures are those in force.
	Postures []policy.Posture `json:"postures"`
	Heaviest ranking          `json:"heaviest"`
	Refused  ranking          `json:"refused"`
}

type ranking struct {
	Total   float64  `json:"total"`
	Callers []caller `json:"callers"`
}

type caller struct {
	Values []alias.Value `json:"values"`
	// Tier and Rule are what the caller was last counted under.
	Tier   string  `json:"tier,omitempty"`
	Rule   string  `json:"rule"`
	Amount float64 `json:"amount"`
	Exact  bool    `json:"exact"`
}

func (d *Dashboard) overview() *overview {
	m, p := d.gate.Monitor(), d.gate.Policy()
	o := &overview{
		Node: d.node, Shared: p.Counters.URL != "", Stale: m.Reloads().Stale, Ranked: m.Ranked().Milliseconds(),
		Capacity: d.gate.Capacity(), Limits: []limit{},
	}
	d.mu.Lock()
	o.History = d.history
	d.mu.Unlock()

	all := m.Limits()
	if o.More = max(0, len(all)-limitsShown); o.More > 0 {
		slices.SortStableFunc(all, func(a, b monitor.Figures) int { return cmp.Compare(urgency(&b), urgency(&a)) })
	}
	for _, f := range all[:len(all)-o.More] {
		l := f.Limit
		shown := limit{Name: l.Name, Per: policy.Names(l.Per), Rule: l.Format(l.Rule), Unit: l.Unit, Shadow: l.Shadow, Postures: []policy.Posture{}}
		for i, posture := range monitor.Postures {
			if f.InForce[i] {
				shown.Postures = append(shown.Postures, posture)
			}
		}
		shown.Heaviest, shown.Refused = d.rank(p, l, f.Heaviest, l.Unit), d.rank(p, l, f.MostRefused, policy.UnitRequests)
		o.Limits = append(o.Limits, shown)
	}
	return o
}

func urgency(f *monitor.Figures) int {
	switch {
	case slices.Contains(f.InForce[:], true):
		return 3
	case f.MostRefused.Used():
		return 2
	case f.Heaviest.Used():
		return 1
	}
	return 0
}

func (d *Dashboard) rank(p *policy.Policy, l *policy.Limit, source *monitor.Ranking, unit string) ranking {
	// Tickets that were settled by digest name nobody, and are passed over.
	callers, total := source.Top(4 * callersShown)
	r := ranking{Total: measure(unit, total), Callers: []caller{}}
	for _, c := range callers {
		values, ok := d.salt.Caller(p, l, c.Key, c.Cut)
		if !ok || len(r.Callers) == callersShown {
			continue
		}
		r.Callers = append(r.Callers, caller{values, tierOf(l, c.Rule), l.Format(c.Rule), measure(unit, c.Amount), c.Exact})
	}
	return r
}

// tierOf compares numbers, since a rule may be that of the policy before a reload.
func tierOf(l *policy.Limit, rule *meter.Rule) (tier string) {
	for name, r := range l.Tiers {
		if *r == *rule && *r != *l.Rule && (tier == "" || name < tier) {
			tier = name
		}
	}
	return tier
}

// measure gives time in milliseconds.
func measure(unit string, amount int64) float64 {
	if unit == policy.UnitTime {
		return float64(amount) / 1000
	}
	return float64(amount)
}
