package decide

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// An admission is the body of POST /v1/admit.
type admission struct {
	Method     string            `json:"method"`
	URL        string            `json:"url"`
	Headers    map[string]string `json:"headers"`
	Limits     []string          `json:"limits"`
	Attributes map[string]string `json:"attributes"`
	Estimates  map[string]int64  `json:"estimates"`
}

// A decision is its answer.
type decision struct {
	Admitted     bool              `json:"admitted"`
	Status       int               `json:"status,omitzero"`
	Code         reply.Code        `json:"code,omitzero"`
	Limit        string            `json:"limit,omitzero"`
	RetryAfterMs int64             `json:"retryAfterMs,omitzero"`
	Headers      map[string]string `json:"headers"`
	Body         string            `json:"body,omitzero"`
	Caller       map[string]string `json:"caller,omitempty"`
	Ticket       string            `json:"ticket,omitzero"`
	ExpiresInMs  int64             `json:"expiresInMs,omitzero"`
	NotEnforced  []string          `json:"notEnforced,omitempty"`
}

func (s *Service) admit(p *policy.Policy, w http.ResponseWriter, r *http.Request) *reply.Refusal {
	var in admission
	if fault := readJSON(w, r, &in); fault != nil {
		return fault
	}
	q, err := in.question(p, r)
	if err != nil {
		return invalid(err)
	}
	h := http.Header{}
	a, err := s.gate.Ask(p, q, h)
	if err != nil {
		return invalid(err)
	}
	var out decision
	if a.Ticket != nil {
		if out.Ticket = s.tickets.issue(r.Context(), p, a.Ticket); out.Ticket != "" {
			out.ExpiresInMs = p.Decide.TicketTTL.Milliseconds()
		} else {
			a.Refusal, h = &reply.Refusal{Code: reply.Overloaded, Detail: "Too many tickets are waiting to be settled."}, http.Header{}
			a.Body = p.Style.Render(h, q.Request.Header, a.Refusal)
		}
	}
	s.gate.Engine().Answered(a.Refusal)
	if f := a.Refusal; f != nil {
		out.Status, out.Code, out.Limit, out.Body = f.HTTPStatus(), f.Code, f.Limit, string(a.Body)
		out.RetryAfterMs = (f.Wait() + time.Millisecond - 1).Milliseconds()
	} else if out.Admitted = true; q.Plan == nil {
		out.Caller, out.NotEnforced = flatten(a.Told), notEnforced(p, a.Plan)
	}
	out.Headers = flatten(h)
	writeJSON(w, &out)
	return nil
}

