package history

import (
	"slices"
	"time"
)

func checkDrops(h *History, v *Verdict) {
	var answered, left, unsent, excused, acrossReload, acrossDrain int
	for _, c := range h.Calls {
		switch {
		case c.Left:
			left++
		case c.Unsent && h.hit(c.Span, c.Node, KillNode, DrainNode):
			unsent++
		case c.answered():
			answered++
			for _, f := range h.Faults {
				switch {
				case !c.Served() || !f.meets(c.Span):
				case f.Mishap == Reload || f.Mishap == BrokenReload && f.Node == c.Node:
					acrossReload++
				case f.Mishap == DrainNode && f.Node == c.Node && c.Began.Before(f.Began):
					acrossDrain++
				}
			}
		case h.excused(c):
			excused++
		default:
			v.failf("%v", c)
		}
	}
	v.countf("%d calls: %d answered, %d left by the caller, %d sent on from a closed port", len(h.Calls), answered, left, unsent)
	v.countf("%d cut or turned away by a kill, a freeze, a stall or a full disk, and %d by anything else", excused, len(v.Failures))
	v.countf("%d served during a reload, and %d that were running when their node began to drain", acrossReload, acrossDrain)
	v.need(acrossReload, "call was served during a reload")
	v.need(acrossDrain, "call was running when its node began to drain")
}

// answered reports a whole reply that a fleet in good health could have given.
func (c *Call) answered() bool {
	switch {
	case c.Err != "":
		return false
	case c.Code == "outcome_unknown": // which checkOnce judges
		return c.Key != ""
	case c.Status == 429:
		return c.Kind != Plain
	}
	return c.Served() || c.Code == "overloaded" && (c.Kind == Crowd || c.Probe)
}

// excused reports whether a fault accounts for a call that was not answered. A reload never does, nor does a drain,
// except that it ends the stream of a run's events, which the follower resumes.
func (h *History) excused(c *Call) bool {
	switch {
	case c.Unsent:
		return false
	case c.Err != "":
		return slices.ContainsFunc(h.during(c.Span, c.Node, KillNode), func(f Fault) bool { return f.meets(c.Span) }) ||
			c.keyed() && h.mayLose(c.Node, c.Span) || c.Kind == Follow && h.hit(c.Span, c.Node, DrainNode) ||
			c.Kind == Slow && h.hit(c.Span, c.Node, FreezeNode) // which may outlast timeouts.write
	case c.Code == "limiter_unavailable":
		return c.Kind != Plain && (h.hit(c.Span, anyNode, OfRedis...) || h.hit(c.Span, c.Node, FreezeNode)) ||
			(c.keyed() || c.Kind == APIKey) && h.hit(c.Span, anyNode, OfPostgres...) ||
			c.Kind == Order && h.hit(c.Span, c.Node, FillNode) || h.startedBlind(c)
	case c.Code == "overloaded":
		return h.hit(c.Span, c.Node, FreezeNode) || c.Kind == Order && h.hit(c.Span, c.Node, FillNode)
	case c.Code == "idempotency_in_progress":
		return h.mayLose(anyNode, c.Span)
	}
	return false
}

// startedBlind reports whether a call came to a node that started without PostgreSQL, and so cannot tell who is blocked.
func (h *History) startedBlind(c *Call) bool {
	return c.Kind != Plain && slices.ContainsFunc(h.during(c.Span, anyNode, OfPostgres...), func(outage Fault) bool {
		return h.hit(outage.Span, c.Node, KillNode, DrainNode)
	})
}

// mayLose reports whether a node may have been unable to store the outcome of a call.
func (h *History) mayLose(node int, s Span) bool {
	return h.hit(s, node, KillNode, FreezeNode) || h.hit(s, anyNode, OfPostgres...)
}

// lastSeen is when the caller and the upstream were both done with the call.
func (c *Call) lastSeen() time.Time {
	if len(c.Visits) > 0 && c.Visits[0].Ended.After(c.Ended) {
		return c.Visits[0].Ended
	}
	return c.Ended
}
