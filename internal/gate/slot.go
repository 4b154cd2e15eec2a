package gate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/queue"
	"github.com/weir/weir/internal/reply"
)

// smallBody is the largest request body that is read before its call joins the queue.
const smallBody = 64 << 10

// A slot is a call's place at its upstream, and its time limit there. The zero
// slot is neither. While the call is served, its gauge's lock guards it.
type slot struct {
	deadline *deadline
	*place
}

// A place is a call's hold on one of a queue's slots.
type place struct {
	queue   *queue.Queue
	request queue.Request
	taken   queue.Slot
	// caller ends when the caller hangs up, and abandoned says that it did so before the reply.
	caller    context.Context
	abandoned bool

	// Once the call has waited grace for its caller, not counting the first
	// excused, its slot goes to someone else. timer looks for that.
	grace, excused time.Duration
	timer          *time.Timer
	// lent says that the slot went during the upload, and is wanted back after it.
	lent, headed bool
}

// awaitSlot waits for the upstream to have room for a charged call.
func (c *call) awaitSlot(ctx context.Context) *reply.Refusal {
	if c.target.proxy == nil {
		c.slot.deadline = deadlineOf(c.plan)
	}
	capacity := c.policy.Capacity
	if capacity == nil {
		return nil
	}
	q := c.gate.slots.of(c.plan.Upstream)
	if q == nil { // a reload has just dropped it
		return nil
	}
	if refusal := c.readSmallBody(); refusal != nil {
		return refusal
	}
	values := c.caller.Values
	r := queue.Request{
		Tenant:   cmp.Or(values[capacity.FairBy.Index], values[policy.AttrIP]),
		Tier:     values[policy.AttrTier],
		Priority: c.plan.Priority,
		Route:    narrowest(c.plan.Routes),
	}
	taken, refusal := q.Acquire(ctx, r)
	if refusal == nil {
		c.slot.place = &place{queue: q, request: r, taken: taken, caller: ctx, grace: max(capacity.QueueWait/2, minGrace)}
	}
	return refusal
}

// awaitSlotDetached is awaitSlot for a call that outlives its caller. Until it
// has a slot nothing has been sent, so it still leaves the queue when caller ends.
func (c *call) awaitSlotDetached(caller, detached context.Context) *reply.Refusal {
	waiting, leave := context.WithCancel(detached)
	defer leave()
	defer context.AfterFunc(caller, leave)()
	refusal := c.awaitSlot(waiting)
	if p := c.slot.place; p != nil {
		p.caller = detached
	}
	return refusal
}

// minGrace keeps a short queue.wait from taking the slots of callers whose network is merely far away.
const minGrace = 100 * time.Millisecond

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

// readSmallBody takes in a small body now. No slot then waits for it, and
// net/http, which watches a connection only after the body, sees a waiter hang up.
func (c *call) readSmallBody() *reply.Refusal {
	r := c.request
	if r.ContentLength <= 0 || r.ContentLength > smallBody || r.Body == nil || r.Header["Expect"] != nil {
		return nil
	}
	// An earlier middleware may have swapped the body for a longer one.
	body, err := io.ReadAll(io.LimitReader(r.Body, smallBody+1))
	if err != nil {
		refusal := reply.Invalid("The request's body could not be read.")
		if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
			refusal.Status = http.StatusRequestEntityTooLarge
		} else if errors.Is(err, os.ErrDeadlineExceeded) {
			refusal.Status = http.StatusRequestTimeout
		}
		return refusal
	}
	c.edit().Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), r.Body), r.Body}
	return nil
}

// held reports whether the call has to be watched.
func (s *slot) held() bool { return s.place != nil || s.deadline != nil }

// mind sees to it that a caller who is slow to send or to read keeps no slot from others.
func (s *slot) mind(g *gauge) {
	p := s.place
	if p == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	p.timer = time.AfterFunc(p.grace/2, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.call == nil || g.watch.stopped {
			return
		}
		waited := time.Since(g.watch.start) - g.watch.worked()
		uploading := g.upload != nil && !g.upload.ended && !p.headed
		switch {
		case p.lent && !uploading:
			p.taken, p.lent, p.excused = p.queue.Seize(p.request), false, waited
		case waited-p.excused >= p.grace:
			p.taken.Release(queue.Outcome{})
			if p.lent = uploading; !p.lent {
				return
			}
		}
		p.timer.Reset(p.grace / 2)
	})
}

// headed is told when the reply's head goes out, and whether an event stream follows.
func (s *slot) headed(worked time.Duration, status int, stream bool) {
	s.deadline.stop()
	if p := s.place; p != nil {
		p.headed, p.abandoned = true, p.caller.Err() != nil
		if stream || status == http.StatusSwitchingProtocols {
			p.taken.Release(queue.Outcome{Worked: worked, Status: status, Abandoned: p.abandoned})
		}
	}
}

// release is told when any call ends. status is 0 if no reply began.
func (s *slot) release(worked time.Duration, status int, end ending) {
	s.deadline.end()
	p := s.place
	if p == nil {
		return
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	out := queue.Outcome{Worked: worked, Status: status, TimedOut: end.timedOut, Abandoned: p.abandoned || !p.headed && p.caller.Err() != nil}
	if status < http.StatusBadRequest && (end.cut || end.abandoned || p.excused > 0) {
		out.Status = 0 // only part of the work was timed
	}
	p.taken.Release(out)
}