// question checks what can be checked before the routes are known.
func (in *admission) question(p *policy.Policy, r *http.Request) (*gate.Question, error) {
	asked := (&http.Request{Method: strings.ToUpper(in.Method), URL: new(url.URL), Header: http.Header{}, Body: http.NoBody}).WithContext(r.Context())
	q := &gate.Question{Request: asked}
	for name, value := range in.Headers {
		asked.Header.Add(name, value)
	}
	given := make(map[*policy.Attribute]string, len(in.Attributes))
	for name, value := range in.Attributes {
		a := p.Attribute(name)
		if _, twice := given[a]; a == nil || twice {
			return nil, fmt.Errorf("the attribute %.64q is not declared, or is given twice", name)
		}
		given[a] = identity.Canonical(a, value)
		if a.Index == policy.AttrIP && value != "" {
			if _, err := netip.ParseAddr(value); err != nil {
				return nil, errors.New("the attribute ip must be an address, with no port")
			}
			asked.RemoteAddr = value
		}
	}
	if err := checkAmounts(p, "estimates", in.Estimates); err != nil {
		return nil, err
	}

	switch {
	case len(in.Limits) > 0 && in.URL == "" && in.Method == "":
		q.Plan = new(policy.Plan)
		for _, name := range in.Limits {
			l := p.Limit(name)
			if l == nil {
				return nil, fmt.Errorf("the limit %.64q is not declared", name)
			}
			for _, a := range l.Per {
				if _, ok := given[a]; !ok && a.Source == policy.FromHeader && asked.Header[a.Field] != nil {
					return nil, fmt.Errorf("the attribute %s is read from headers only with a method and a url: give it under attributes", a.Name)
				}
			}
			if !slices.ContainsFunc(q.Plan.Limits, func(pl policy.PlanLimit) bool { return pl.Limit == l }) {
				q.Plan.Limits = append(q.Plan.Limits, policy.PlanLimit{Limit: l, Posture: l.OnFailure})
			}
		}
	case len(in.Limits) > 0 || in.URL == "" || in.Method == "":
		return nil, errors.New("give either a method and a url, or the names of limits")
	default:
		u, err := url.ParseRequestURI(in.URL)
		if err != nil || u.Opaque != "" {
			return nil, errors.New("the url must be a path, such as /v1/search?q=1, or a whole URL")
		}
		asked.URL, asked.Host = u, cmp.Or(u.Host, asked.Header.Get("Host"), given[p.Attributes[policy.AttrHost]])
	}

	q.Identified = func(plan *policy.Plan, values []string) error {
		if asked.RemoteAddr == "" {
			values[policy.AttrIP] = ""
		}
		return supply(plan, given, values)
	}
	q.Listed = func(t *engine.Ticket) {
		for unit, estimate := range in.Estimates {
			t.Hold(unit, engine.Measure(unit, estimate))
		}
		leaseForTicket(p, t)
	}
	return q, nil
}

// supply puts the asker's attributes over those that the request has, but never over a credential's.
func supply(plan *policy.Plan, given map[*policy.Attribute]string, values []string) error {
	for a, value := range given {
		vouched := plan.Auth != "" && (a.Index.OfCredential() || a.Source == policy.FromJWTClaim)
		if !vouched && a.Index != policy.AttrIP {
			values[a.Index] = value
		}
	}
	for _, pl := range plan.Limits {
		for _, a := range pl.Limit.Per {
			if _, ok := given[a]; !ok && values[a.Index] == "" && (a.Source == policy.FromJSON || a.Source == policy.FromForm) {
				return fmt.Errorf(`the attribute %s is in the request's body, which Weir does not see: give it, or "" if there is none`, a.Name)
			}
		}
		if err := checkCountable(pl.Limit, values); err != nil {
			return err
		}
	}
	return nil
}

func checkCountable(l *policy.Limit, values []string) error {
	if missing := engine.Uncountable(l, values); missing != nil {
		return fmt.Errorf("the limit %s is counted by the attribute %s, which is not given", l.Name, missing.Name)
	}
	return nil
}

func checkAmounts(p *policy.Policy, field string, amounts map[string]int64) error {
	for unit, amount := range amounts {
		if !slices.ContainsFunc(p.Limits, func(l *policy.Limit) bool { return l.Unit == unit }) {
			return fmt.Errorf("%s has the unit %.64q, which no limit has", field, unit)
		}
		if amount < 0 || amount > meter.MaxAmount {
			return fmt.Errorf("%s.%s must be from 0 to %d", field, unit, meter.MaxAmount)
		}
	}
	return nil
}

// notEnforced names what the plan asks for that only the proxy and the middleware can do.
func notEnforced(p *policy.Policy, plan *policy.Plan) (names []string) {
	add := func(name string, asked bool) {
		if asked {
			names = append(names, name)
		}
	}
	add("capacity", p.Capacity != nil)
	add("idempotency", plan.Idempotency != nil)
	add("runs", plan.Runs)
	add("timeout", slices.ContainsFunc(plan.Routes, func(r *policy.Route) bool { return r.Timeout != 0 }))
	return names
}

func invalid(err error) *reply.Refusal {
	return reply.Invalid("The question is wrong: " + err.Error() + ".")
}

func flatten(h http.Header) map[string]string {
	flat := make(map[string]string, len(h))
	for name, lines := range h {
		flat[name] = strings.Join(lines, ", ")
	}
	return flat
}
