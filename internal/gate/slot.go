package gate

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/queue"
	"github.com/weir/weir/internal/reply"
)

// A slot is a call's place at its upstream, and its time limit there. The zero
// slot is neither. While the call is served, its gauge's lock guards it.
type slot struct {
	deadline *deadline
	// queue is nil if the call has no place.
	queue *queue.Queue
	taken queue.Slot
	// fresh says that the call is served the moment that it has its place.
	fresh bool
	// caller ends when the caller hangs up, and abandoned says that it did so before the reply.
	caller            context.Context
	headed, abandoned bool

	// Once the call has waited too long for its caller, not counting the first excused,
	// its place is lost to someone else. If that was during the upload, it is only lent.
	excused    time.Duration
	lost, lent bool
}

// awaitSlot waits for the upstream to have room for a charged call.
func (c *call) awaitSlot(ctx context.Context) (refusal *reply.Refusal) {
	s := &c.slot
	if c.target.proxy == nil {
		s.deadline = deadlineOf(c.plan)
	}
	if c.policy.Capacity == nil {
		return nil
	}
	q := c.gate.slots.of(c.plan.Upstream)
	if q == nil { // a reload has just dropped it
		return nil
	}
	if refusal = c.readSmallBody(); refusal != nil {
		return refusal
	}
	if s.taken, refusal = q.Acquire(ctx, c.slotRequest()); refusal == nil {
		s.queue, s.caller, s.fresh = q, ctx, true
	}
	return refusal
}

// awaitSlotDetached is awaitSlot for a call that outlives its caller. Until it
// has a slot nothing has been sent, so it still leaves the queue when caller ends.
func (c *call) awaitSlotDetached(caller, detached context.Context) *reply.Refusal {
	if c.policy.Capacity == nil {
		return c.awaitSlot(detached)
	}
	waiting, leave := context.WithCancel(detached)
	defer leave()
	defer context.AfterFunc(caller, leave)()
	refusal := c.awaitSlot(waiting)
	c.slot.caller, c.slot.fresh = detached, false
	return refusal
}

func (c *call) slotRequest() queue.Request {
	values := c.caller.Values
	return queue.Request{
		Tenant:   cmp.Or(values[c.policy.Capacity.FairBy.Index], values[policy.AttrIP]),
		Tier:     values[policy.AttrTier],
		Priority: c.plan.Priority,
		Route:    narrowest(c.plan.Routes),
	}
}

// narrowest names the route that is likeliest to group calls of one length: the one with the longest pattern.
func narrowest(routes []*policy.Route) (name string) {
	longest := -1
	for _, r := range routes {
		if n := len(r.Match) + len(r.Query); n > longest {
			name, longest = r.Name, n
		}
	}
	return name
}

// held reports whether the call has to be watched.
func (s *slot) held() bool { return s.queue != nil || s.deadline != nil }

// minGrace keeps a short queue.wait from taking the slots of callers whose network is merely far away.
const minGrace = 100 * time.Millisecond

// mindSlotLocked sees to it that a caller who is slow to send or to read keeps no slot from others.
func (g *gauge) mindSlotLocked(now time.Duration) {
	c := g.call
	if c == nil || c.slot.queue == nil || c.slot.lost {
		return
	}
	s := &c.slot
	switch left := max(c.policy.Capacity.QueueWait/2, minGrace) + s.excused - g.watch.idle(now); {
	case left <= 0:
		s.taken.Release(now, queue.Outcome{})
		s.lost, s.lent = true, g.upload != nil && !g.upload.ended && !s.headed
	case g.watch.waits > 0:
		g.alarm.Set(now, left)
	}
}

// reclaimSlot takes back a slot that was lent, now that the upstream is at work.
func (c *call) reclaimSlot(watch *stopwatch, now time.Duration) {
	if s := &c.slot; s.lent {
		s.taken, s.lost, s.lent, s.excused = s.queue.Seize(c.slotRequest()), false, false, watch.idle(now)
	}
}

// head is told when the reply's head goes out, and whether a stream follows, which holds no slot.
func (s *slot) head(now, worked time.Duration, status int, stream bool) {
	if s.deadline.stop(); s.queue == nil {
		return
	}
	s.headed, s.abandoned = true, s.caller.Err() != nil
	if stream {
		s.taken.Release(now, queue.Outcome{Worked: worked, Status: status, Abandoned: s.abandoned})
		s.lost, s.lent = true, false
	}
}

// release is told when a call that was served ends. status is 0 if no reply began.
func (s *slot) release(now, worked time.Duration, status int, end *ending) {
	if s.deadline.end(); s.queue == nil || s.lost {
		return
	}
	out := queue.Outcome{Worked: worked, Status: status, TimedOut: end.timedOut, Abandoned: s.abandoned || !s.headed && s.caller.Err() != nil}
	if status < http.StatusBadRequest && (end.cut || end.abandoned || s.excused > 0) {
		out.Status = 0 // only part of the work was timed
	}
	s.taken.Release(now, out)
}

// giveBack frees the slot of a call that will not be served after all.
func (s *slot) giveBack() { s.taken.Release(clock.Now(), queue.Outcome{}) }
