package decide

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// maxDescriptors bounds one request.
const maxDescriptors = 1000

// A hearing decides one request of Envoy's protocol.
type hearing struct {
	policy *policy.Policy
	engine *engine.Engine
	claims []claim
	ticket engine.Ticket
	// refusal is nil if the request is admitted.
	refusal *reply.Refusal
	// named says that some descriptor names a limit of the policy's own, and standing is then what its caller is told.
	named    bool
	standing reply.Standing
}

// hear returns an error if the request itself is wrong, and has then charged nothing.
func (h *hearing) hear(ctx context.Context, request *rls.RateLimitRequest) error {
	switch n := len(request.GetDescriptors()); {
	case request.GetDomain() == "":
		return errors.New("the domain is empty")
	case n == 0 || n > maxDescriptors:
		return fmt.Errorf("a request has from 1 to %d descriptors", maxDescriptors)
	}
	domain := h.policy.Decide.Envoy.Domains[request.GetDomain()]
	var replaced []string
	for _, d := range request.GetDescriptors() {
		var c claim
		var err error
		if entries := d.GetEntries(); len(entries) > 0 && entries[0].GetKey() == limitKey {
			var refusal *reply.Refusal
			refusal, err = c.name(ctx, h.policy, h.engine, d)
			c.over, h.refusal, h.named = refusal != nil, cmp.Or(h.refusal, refusal), true
		} else {
			err = c.match(domain, d)
		}
		if err != nil {
			return err
		}
		if c.limit != nil {
			c.measure(d, request.GetHitsAddend())
		}
		if c.rule != nil {
			replaced = append(replaced, c.rule.Replaces...)
		}
		h.claims = append(h.claims, c)
	}
	refunds := false
	for i := range h.claims {
		c := &h.claims[i]
		if c.rule != nil && slices.Contains(replaced, c.rule.Name) {
			c.limit = nil
		}
		refunds = refunds || c.limit != nil && c.negative
	}
	if refunds {
		h.refund(ctx)
	}
	if h.refusal == nil {
		h.charge(ctx)
	}
	return nil
}

// list puts the claims of one sign on the ticket, one charge for each counter.
func (h *hearing) list(negative bool) {
	t := &h.ticket
	t.Reset()
	for i := range h.claims {
		c := &h.claims[i]
		if c.limit == nil || c.negative != negative {
			continue
		}
		c.charge = slices.IndexFunc(t.Charges, func(other counter.Charge) bool { return other.Key == c.key && other.Limit.Identity == c.limit.Identity })
		if c.charge < 0 {
			c.charge = len(t.Charges)
			charge, term := t.Append(c.limit, c.limit.OnFailure)
			charge.Rule, charge.Key, charge.Anchor, term.Fixed = c.numbers, c.key, c.anchor, true
		} else {
			c.join(&t.Charges[c.charge])
		}
		charge := &t.Charges[c.charge]
		charge.Amount = min(charge.Amount+c.hits, meter.MaxAmount)
		c.through = charge.Amount
	}
}

// join sizes a charge so that it fits just when c and the claims already on it all do.
func (c *claim) join(charge *counter.Charge) {
	size := min(charge.Rule.Size+c.hits, meter.MaxAmount)
	if charge.Limit.Shadow || !c.limit.Shadow && c.numbers.Size <= size {
		charge.Limit, charge.Rule = c.limit, c.numbers
	} else {
		sized := *charge.Rule
		sized.Size, charge.Rule = size, &sized
	}
}

// refund gives back the negative hits. A settlement must name its window, so it first charges nothing, to learn that.
func (h *hearing) refund(ctx context.Context) {
	t := &h.ticket
	h.list(true)
	owed := make([]int64, len(t.Charges))
	for i := range t.Charges {
		owed[i], t.Charges[i].Amount = t.Charges[i].Amount, 0
	}
	h.engine.Admit(ctx, t) // a balance in debt refuses even this, and is described all the same
	for i := range h.claims {
		if c := &h.claims[i]; c.limit != nil && c.negative && t.Charges[c.charge].Verdict != meter.Unknown {
			charge := &t.Charges[c.charge]
			c.counted, c.reset = true, charge.Reset
			c.left = min(charge.Remaining+c.through, charge.Rule.Size) + c.numbers.Size - charge.Rule.Size
		}
	}
	for i := range t.Charges {
		h.correct(i, -owed[i])
	}
	h.engine.Settle(t, engine.Ending{})
}

// correct has the ticket's settlement bring a charge to cost, whether or not it was taken.
func (h *hearing) correct(i int, cost int64) {
	c := &h.ticket.Charges[i]
	if c.Verdict == meter.Unknown {
		return
	}
	if !c.Taken {
		c.Taken, c.Amount, h.ticket.Terms[i].Fixed = true, 0, false
	}
	h.ticket.Terms[i].Set(cost)
}

// charge takes the hits, all or none, and gives each claim its outcome.
func (h *hearing) charge(ctx context.Context) {
	t := &h.ticket
	h.list(false)
	var room [8]int64
	sizes := room[:0] // the local posture replaces a charge's rule with its share
	for i := range t.Charges {
		sizes = append(sizes, t.Charges[i].Rule.Size)
	}
	h.refusal = h.engine.Admit(ctx, t)

	var quotas, spentQuotas int
	// A quota is a shadow to the engine, which therefore applies no posture to it.
	allSpent := reply.Refusal{Code: reply.RateLimited, Detail: "Every quota is spent."}
	for i := range h.claims {
		c := &h.claims[i]
		if c.limit == nil || c.negative {
			continue
		}
		charge := &t.Charges[c.charge]
		quota := c.rule != nil && c.rule.Quota
		if c.counted = charge.Verdict != meter.Unknown; c.counted {
			c.left, c.reset = charge.Remaining+c.numbers.Size-sizes[c.charge]-c.through, charge.Reset
			if charge.Taken {
				c.left += charge.Amount
			}
			c.over = c.left < 0 && (quota || !c.limit.Shadow)
		} else {
			c.over = (quota || !c.limit.Shadow) && (c.limit.OnFailure == policy.Closed || h.refusal != nil && h.refusal.Limit == c.limit.Name)
		}
		if quota {
			if quotas++; c.over {
				spentQuotas++
			}
			if !c.counted {
				allSpent = reply.Refusal{Code: reply.LimiterUnavailable, Detail: "The quotas cannot be counted at the moment."}
			}
		}
	}
	if h.refusal == nil && quotas > 0 && spentQuotas == quotas {
		h.refusal = new(allSpent)
	}
	if h.named {
		t.Standing(0, &h.standing)
	}
	h.settle()
}

// settle leaves on each counter the hits of the claims that spend.
func (h *hearing) settle() {
	var room [8]int64
	spent := append(room[:0], make([]int64, len(h.ticket.Charges))...)
	for i := range h.claims {
		c := &h.claims[i]
		if c.negative || !c.counted {
			continue
		}
		if h.spends(c) {
			spent[c.charge] = min(spent[c.charge]+c.hits, meter.MaxAmount)
		} else if !c.over {
			c.left += c.through
		}
		h.correct(c.charge, spent[c.charge])
	}
	h.engine.Settle(&h.ticket, engine.Ending{})
}

// spends reports whether a claim's hits stay on its counter, even beyond the limit.
func (h *hearing) spends(c *claim) bool {
	if !c.named {
		return h.refusal == nil || h.policy.Decide.Envoy.ChargeRefused
	}
	// Time and tokens are reported after the work, so they are owed whatever the balance.
	return c.limit.Unit != policy.UnitRequests || h.refusal == nil && c.left >= 0
}
