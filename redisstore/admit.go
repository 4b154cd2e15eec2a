package redisstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
)

// maxCharges keeps a batch's keys within what Lua can pass to one command.
const maxCharges = 4096

// Admit decides the charges together. It waits for the policy's timeout at most,
// on a cluster once for each slot. It does not give up when the context ends:
// a caller could otherwise pass an open limit by hanging up.
func (s *store) Admit(_ context.Context, charges []counter.Charge) {
	ops := make([]op, 0, 4)
	for i := range charges {
		c := &charges[i]
		o := op{key: s.layout.key(c), kind: take, rule: c.Rule, amount: c.Amount, charge: int32(i)}
		if c.Limit.Shadow {
			o.kind = shadow
		}
		if c.Rule.Shape == meter.Concurrency && c.Amount > 0 {
			o.mark = newID()
		}
		o.settled = s.refusals.settlements(o.key).Load()
		ops, c.Taken, c.Lease = append(ops, o), false, 0
	}
	if s.remember && s.refusals.until.Load() != 0 && s.refusals.recall(ops, charges, s.uptime()) {
		return
	}
	switch {
	case len(ops) == 0 || len(ops) > maxCharges:
	case s.layout.cluster:
		s.decideBySlot(ops, charges)
	default:
		s.lane(0).decide(ops)
	}

	refused := false
	for i := range ops {
		o := &ops[i]
		c := &charges[o.charge]
		o.report(c)
		refused = refused || spent(c)
		if o.taken && o.mark != 0 {
			if c.Lease = uint64(o.mark); c.Rule.Period == 0 {
				s.leases.add(*o)
			}
		}
	}
	if refused && s.remember {
		s.refusals.remember(ops, s.uptime())
	}
}

// report writes the answer into the charge.
func (o *op) report(c *counter.Charge) {
	switch c.Taken = o.taken; {
	case o.now == 0:
		c.Outcome = meter.Outcome{Verdict: meter.Unknown}
	case o.taken:
		c.Rule.Describe(o.state, o.now, &c.Outcome)
	default:
		describe(c, o.state, o.now)
	}
}

// describe gives a charge that was not taken its verdict, and the balance as it stands.
func describe(c *counter.Charge, state meter.State, now meter.Instant) {
	state = c.Rule.Advance(state, now)
	trial := state
	if c.Rule.Take(&trial, now, c.Amount, &c.Outcome); c.Verdict == meter.Fits {
		c.Rule.Describe(state, now, &c.Outcome)
	}
}

// decideBySlot charges a cluster's slots in turn. Once one blocks, it only looks
// at the rest, and refunds the earlier ones. The narrowest limit goes first, so
// that a caller who is over its own never touches one that others share.
func (s *store) decideBySlot(ops []op, charges []counter.Charge) {
	slices.SortStableFunc(ops, func(x, y op) int {
		return cmp.Or(cmp.Compare(breadth(&charges[x.charge]), breadth(&charges[y.charge])),
			cmp.Compare(x.rule.Size/max(x.amount, 1), y.rule.Size/max(y.amount, 1)))
	})
	var silent []*lane
	blocked := false
	for start := 0; start < len(ops); {
		end := start + 1
		for i := end; i < len(ops); i++ {
			if ops[i].tag == ops[start].tag {
				ops[end], ops[i] = ops[i], ops[end]
				end++
			}
		}
		earlier, slot, l := ops[:start], ops[start:end], s.lane(ops[start].tag)
		start = end
		for i := range slot {
			if blocked {
				slot[i].kind = look
			}
		}
		if slices.Contains(silent, l) || !l.decide(slot) {
			silent = append(silent, l)
		} else if slices.ContainsFunc(slot, func(o op) bool { return o.kind == take && !o.taken }) {
			blocked = true
			s.refund(earlier)
		}
	}
}

// breadth ranks a limit by how many callers are likely to share one of its counters.
func breadth(c *counter.Charge) int {
	if len(c.Limit.Per) == 0 {
		return 2
	}
	switch c.Limit.Per[0].Name {
	case "tenant", "host", "tier":
		return 1
	}
	return 0
}

func (s *store) refund(ops []op) {
	for i := range ops {
		if o := &ops[i]; o.taken {
			o.settled = s.post(o.undo())
			o.taken, o.state = false, o.rule.Adjust(o.state, o.now, -o.amount, o.state.At)
		}
	}
}

// Settle queues the corrections ahead of every later admission. Those that meet an outage wait for its end.
func (s *store) Settle(charges []counter.Charge) {
	for i := range charges {
		c := &charges[i]
		o := op{key: s.layout.key(c), kind: settle, rule: c.Rule, mark: int64(c.Window)}
		o.amount = min(max(c.Amount, -meter.MaxOwed-1), meter.MaxOwed)
		if c.Rule.Shape == meter.Concurrency {
			o.mark = int64(c.Lease)
			s.leases.remove(o.mark)
		}
		s.post(o)
	}
}

// post queues a settlement, and only then voids what is remembered of its key.
func (s *store) post(settlement op) (settled uint32) {
	s.lane(settlement.tag).post(settlement)
	return s.refusals.settlements(settlement.key).Add(1)
}

// Look reads a balance. It waits for the policy's timeout at most.
func (s *store) Look(c *counter.Charge) {
	ops := []op{{key: s.layout.key(c), kind: look, rule: c.Rule}}
	s.lane(ops[0].tag).decide(ops)
	ops[0].report(c)
}
