package gate

import (
	"slices"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/reply"
)

// scope says who the caller is, as the parts of a name. A key's scope has all
// that the request says. A run's owner has only what its later requests will say again.
func (c *call) scope(ofKey bool) ([]string, *reply.Refusal) {
	parts, named := make([]string, 0, 8), false
	for _, a := range c.policy.Attributes {
		caller := a.Index == policy.AttrUser || a.Index == policy.AttrTenant
		proven := caller && c.plan.Auth != ""
		if !ofKey && !proven && a.OfOneRequest() {
			continue
		}
		needed := proven && a.Index == policy.AttrUser || slices.Contains(c.idempotency().Per, a)
		switch value := c.caller.Values[a.Index]; {
		case value == "" && needed:
			return nil, reply.Invalid("The request must give its " + a.Name + ", so that its replies are kept apart from those of others.")
		case value != "" && (needed || caller || ofKey && a.Name == "version"):
			parts, named = append(parts, a.Name+"="+value), named || needed
		}
	}
	if !named {
		return nil, reply.Invalid("The request does not say whose it is in a way that a run's URLs could repeat.")
	}
	slices.Sort(parts) // so that reordering the policy file loses no record
	return append(parts, string(c.plan.Auth)), nil
}

// account is who stored bytes count against: the tenant, or else the user, or else the address.
func (c *call) account() replay.Name {
	attribute := policy.AttrIP
	for _, a := range []policy.Attr{policy.AttrUser, policy.AttrTenant} {
		if c.caller.Values[a] != "" {
			attribute = a
		}
	}
	return replay.NameOf("account", c.policy.Attributes[attribute].Name, c.caller.Values[attribute])
}
