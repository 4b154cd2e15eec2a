package inspect

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/sheet"
)

// An Explanation is the way that one request would take. It comes from the
// matching and the identification that the gateway uses, but knows no balances
// and checks no credential.
type Explanation struct {
	Method string `json:"method"`
	Host   string `json:"host"`
	Target string `json:"target"`
	// Preflight marks a CORS preflight, which pays only limits per ip.
	Preflight bool `json:"preflight,omitempty"`
	// Run marks the URL of a run, which meets the routes of the request that began it.
	Run        bool        `json:"run,omitempty"`
	Routes     []Match     `json:"routes"`
	Attributes []Attribute `json:"attributes"`
	Limits     []Payment   `json:"limits"`
	// Settings is nil if the routes refuse the request, or if it is for a run.
	*Settings
	// Refusal is set if the request is refused whatever the balances.
	Refusal *Refusal `json:"refusal,omitempty"`
}

// A Match is a route that the request matches.
type Match struct {
	Name string `json:"name"`
	policy.Written
	Line    int    `json:"line"`
	Applied bool   `json:"applied"`
	Why     string `json:"why"`
}

// An Attribute is a fact that the request's routes need.
type Attribute struct {
	Name string `json:"name"`
	// Value is empty if the request lacks it, or if it is Deferred.
	Value string `json:"value"`
	// Deferred says that a credential or the application will supply it.
	Deferred bool   `json:"deferred,omitempty"`
	Why      string `json:"why"`
}

// A Payment is a limit, and the counter of it that the request would use.
type Payment struct {
	Charge
	// Tier is set if the rule is that tier's.
	Tier string `json:"tier,omitempty"`
	// Skipped says that an attribute is missing, and so the limit is not paid.
	Skipped bool   `json:"skipped,omitempty"`
	Counter string `json:"counter"`
}

// A Refusal is the answer that the request would get from Weir.
type Refusal struct {
	Status int        `json:"status"`
	Code   reply.Code `json:"code"`
	Detail string     `json:"detail"`
}

// Explain follows a request through p. Its error is for a request that is badly described.
func Explain(p *policy.Policy, q Request) (*Explanation, error) {
	r, err := q.arriving()
	if err != nil {
		return nil, err
	}
	given := map[*policy.Attribute]string{}
	for name, value := range q.Given {
		a := p.Attribute(name)
		if a == nil {
			return nil, fmt.Errorf("there is no attribute %q; the policy has %s", name, strings.Join(policy.Names(p.Attributes), ", "))
		}
		given[a] = identity.Canonical(a, value)
	}
	e := &Explanation{Method: r.Method, Host: r.Host, Target: r.RequestURI, Routes: []Match{}, Attributes: []Attribute{}, Limits: []Payment{}}
	if e.Run = strings.HasPrefix(r.URL.Path, p.RunsPrefix+"/") && slices.ContainsFunc(p.Routes, func(r *policy.Route) bool { return r.Runs }); e.Run {
		return e, nil
	}
	for _, reason := range p.Explain(r) {
		route := reason.Route
		e.Routes = append(e.Routes, Match{route.Name, route.Written, route.Line, reason.Applied, reason.Why})
	}
	plan, refusal := p.Match(r)
	if refusal != nil {
		for i := range e.Routes {
			e.Routes[i].Applied = false
		}
		e.refuse(refusal)
		return e, nil
	}
	e.Preflight, e.Settings = plan.Preflight, new(settings(plan))

	var caller identity.Caller
	if refusal := identity.Identify(p, plan, r, &caller); refusal != nil {
		e.refuse(refusal)
		return e, nil
	}
	facts := make([]Attribute, len(p.Attributes))
	for _, a := range append([]*policy.Attribute{p.Attributes[policy.AttrIP]}, plan.Attributes...) {
		fact := attribute(p, plan, a, &caller)
		if value, ok := given[a]; ok {
			fact = Attribute{Name: a.Name, Value: value, Why: "as given"}
		}
		facts[a.Index], e.Attributes = fact, append(e.Attributes, fact)
	}
	for _, l := range plan.Limits {
		e.pay(l, facts)
	}
	return e, nil
}

func (e *Explanation) refuse(f *reply.Refusal) {
	e.Refusal = cmp.Or(e.Refusal, &Refusal{f.HTTPStatus(), f.Code, f.Detail})
}

