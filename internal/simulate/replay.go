package simulate

import (
	"container/heap"
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/logfile"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// mostRunning bounds memory. Past it, a call is settled as soon as it is admitted.
const mostRunning = 100_000

// A replay is one policy on the log's clock, which counts microseconds.
type replay struct {
	policy  *policy.Policy
	engine  *engine.Engine
	monitor *monitor.Monitor
	now     atomic.Int64
	caller  identity.Caller

	running calls
	spare   []*call
	// census is by limit, and absent by attribute.
	census   []census
	absent   []int64
	timeline timeline
}

// A call is an admitted request that has not ended.
type call struct {
	ticket          engine.Ticket
	began, due, end int64
	ending          engine.Ending
}

func newReplay(p *policy.Policy, start int64, sizing bool) (*replay, error) {
	r := &replay{policy: p, monitor: monitor.New(true), absent: make([]int64, len(p.Attributes)), timeline: newTimeline(start)}
	r.now.Store(start)
	for _, l := range p.Limits {
		r.census = append(r.census, newCensus(l, sizing))
	}
	inMemory := *p
	inMemory.Counters = policy.Counters{}
	var err error
	r.engine, err = engine.New(&inMemory, engine.Options{
		Logger: slog.New(slog.DiscardHandler), Monitor: r.monitor, Now: func() time.Time { return time.UnixMicro(r.now.Load()) },
	})
	return r, err
}

// arrive decides one request, and reports whether it is admitted.
func (r *replay) arrive(at int64, req *http.Request, e *logfile.Entry) bool {
	r.runUntil(at)
	r.now.Store(at)
	if len(r.spare) == 0 {
		r.spare = append(r.spare, new(call))
	}
	c := r.spare[len(r.spare)-1]
	refusal := r.admit(&c.ticket, req, e)
	r.engine.Answered(refusal)
	r.timeline.add(at, refusal == nil)
	for i := range c.ticket.Charges {
		r.census[c.ticket.Charges[i].Limit.Index].add(&c.ticket.Charges[i], &c.ticket.Terms[i], at, e)
	}
	if refusal == nil && c.ticket.Unsettled() {
		r.begin(c, at, e)
	}
	return refusal == nil
}

func (r *replay) admit(t *engine.Ticket, req *http.Request, e *logfile.Entry) *reply.Refusal {
	if t.Reset(); req == nil {
		return reply.Invalid("")
	}
	plan, refusal := r.policy.Match(req)
	if refusal != nil {
		return refusal
	}
	if refusal := identity.Identify(r.policy, plan, req, &r.caller); refusal != nil {
		return refusal
	}
	values := r.caller.Values
	if e.Own && e.Peer != "" {
		values[policy.AttrIP] = e.Peer
	}
	for _, v := range e.Values {
		if v.Kind != logfile.Attribute {
			continue
		}
		if a := r.policy.Attribute(v.Name); a != nil {
			values[a.Index] = identity.Canonical(a, v.Text)
		}
	}
	if ip := values[policy.AttrIP]; ip == "" || ip == identity.UnknownPeer {
		r.absent[policy.AttrIP]++
	}
	for _, a := range plan.Attributes {
		if values[a.Index] == "" {
			r.absent[a.Index]++
		}
	}
	for i := range plan.Limits {
		if e.Replayed && !engine.CountsRequests(plan.Limits[i].Limit) {
			continue
		}
		if refusal := r.engine.Add(t, &plan.Limits[i], values); refusal != nil {
			return refusal
		}
	}
	return r.engine.Admit(context.Background(), t)
}

// begin starts the last spare call. Where the log does not give its time, it keeps its hold.
func (r *replay) begin(c *call, at int64, e *logfile.Entry) {
	lasted := e.Lasted
	if e.Coarse {
		// The log does not say that calls within one second overlapped, so they are taken one after another.
		lasted = lasted.Truncate(time.Second)
	}
	worked, timed := cost(e, policy.UnitTime)
	c.began, c.due, c.end = at, at, at+lasted.Microseconds()
	c.ending = engine.Ending{Worked: time.Duration(worked) * time.Microsecond, Cut: !timed, Failed: e.Status >= http.StatusBadRequest && !e.Unserved}
	for i := range c.ticket.Charges {
		if unit := c.ticket.Charges[i].Limit.Unit; unit != policy.UnitTime && !c.ticket.Terms[i].Fixed {
			if amount, known := cost(e, unit); known {
				c.ticket.Terms[i].Set(amount)
			}
		}
	}
	if lasted == 0 || len(r.running) >= mostRunning {
		r.engine.Settle(&c.ticket, c.ending)
		return
	}
	r.spare = r.spare[:len(r.spare)-1]
	c.advance()
	heap.Push(&r.running, c)
}

// advance moves a call on to its next top-up, or to its end.
func (c *call) advance() {
	if c.due += engine.TopUpEvery.Microseconds(); c.due >= c.began+c.ending.Worked.Microseconds() || !c.ticket.Timed() {
		c.due = c.end
	}
	c.due = min(c.due, c.end)
}

// runUntil tops up and settles the calls that are due by then.
func (r *replay) runUntil(at int64) {
	for len(r.running) > 0 && r.running[0].due <= at {
		c := r.running[0]
		if r.now.Store(c.due); c.due == c.end {
			r.engine.Settle(&c.ticket, c.ending)
			r.spare = append(r.spare, heap.Pop(&r.running).(*call))
			continue
		}
		r.engine.TopUp(&c.ticket, time.Duration(c.due-c.began)*time.Microsecond)
		c.advance()
		heap.Fix(&r.running, 0)
	}
}

// calls is a heap, by what is due first.
type calls []*call

func (h calls) Len() int           { return len(h) }
func (h calls) Less(i, j int) bool { return h[i].due < h[j].due }
func (h calls) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *calls) Push(c any)        { *h = append(*h, c.(*call)) }

func (h *calls) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
