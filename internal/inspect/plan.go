package inspect

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// Settings are what a request's routes ask for, apart from limits.
type Settings struct {
	Upstream string          `json:"upstream,omitempty"`
	Priority policy.Priority `json:"priority"`
	Auth     policy.Auth     `json:"auth,omitempty"`
	Scopes   []string        `json:"scopes,omitempty"`
	// Idempotency says whether a key is "required" or "optional".
	Idempotency string `json:"idempotency,omitempty"`
	Runs        bool   `json:"runs,omitempty"`
}

func settings(plan *policy.Plan) Settings {
	s := Settings{Priority: plan.Priority, Auth: plan.Auth, Scopes: plan.Scopes, Runs: plan.Runs}
	if plan.Upstream != nil {
		s.Upstream = plan.Upstream.String()
	}
	if i := plan.Idempotency; i != nil && i.Required {
		s.Idempotency = "required"
	} else if i != nil {
		s.Idempotency = "optional"
	}
	return s
}

func (s Settings) notes() []string {
	var notes []string
	if s.Priority != policy.Interactive {
		notes = append(notes, string(s.Priority))
	}
	if s.Auth != "" {
		notes = append(notes, "auth "+string(s.Auth))
	}
	for _, scope := range s.Scopes {
		notes = append(notes, "scope "+scope)
	}
	if s.Idempotency != "" {
		notes = append(notes, "idempotency key "+s.Idempotency)
	}
	if s.Runs {
		notes = append(notes, "runs")
	}
	return notes
}

// A Charge is a limit as some request pays it.
type Charge struct {
	Name string   `json:"name"`
	Per  []string `json:"per"`
	Unit string   `json:"unit"`
	Rule string   `json:"rule"`
	// Posture is the limit's on_failure after the routes have tightened it.
	Posture policy.Posture `json:"posture"`
	Shadow  bool           `json:"shadow,omitempty"`
	// Cost is a fixed number, a preset or a JSON path, or empty if the hold is all.
	Cost string `json:"cost,omitempty"`
	// Route is the first that names the limit.
	Route string `json:"route"`
	// Unsupplied lists, in a registry, the attributes of Per that need a credential which the route does not ask for.
	Unsupplied []string `json:"unsupplied,omitempty"`

	route     *policy.Route
	tightened bool
}

func charge(pl policy.PlanLimit, per []string, rule string) Charge {
	l := pl.Limit
	c := Charge{
		Name: l.Name, Per: per, Unit: l.Unit, Rule: rule, Posture: pl.Posture,
		Shadow: l.Shadow, Route: pl.Route.Name, route: pl.Route, tightened: pl.Posture != l.OnFailure,
	}
	if hasCost(pl) {
		c.Cost = cmp.Or(pl.Cost.Preset, pl.Cost.JSON, fmt.Sprint(pl.Cost.Fixed))
	}
	return c
}

// hasCost is false for concurrency, where a call takes one slot whatever it costs, and for the random shape.
func hasCost(pl policy.PlanLimit) bool {
	return pl.HasCost && (pl.Limit.Shape == meter.Bucket || pl.Limit.Shape == meter.Window)
}

func (c Charge) numbers() string { return inUnit(c.Rule, c.Unit) }

func (c Charge) notes() []string {
	notes := []string{"fails " + string(c.Posture)}
	if c.tightened {
		notes[0] += " here"
	}
	if c.Shadow {
		notes = append(notes, "shadow")
	}
	if c.Cost != "" {
		notes = append(notes, "cost "+c.Cost)
	}
	return notes
}

func inUnit(rule, unit string) string {
	if unit == policy.UnitRequests {
		return rule
	}
	return unit + ": " + rule
}

func per(attributes []string) string {
	if len(attributes) == 0 {
		return "everyone"
	}
	return "per " + strings.Join(attributes, ", ")
}

// title names a route, as in "login: /cmd?cmd=login".
func title(name string, w policy.Written) string {
	text, joint := w.Match, "?"
	for _, key := range slices.Sorted(maps.Keys(w.Query)) {
		text, joint = text+joint+key+"="+w.Query[key], "&"
	}
	if name != w.Match {
		text = name + ": " + text
	}
	return text
}
