package gate

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/queue"
)

// slots is the queue of each upstream. The map is replaced, never changed.
type slots struct {
	queues atomic.Pointer[map[origin]*queue.Queue]
}

// An origin names an upstream. The zero origin is the middleware's handler.
type origin struct{ scheme, host string }

func originOf(u *url.URL) origin {
	if u == nil {
		return origin{}
	}
	return origin{u.Scheme, u.Host}
}

func (s *slots) of(upstream *url.URL) *queue.Queue { return (*s.queues.Load())[originOf(upstream)] }

// configure runs at the start and on each reload. An upstream that stays keeps its queue.
func (s *slots) configure(p *policy.Policy) {
	var old map[origin]*queue.Queue
	if m := s.queues.Load(); m != nil {
		old = *m
	}
	queues := map[origin]*queue.Queue{}
	defer s.queues.Store(&queues)
	if p.Capacity == nil {
		for _, q := range old {
			q.Configure(&policy.Capacity{Concurrency: math.MaxInt32, QueueWait: time.Second}) // lets its waiters through
		}
		return
	}
	for _, r := range p.Routes {
		o := originOf(cmp.Or(r.Upstream, p.Upstream))
		if queues[o] != nil {
			continue
		}
		if queues[o] = old[o]; queues[o] == nil {
			queues[o] = queue.New(p.Capacity)
		} else {
			queues[o].Configure(p.Capacity)
		}
	}
}

// Capacity is the state of a node's queues at one moment.
type Capacity struct {
	// Saturation is the highest among the upstreams, or zero if the policy sets no capacity.
	Saturation float64 `json:"saturation"`
	Upstreams  []Load  `json:"upstreams"`
}

// A Load is the state of one upstream's queue.
type Load struct {
	// Upstream is empty for routes that have none, as in the middleware.
	Upstream string `json:"upstream"`
	queue.Stats
}

// Capacity reads every upstream's queue. They come in order of name.
func (g *Gate) Capacity() Capacity {
	c := Capacity{Upstreams: []Load{}}
	for o, q := range *g.slots.queues.Load() {
		load := Load{(&url.URL{Scheme: o.scheme, Host: o.host}).String(), q.Stats()}
		load.Saturation = math.Round(load.Saturation*1000) / 1000
		c.Upstreams = append(c.Upstreams, load)
		c.Saturation = max(c.Saturation, load.Saturation)
	}
	slices.SortFunc(c.Upstreams, func(a, b Load) int { return cmp.Compare(a.Upstream, b.Upstream) })
	return c
}
