package history

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// checkWork keeps the other checks from passing because nothing happened.
func checkWork(h *History, v *Verdict) {
	for _, m := range Mishaps {
		made := count(h.Faults, func(f Fault) bool { return f.Mishap == m })
		felt := count(h.Faults, func(f Fault) bool { return f.Mishap == m && h.felt(f) })
		v.countf("%-23s %3d made, %3d seen to take effect", m, made, felt)
		v.need(felt, fmt.Sprintf("%q took effect", m))
	}
	for _, f := range h.Faults {
		if (f.Mishap == Reload || f.Mishap == BrokenReload) && !f.Shown {
			v.failf("%s at %s: a node did not run the last good policy", f.Mishap, f.Began.Format(Clock))
		}
	}
	var stalled time.Duration
	for _, s := range h.Stalls {
		stalled += s.Length()
	}
	v.countf("the machine stalled %d times, for %.1f s in all", len(h.Stalls), stalled.Seconds())
	var served []string
	for _, kind := range Kinds {
		n := count(h.Calls, func(c *Call) bool { return c.Kind == kind && c.Served() })
		served = append(served, fmt.Sprint(n, " ", kind))
		v.need(n, string(kind)+" call was served")
	}
	for line := range slices.Chunk(served, len(served)/2) {
		v.countf("served: %s", strings.Join(line, ", "))
	}
	hangUps := count(h.Calls, func(c *Call) bool { return c.Left && c.Kind != Slow && len(c.Visits) > 0 })
	v.countf("%d callers hung up on a call that the upstream had", hangUps)
	v.need(hangUps, "caller hung up")
}

// felt reports whether a fault showed in its victim or, for those that no victim reports, in what callers got.
func (h *History) felt(f Fault) bool {
	return f.Shown || slices.ContainsFunc(h.Calls, func(c *Call) bool {
		if !f.meets(c.Span) {
			return false
		}
		unavailable, waited := c.Code == "limiter_unavailable", c.Length() > f.Length()/2 && c.Ended.After(f.Ended)
		switch f.Mishap {
		case KillNode:
			return c.Node == f.Node && c.Err != "" && !c.Unsent && !c.Left
		case FreezeNode:
			return c.Node == f.Node && c.Kind == Plain && waited
		case KillRedis, FreezeRedis:
			return c.Kind == Bucket && unavailable
		case KillPostgres, FreezePostgres:
			return c.Kind == Order && (unavailable || waited)
		case SlowReaders:
			return c.Kind == Slow && c.Left && len(c.Visits) > 0 && c.Visits[0].Cut && c.Visits[0].Ended.Before(c.Ended)
		}
		return false
	})
}
