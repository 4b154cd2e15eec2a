// Package inspect shows what a policy does without running it: the registry of
// its routes and limits, and the way that one request would take. It opens no
// store and dials nothing, and its reports hold no token and no store's URL.
package inspect

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/sheet"
)

// A Registry lists every route of a valid policy with the limits that it pays.
type Registry struct {
	File   string  `json:"file"`
	Valid  bool    `json:"valid"`
	Limits []Limit `json:"limits"`
	Routes []Route `json:"routes"`
	// Decide is nil unless the policy has a decision service.
	Decide *Decide `json:"decide,omitempty"`
	// ProxyErrors say why the policy, though fit for middleware, cannot run as a proxy.
	ProxyErrors []policy.Problem `json:"proxy_errors"`
	Warnings    []policy.Problem `json:"warnings"`
}

// A Limit is a limit as the file declares it, or one of Weir's own, which has no Line.
type Limit struct {
	Name      string            `json:"name"`
	Line      int               `json:"line,omitempty"`
	Per       []string          `json:"per"`
	Shape     string            `json:"shape"`
	Unit      string            `json:"unit"`
	Rule      string            `json:"rule"`
	Tiers     map[string]string `json:"tiers,omitempty"`
	OnFailure policy.Posture    `json:"on_failure"`
	OnMissing policy.Missing    `json:"on_missing"`
	Shadow    bool              `json:"shadow,omitempty"`
}

// A Route is what every request that matches one route meets, with what wider routes add to it.
type Route struct {
	Name string `json:"name"`
	policy.Written
	Line  int  `json:"line"`
	Final bool `json:"final,omitempty"`
	Settings
	Limits []Charge `json:"limits"`
}

// A Rejection stands in for the registry of a policy that does not load.
type Rejection struct {
	File   string           `json:"file"`
	Valid  bool             `json:"valid"`
	Errors []policy.Problem `json:"errors"`
	// More counts the faults beyond those listed.
	More int `json:"more,omitempty"`
}

// NewRejection describes an error from loading file.
func NewRejection(file string, err error) Rejection {
	faults := &policy.Error{Problems: []policy.Problem{{File: file, Message: err.Error()}}}
	errors.As(err, &faults)
	return Rejection{File: file, Errors: faults.Problems, More: faults.More}
}

// NewRegistry describes p.
func NewRegistry(p *policy.Policy) *Registry {
	g := &Registry{
		File: p.File, Valid: true, Limits: []Limit{}, ProxyErrors: []policy.Problem{},
		Warnings: append([]policy.Problem{}, p.Warnings...),
	}
	for _, l := range p.Limits {
		tiers := map[string]string{}
		for tier, rule := range l.Tiers {
			tiers[tier] = l.Format(rule)
		}
		g.Limits = append(g.Limits, Limit{
			Name: l.Name, Line: l.Line, Per: policy.Names(l.Per), Shape: l.Shape.String(), Unit: l.Unit,
			Rule: l.Format(l.Rule), Tiers: tiers, OnFailure: l.OnFailure, OnMissing: l.OnMissing, Shadow: l.Shadow,
		})
	}
	for _, r := range p.Routes {
		plan := p.PlanOf(p.Covering(r)...)
		entry := Route{Name: r.Name, Written: r.Written, Line: r.Line, Final: r.Final, Settings: settings(plan), Limits: []Charge{}}
		for _, l := range plan.Limits {
			c := charge(l, "")
			for _, a := range l.Limit.Per {
				if plan.Auth == "" && p.ReadsRequests() && a.Index > policy.AttrHost && (a.Source == "" || a.Source == policy.FromJWTClaim) {
					c.Unsupplied = append(c.Unsupplied, a.Name)
				}
			}
			entry.Limits = append(entry.Limits, c)
		}
		g.Routes = append(g.Routes, entry)
	}
	g.Decide = newDecide(p)
	if faults, ok := errors.AsType[*policy.Error](p.CheckProxy()); ok {
		g.ProxyErrors = faults.Problems
	}
	return g
}

// Print writes the registry for people, without its warnings.
func (g *Registry) Print(w io.Writer) error {
	limits, declared := map[string]Limit{}, 0
	for _, l := range g.Limits {
		if limits[l.Name] = l; l.Line > 0 {
			declared++
		}
	}
	var out sheet.Sheet
	for i, r := range g.Routes {
		notes := r.notes()
		if r.Final {
			notes = append(notes, "final")
		}
		out.Linef("%s  (%s)", title(r.Name, r.Written), strings.Join(append([]string{fmt.Sprint("line ", r.Line)}, notes...), ", "))
		for _, c := range r.Limits {
			notes := c.notes()
			if len(c.Unsupplied) > 0 {
				notes = append(notes, fmt.Sprintf("no %s without auth (on_missing: %s)", strings.Join(c.Unsupplied, " or "), limits[c.Name].OnMissing))
			}
			if c.route.Index != i {
				notes = append(notes, fmt.Sprint("from line ", c.route.Line))
			}
			out.Row(c.Name, per(c.Per), c.numbers(), strings.Join(notes, ", "))
			for _, tier := range slices.Sorted(maps.Keys(limits[c.Name].Tiers)) {
				out.Row("", "tier "+tier, inUnit(limits[c.Name].Tiers[tier], c.Unit), "")
			}
		}
		if len(r.Limits) == 0 {
			out.Row("no limits")
		}
		out.Linef("")
	}
	g.Decide.print(&out, limits)
	out.Linef("%s is valid: %s, %s, %s.", g.File, count(len(g.Routes), "route"), count(declared, "limit"), count(len(g.Warnings), "warning"))
	if len(g.ProxyErrors) > 0 {
		out.Linef("It suits middleware, but weir serve would refuse it: %s", g.ProxyErrors[0])
	}
	return out.Print(w)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
