// Package inspect shows what a policy does without running it: the registry of
// its routes and limits, and the way that one request would take. It opens no
// store and dials nothing, and its reports hold no token and no store's URL.
package inspect

import (
	"bufio"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"iter"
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
	Routes Routes  `json:"routes"`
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

	// twin is the line of the first in a run of routes that match the same requests, or 0 if this is the first.
	twin int
}

// Routes works out each route as it is wanted. Since each repeats what wider
// routes add, they can together be far larger than the policy.
type Routes iter.Seq[Route]

// MarshalJSONTo writes an array, one route at a time.
func (routes Routes) MarshalJSONTo(enc *jsontext.Encoder) error {
	err := enc.WriteToken(jsontext.BeginArray)
	for r := range routes {
		if err = cmp.Or(err, json.MarshalEncode(enc, &r)); err != nil {
			return err
		}
	}
	return cmp.Or(err, enc.WriteToken(jsontext.EndArray))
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
		File: p.File, Valid: true, Limits: make([]Limit, 0, len(p.Limits)), ProxyErrors: []policy.Problem{},
		Warnings: append([]policy.Problem{}, p.Warnings...),
	}
	for _, l := range p.Limits {
		var tiers map[string]string
		if len(l.Tiers) > 0 {
			tiers = map[string]string{}
		}
		for tier, rule := range l.Tiers {
			tiers[tier] = l.Format(rule)
		}
		g.Limits = append(g.Limits, Limit{
			Name: l.Name, Line: l.Line, Per: policy.Names(l.Per), Shape: l.Shape.String(), Unit: l.Unit,
			Rule: l.Format(l.Rule), Tiers: tiers, OnFailure: l.OnFailure, OnMissing: l.OnMissing, Shadow: l.Shadow,
		})
	}
	readsRequests := p.ReadsRequests()
	g.Routes = func(yield func(Route) bool) {
		// Routes for the same requests share a plan, and their repeats need no work.
		var last *policy.Plan
		var first Route
		for r, plan := range p.Covers() {
			entry := first
			if entry.twin = first.Line; plan != last {
				entry = Route{Line: r.Line, Settings: settings(plan), Limits: g.charges(plan, plan.Auth == "" && readsRequests)}
				first, last = entry, plan
			}
			if entry.Name, entry.Written, entry.Line, entry.Final = r.Name, r.Written, r.Line, r.Final; !yield(entry) {
				return
			}
		}
	}
	g.Decide = newDecide(p)
	if faults, ok := errors.AsType[*policy.Error](p.CheckProxy()); ok {
		g.ProxyErrors = faults.Problems
	}
	return g
}

// charges lists a plan's limits. anonymous says that nothing will supply what a credential would.
func (g *Registry) charges(plan *policy.Plan, anonymous bool) []Charge {
	charges := make([]Charge, len(plan.Limits))
	for i, l := range plan.Limits {
		declared := &g.Limits[l.Limit.Index]
		charges[i] = charge(l, declared.Per, declared.Rule)
		for _, a := range l.Limit.Per {
			if anonymous && a.Index > policy.AttrHost && (a.Source == "" || a.Source == policy.FromJWTClaim) {
				charges[i].Unsupplied = append(charges[i].Unsupplied, a.Name)
			}
		}
	}
	return charges
}

// Print writes the registry for people, without its warnings.
func (g *Registry) Print(to io.Writer) error {
	limits, declared, routes := make(map[string]*Limit, len(g.Limits)), 0, 0
	for i, l := range g.Limits {
		if limits[l.Name] = &g.Limits[i]; l.Line > 0 {
			declared++
		}
	}
	var out sheet.Sheet
	w := bufio.NewWriterSize(to, 64<<10)
	for r := range g.Routes {
		r.print(&out, routes, limits)
		if err := out.Print(w); err != nil {
			return err
		}
		routes++
	}
	g.Decide.print(&out, limits)
	out.Linef("%s is valid: %s, %s, %s.", g.File, count(routes, "route"), count(declared, "limit"), count(len(g.Warnings), "warning"))
	if len(g.ProxyErrors) > 0 {
		out.Linef("It suits middleware, but weir serve would refuse it: %s", g.ProxyErrors[0])
	}
	return cmp.Or(out.Print(w), w.Flush())
}

func (r *Route) print(out *sheet.Sheet, index int, limits map[string]*Limit) {
	notes := r.notes()
	if r.Final {
		notes = append(notes, "final")
	}
	out.Linef("%s  (%s)", title(r.Name, r.Written), strings.Join(append([]string{fmt.Sprint("line ", r.Line)}, notes...), ", "))
	defer out.Linef("")
	if len(r.Limits) == 0 {
		out.Row("no limits")
	} else if r.twin != 0 {
		out.Row(fmt.Sprint("the same requests and limits as line ", r.twin))
		return
	}
	for _, c := range r.Limits {
		l, notes := limits[c.Name], c.notes()
		if len(c.Unsupplied) > 0 {
			notes = append(notes, fmt.Sprintf("no %s without auth (on_missing: %s)", strings.Join(c.Unsupplied, " or "), l.OnMissing))
		}
		if c.route.Index != index {
			notes = append(notes, fmt.Sprint("from line ", c.route.Line))
		}
		out.Row(c.Name, per(c.Per), c.numbers(), strings.Join(notes, ", "))
		for _, tier := range slices.Sorted(maps.Keys(l.Tiers)) {
			out.Row("", "tier "+tier, inUnit(l.Tiers[tier], c.Unit), "")
		}
	}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
