package history

import (
	"fmt"
	"slices"
	"time"
)

// An Allowance is a bucket or a window, which each caller of one kind has.
type Allowance struct {
	Kind Kind
	// Size is the burst or the limit, and Rate a bucket's refill in a second.
	Size, Rate int
	// Period is that of a window aligned to the epoch. With no Rate and no Period, Size is for the whole soak.
	Period time.Duration
}

// A Ceiling is how many calls of one kind may run at once, for each caller or else on each node.
type Ceiling struct {
	Kind    Kind
	Slots   int
	PerNode bool
}

func checkAdmissions(h *History, v *Verdict) {
	for _, a := range h.Rules.Allowances {
		groups, admitted, refused := h.admissions(a.Kind, a.group)
		var most float64
		for name, calls := range groups {
			owed, when := a.mostOwed(calls)
			if most = max(most, owed); owed > float64(a.Size) {
				v.failf("%s: %s took %.1f of %d, from %s to %s", a.Kind, name, owed, a.Size, when.Began.Format(Clock), when.Ended.Format(Clock))
			}
		}
		v.countf("%-8s %6d admitted, %6d refused; the most taken was %.1f of %d", a.Kind, admitted, refused, most, a.Size)
		v.need(refused, string(a.Kind)+" call was refused")
		if most < float64(a.Size)/2 {
			v.failf("too little work: no %s caller took half of its allowance", a.Kind)
		}
	}
	for _, c := range h.Rules.Ceilings {
		groups, admitted, refused := h.admissions(c.Kind, c.group)
		most := 0
		for name, calls := range groups {
			n, when := peak(calls, func(call *Call) Span { return h.held(call, c) })
			if most = max(most, n); n > c.Slots {
				v.failf("%s: %s ran %d at once, with %d slots, at %s", c.Kind, name, n, c.Slots, when.Format(Clock))
			}
		}
		v.countf("%-8s %6d admitted, %6d refused; the most at once was %d of %d", c.Kind, admitted, refused, most, c.Slots)
		v.need(refused, string(c.Kind)+" call was refused")
		if most < c.Slots {
			v.failf("too little work: the slots of %s calls were never all taken", c.Kind)
		}
	}
}

// admissions sorts the calls of a kind that reached the upstream by the counter that they spent.
func (h *History) admissions(kind Kind, group func(*Call) (string, bool)) (groups map[string][]*Call, admitted, refused int) {
	groups = map[string][]*Call{}
	for _, c := range h.Calls {
		switch {
		case c.Kind != kind || c.Probe:
		case len(c.Visits) > 0:
			admitted++
			if name, known := group(c); known {
				groups[name] = append(groups[name], c)
			}
		case c.Status == 429 || c.Code == "overloaded":
			refused++
		}
	}
	return groups, admitted, refused
}

// group does not know the window of a call that was on its way as one ended.
func (a Allowance) group(c *Call) (name string, known bool) {
	if a.Period == 0 {
		return c.Caller, true
	}
	first, last := c.Began.UnixNano()/int64(a.Period), c.Visits[0].Began.UnixNano()/int64(a.Period)
	return fmt.Sprint(c.Caller, " in window ", first), first == last
}

func (c Ceiling) group(call *Call) (name string, known bool) {
	if c.PerNode {
		return fmt.Sprint("node ", call.Node), true
	}
	return call.Caller, true
}

// horizon is the longest span over which a bucket is checked. Its callers keep it empty, so a leak shows in a short one.
const horizon = 2 * time.Minute

// mostOwed finds the span in which the calls that were both sent and seen cost the most beyond the span's refill.
func (a Allowance) mostOwed(calls []*Call) (most float64, when Span) {
	slices.SortFunc(calls, func(a, b *Call) int { return a.Visits[0].Began.Compare(b.Visits[0].Began) })
	for _, first := range calls {
		from, _ := slices.BinarySearchFunc(calls, first.Began, func(c *Call, t time.Time) int { return c.Visits[0].Began.Compare(t) })
		cost := 0
		for _, c := range calls[from:] {
			span := Span{first.Began, c.Visits[0].Began}
			if a.Rate > 0 && span.Length() > horizon {
				break
			}
			if c.Began.Before(first.Began) {
				continue
			}
			cost += c.Cost
			if owed := float64(cost) - float64(a.Rate)*span.Length().Seconds(); owed > most {
				most, when = owed, span
			}
		}
	}
	return most, when
}

// held is the time for which a call must have had its slot.
func (h *History) held(c *Call, ceiling Ceiling) Span {
	span := c.Visits[0].Span
	end := func(t time.Time) {
		if t.Before(span.Ended) {
			span.Ended = t
		}
	}
	if c.Visits[0].Cut { // the upstream learns of that after the gateway does
		end(c.Ended)
	}
	if !ceiling.PerNode {
		// Renewals carry a lease through one short silence. After any more it may lapse.
		silences := append(h.during(span, anyNode, OfRedis...), h.during(span, c.Node, FreezeNode)...)
		if len(silences) > 1 || len(silences) == 1 && silences[0].Length() > h.Rules.Lease*2/5 {
			end(c.Began.Add(h.Rules.Lease))
		}
	}
	return span
}

// peak returns the most calls whose spans overlap, and when they first did.
func peak(calls []*Call, spanOf func(*Call) Span) (most int, when time.Time) {
	var starts, ends []time.Time
	for _, c := range calls {
		if len(c.Visits) == 0 {
			continue
		}
		if s := spanOf(c); s.Length() > 0 {
			starts, ends = append(starts, s.Began), append(ends, s.Ended)
		}
	}
	slices.SortFunc(starts, time.Time.Compare)
	slices.SortFunc(ends, time.Time.Compare)
	over := 0
	for i, start := range starts {
		for !ends[over].After(start) {
			over++
		}
		if n := i + 1 - over; n > most {
			most, when = n, start
		}
	}
	return most, when
}
