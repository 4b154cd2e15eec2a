package dashboard

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

type inquiry struct {
	Caller map[string]string `json:"caller"`
}

type balances struct {
	// Caller is the inquiry's, with what its API key adds.
	Caller   map[string]string `json:"caller"`
	Balances []balance         `json:"balances"`
}

// A balance has its times in milliseconds.
type balance struct {
	Limit string `json:"limit"`
	Rule  string `json:"rule"`
	// Known is false if the store could not be reached.
	Known     bool    `json:"known"`
	Size      float64 `json:"size"`
	Remaining float64 `json:"remaining"`
	FullIn    int64   `json:"fullIn"`
	Blocked   bool    `json:"blocked"`
	// Overridden reports numbers of the caller's own, and ByAddress a balance for requests that lack the limit's attribute.
	Overridden bool `json:"overridden"`
	ByAddress  bool `json:"byAddress"`
}

// balances reads the caller's standing with each limit that the inquiry gives enough for.
func (d *Dashboard) balances(o *admin.Operator, r *http.Request, q inquiry) (*balances, error) {
	p := o.Policy
	answer, values := &balances{map[string]string{}, []balance{}}, make([]string, len(p.Attributes))
	for name, value := range q.Caller {
		a := p.Attribute(name)
		if a == nil {
			return nil, admin.Problemf(http.StatusBadRequest, "the policy has no attribute %.24q", name)
		}
		values[a.Index] = identity.Canonical(a, value)
	}
	if id := values[policy.AttrKey]; keys.IsID(id) {
		key, err := o.Key(r.Context(), id)
		if err != nil {
			return nil, err
		}
		for attr, value := range map[policy.Attr]string{policy.AttrTenant: key.Tenant, policy.AttrUser: cmp.Or(key.User, id), policy.AttrTier: key.Tier} {
			values[attr] = cmp.Or(values[attr], identity.Canonical(p.Attributes[attr], value))
		}
	}
	for i, value := range values {
		if value != "" {
			answer.Caller[p.Attributes[i].Name] = value
		}
	}
	for _, l := range p.Limits {
		byAddress := slices.ContainsFunc(l.Per, func(a *policy.Attribute) bool { return values[a.Index] == "" })
		if l.Shape == meter.Random || byAddress && (values[policy.AttrIP] == "" || l.OnMissing != policy.MissingIP) {
			continue
		}
		c, blocked := d.gate.Engine().Look(l, values)
		if c.Remaining >= c.Rule.Size {
			c.Reset = 0 // a window that nobody has opened
		}
		answer.Balances = append(answer.Balances, balance{
			Limit: l.Name, Rule: l.Format(c.Rule), Known: c.Verdict != meter.Unknown, Size: measure(l.Unit, c.Rule.Size),
			Remaining: measure(l.Unit, c.Remaining), FullIn: c.Reset.Milliseconds(),
			Blocked: blocked, Overridden: c.Rule != l.RuleFor(values[policy.AttrTier]), ByAddress: byAddress,
		})
	}
	return answer, nil
}