func attribute(p *policy.Policy, plan *policy.Plan, a *policy.Attribute, caller *identity.Caller) Attribute {
	fact := Attribute{Name: a.Name, Value: caller.Values[a.Index]}
	ofCredential := a.Index.OfCredential() || a.Source == policy.FromJWTClaim && plan.Auth == policy.AuthJWT
	switch {
	case a.Index == policy.AttrIP && caller.Trusted:
		fact.Why = "the peer is a trusted proxy, so " + p.ClientIPHeader + " is believed"
	case a.Index == policy.AttrIP:
		fact.Why = "the peer's address; it is not a trusted proxy"
	case a.Index == policy.AttrHost:
		fact.Why = "from the Host header"
	case plan.Auth != "" && ofCredential:
		fact.Deferred, fact.Why = true, "from the credential"
	case a.Source == policy.FromApp:
		fact.Deferred, fact.Why = true, "from the application"
	case a.Source == "" || a.Source == policy.FromJWTClaim:
		fact.Why = "no route here asks for a credential that has it"
	case a.Source == policy.FromHeader && !a.TrustClient && !caller.Trusted:
		fact.Why = "header " + a.Field + " is believed only from a trusted proxy"
	default:
		fact.Why = fmt.Sprintf("from %s %s", a.Source, a.Field)
	}
	return fact
}

func (f Attribute) shown() string {
	switch {
	case f.Deferred:
		return "?"
	case f.Value == "":
		return "absent"
	}
	return fmt.Sprintf("%.200q", f.Value)
}

// pay adds a limit, given the request's attributes by index.
func (e *Explanation) pay(pl policy.PlanLimit, facts []Attribute) {
	l, tier := pl.Limit, facts[policy.AttrTier]
	pay := Payment{Charge: charge(pl, policy.Names(l.Per), l.Format(l.RuleFor(tier.Value)))}
	if l.Tiers[tier.Value] != nil {
		pay.Tier = tier.Value
	}
	var parts []string
	for _, a := range l.Per {
		switch fact := facts[a.Index]; {
		case fact.Value != "" || fact.Deferred:
			parts = append(parts, a.Name+"="+fact.shown())
		case l.OnMissing == policy.MissingIP:
			parts = append(parts, fmt.Sprintf("ip=%s for want of %s", facts[policy.AttrIP].shown(), a.Name))
		default:
			pay.Skipped, pay.Counter = true, "none, for want of "+a.Name
			if l.OnMissing == policy.MissingRefuse && !l.Shadow {
				e.refuse(reply.Invalid(fmt.Sprintf("The request has no %s, which the limit %s needs.", a.Name, l.Name)))
			}
		}
	}
	pay.Counter = cmp.Or(pay.Counter, strings.Join(parts, ", "), per(nil))
	e.Limits = append(e.Limits, pay)

	amount := l.Hold
	if hasCost(pl) && pl.Cost.IsFixed() {
		amount = pl.Cost.Fixed
	}
	rule, certain := l.RuleFor(tier.Value), !tier.Deferred || len(l.Tiers) == 0
	if certain && rule != nil && rule.Size > 0 && amount > rule.Size && l.Unit != policy.UnitTime && !l.Shadow && !pay.Skipped {
		e.refuse(&reply.Refusal{Code: reply.CostTooLarge, Detail: fmt.Sprintf("The request costs %d, and the limit %s holds at most %d.", amount, l.Name, rule.Size)})
	}
}

// Print writes the explanation for people.
func (e *Explanation) Print(w io.Writer) error {
	var out sheet.Sheet
	out.Linef("%s %s%s", e.Method, e.Host, e.Target)
	heading := func(i int, text string) {
		if i == 0 {
			out.Linef("")
			out.Linef("%s", text)
		}
	}
	for i, m := range e.Routes {
		heading(i, "Routes")
		out.Row(fmt.Sprint("line ", m.Line), title(m.Name, m.Written), m.Why)
	}
	for i, a := range e.Attributes {
		heading(i, "Attributes")
		out.Row(a.Name, a.shown(), a.Why)
	}
	for i, l := range e.Limits {
		heading(i, "Limits")
		notes := l.notes()
		if l.Tier != "" {
			notes = append(notes, "tier "+l.Tier)
		}
		out.Row(l.Name, l.Counter, l.numbers(), strings.Join(notes, ", "))
	}
	out.Linef("")
	out.Linef("%s", e.verdict())
	return out.Print(w)
}

func (e *Explanation) verdict() string {
	if f := e.Refusal; f != nil {
		return fmt.Sprintf("Refused with %d %s. %s", f.Status, f.Code, f.Detail)
	}
	if e.Run {
		return "Weir serves runs here. The request needs the credential of the one that began the run, and pays its limits on requests."
	}
	text := "Admitted if its limits allow"
	if !slices.ContainsFunc(e.Limits, func(l Payment) bool { return !l.Skipped && !l.Shadow }) {
		text = "No limit can refuse it"
	}
	notes := e.notes()
	if e.Preflight {
		notes = append(notes, "a CORS preflight, which pays only limits per ip")
	} else if e.Upstream != "" {
		notes = append(notes, "upstream "+e.Upstream)
	}
	if len(notes) > 0 {
		text += " (" + strings.Join(notes, ", ") + ")"
	}
	return text + "."
}
