package client

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/recent"
)

const (
	maxGauges  = 32
	maxRoutes  = 128
	maxWaiting = 10_000
	// While no scout has answered, four times as many go after each scoutPatience, and after scoutWaves everyone.
	scoutPatience = 250 * time.Millisecond
	scoutWaves    = 4
	// strangerPatience is how long a route that has never answered waits for another route's limit.
	strangerPatience = 2 * time.Second
	// manyAlike is how many new routes in a row must report the same limits for those to count as the whole API's.
	manyAlike = 4
	// shutFor is how long a refusal that is too long to wait out keeps its route shut, before the server is asked again.
	shutFor = time.Minute
)

// A lane is the calls that share a host and a credential.
type lane struct {
	budget     *budget
	lastPolicy atomic.Pointer[policy]

	mu     sync.Mutex
	gauges map[recent.Key]*gauge
	routes map[uint64]route
	// latest is what a route that has never answered is assumed to spend, and alike how many such routes have lately done so.
	latest gaugeSet
	alike  int
	// blind counts calls in flight on such routes that were charged to nothing.
	blind int
	// New calls wait until pausedUntil, because of pausedBy.
	pausedUntil time.Time
	pausedBy    *Refusal
	// shut is the latest of the routes' closures.
	shut *closure
	// informed says that no scout is needed. scouts counts those that have left since scoutedAt, and is zero once one has answered.
	informed  bool
	scouts    int
	scoutedAt time.Time
	lines     map[lineKey]*line
	waiting   int
	// changed is closed at the next landing, if anyone is listening.
	changed chan struct{}
}

type gaugeSet [maxReadings]*gauge

type route struct {
	gauges gaugeSet
	shut   *closure
}

// A closure is a refusal too long to wait out, which is repeated here for a while. A nil one holds nothing.
type closure struct {
	by    *Refusal
	at    time.Time
	route uint64
	// wide says that a second route was refused so, and that it holds them all.
	wide bool
}

func (c *closure) holds(now time.Time) bool {
	return c != nil && now.Sub(c.at) < min(c.by.Wait, shutFor)
}

func (c *closure) delay(now time.Time) delay {
	return delay{c.by.Wait - now.Sub(c.at), c.by, c.by.Kind}
}

// Calls that wait for the same things stand in one line, so that none holds up a call that could go.
type lineKey struct {
	gauges       gaugeSet
	known, retry bool
}

type line struct {
	head   chan struct{} // holds a value while someone is at the front; its senders queue in order
	length int
}

// A ticket is one attempt's passage through a lane.
type ticket struct {
	route uint64
	// retry exempts the attempt from a pause: it has obeyed a hint of its own.
	retry   bool
	sent    time.Time
	blind   bool
	charges [maxReadings]charge
}

// A delay is why a call cannot leave yet.
type delay struct {
	wait time.Duration
	// cause is the refusal behind a pause. It is nil where a gauge or a scout is the reason.
	cause *Refusal
	kind  Kind // zero for a scout
}

// enter returns when the call may leave. If that cannot be by limit, it returns
// the delay at once, and the call must not be sent. onWait hears of a wait before it starts.
func (l *lane) enter(ctx context.Context, t *ticket, now, limit time.Time, onWait func(delay)) (*delay, error) {
	var (
		q    *line // the one that the call stands in, at the front
		key  lineKey
		told bool
	)
	defer func() { l.leave(key, q, true) }()
	for ; ; now = time.Now() {
		l.mu.Lock()
		r, known := l.routes[t.route]
		if !known {
			r.gauges = l.latest
		}
		belongs, ahead := lineKey{r.gauges, known, t.retry}, 0
		joining := q == nil || belongs != key
		if joining && l.waiting > 0 && l.lines[belongs] != nil {
			ahead = l.lines[belongs].length
		}
		d := l.tryLocked(t, &r, known, now, limit, ahead)
		switch {
		case d.wait == 0 && ahead == 0:
			l.mu.Unlock()
			return nil, nil
		case d.kind != 0 && now.Add(d.wait).After(limit), q == nil && l.waiting >= maxWaiting:
			l.mu.Unlock()
			return &delay{d.wait, d.cause, max(d.kind, CountLimited)}, nil
		case l.changed == nil:
			l.changed = make(chan struct{})
		}
		changed, next := l.changed, q
		if joining {
			next = l.joinLocked(belongs)
		}
		l.mu.Unlock()

		if d.kind != 0 && !told {
			told = true
			onWait(d)
		}
		if !joining {
			select {
			case <-time.After(d.wait):
			case <-changed:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			continue
		}
		l.leave(key, q, true)
		q = nil
		select {
		case next.head <- struct{}{}:
			q, key = next, belongs
			continue
		case <-time.After(max(limit.Sub(now), scoutPatience)):
		case <-ctx.Done():
		}
		l.leave(belongs, next, false)
		return &delay{d.wait, d.cause, max(d.kind, CountLimited)}, ctx.Err()
	}
}

func (l *lane) joinLocked(key lineKey) *line {
	q := l.lines[key]
	if q == nil {
		q = &line{head: make(chan struct{}, 1)}
		l.lines = put(l.lines, key, q, 2*maxWaiting)
	}
	q.length++
	l.waiting++
	return q
}

// leave takes a call out of a line, which may be nil.
func (l *lane) leave(key lineKey, q *line, atFront bool) {
	if q == nil {
		return
	}
	if atFront {
		<-q.head
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting--
	if q.length--; q.length == 0 {
		delete(l.lines, key)
	}
}

// tryLocked works out a call's delay. If there is none and nobody is ahead, it charges the call.
func (l *lane) tryLocked(t *ticket, r *route, known bool, now, limit time.Time, ahead int) (d delay) {
	switch {
	case r.shut.holds(now):
		return r.shut.delay(now)
	case !t.retry && l.shut.holds(now) && l.shut.wide:
		return l.shut.delay(now)
	case !t.retry && now.Before(l.pausedUntil):
		return delay{l.pausedUntil.Sub(now), l.pausedBy, l.pausedBy.Kind}
	}
	gauges := &r.gauges
	for _, g := range gauges {
		if g == nil {
			break
		}
		if g.advance(now) {
			l.informed = false
		}
		if wait := g.wait(now, ahead); wait > d.wait {
			if d = (delay{wait: wait, kind: CountLimited}); g.shape == timeBudget {
				d.kind = TimeLimited
			}
		}
	}
	// A gauge is a forecast. Where it is too long or may not apply, the first in line asks the server.
	scout := !l.informed
	if d.wait > 0 && (!known && l.alike < manyAlike && d.wait > strangerPatience || ahead == 0 && now.Add(d.wait).After(limit)) {
		d, scout = delay{}, true
	}
	if d.wait > 0 || ahead > 0 {
		return d
	}
	if wait := l.scoutLocked(scout, now, limit); wait > 0 {
		return delay{wait: wait}
	}
	t.sent, t.blind, t.charges = now, !known && gauges[0] == nil, [maxReadings]charge{}
	if t.blind {
		l.blind++
	}
	for i, g := range gauges {
		if g == nil {
			break
		}
		t.charges[i] = g.take()
	}
	return delay{}
}

// scoutLocked returns how long a call must wait for scouts. If it need not, it may become one.
func (l *lane) scoutLocked(needed bool, now, limit time.Time) time.Duration {
	if l.scouts > 0 {
		if wave := now.Sub(l.scoutedAt) / scoutPatience; wave < scoutWaves {
			if next := l.scoutedAt.Add((wave + 1) * scoutPatience); l.scouts >= 1<<(2*max(wave, 0)) && next.Add(scoutPatience).Before(limit) {
				return next.Sub(now)
			}
			l.scouts++
			return 0
		}
		l.scouts = 0
	}
	if needed {
		l.informed, l.scouts, l.scoutedAt = true, 1, now
	}
	return 0
}

// land ends an attempt. rep is nil if no answer came that speaks for the route's limits.
func (l *lane) land(t *ticket, rep *report, refusal *Refusal, pause time.Duration, shut bool, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.blind {
		l.blind--
	}
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
	if l.scouts > 0 && !t.sent.Before(l.scoutedAt) {
		l.scouts = 0
	}
	for _, c := range &t.charges {
		if c.gauge == nil {
			break
		}
		if c.release(); rep == nil {
			c.keep()
		}
	}
	if rep != nil {
		f := flight{sent: t.sent, landed: now, blind: l.blind}
		if refusal != nil {
			f.refused, f.wait = refusal.NeverRan, refusal.Wait
		}
		l.observeLocked(t, rep, &f)
	}
	switch until := now.Add(pause); {
	case shut:
		r := l.routes[t.route]
		r.shut = &closure{refusal, now, t.route, l.shut.holds(now) && (l.shut.wide || l.shut.route != t.route)}
		l.shut = r.shut
		l.setRouteLocked(t.route, &r)
	case pause > 0 && (!now.Before(l.pausedUntil) || l.replacesLocked(refusal, until)):
		l.pausedUntil, l.pausedBy, l.informed = until, refusal, false
	}
}

// replacesLocked reports whether a pause replaces the one under way. A server's hint outranks a guess, and otherwise the earlier counts.
func (l *lane) replacesLocked(by *Refusal, until time.Time) bool {
	if hinted := by.Wait > 0; hinted != (l.pausedBy.Wait > 0) {
		return hinted
	}
	return until.Before(l.pausedUntil)
}

func (l *lane) observeLocked(t *ticket, rep *report, f *flight) {
	var gauges gaugeSet
	for i := range rep.n {
		m := &rep.readings[i]
		g := l.gauges[m.id]
		if g == nil || g.shape != m.shape {
			g = newGauge(m, f.landed)
			l.gauges = put(l.gauges, m.id, g, maxGauges)
		}
		var own charge
		for j := range t.charges {
			if t.charges[j].gauge == g {
				own, t.charges[j] = t.charges[j], charge{}
			}
		}
		g.observe(m, own, f)
		gauges[i] = g
	}
	for _, c := range &t.charges {
		if c.gauge != nil {
			c.refund()
		}
	}
	r, known := l.routes[t.route]
	l.expectLocked(&gauges, known)
	// While the lane knows of no limit, there is nothing to tell routes apart by.
	if l.gauges != nil && (!known || r.gauges != gauges) {
		r.gauges = gauges
		l.setRouteLocked(t.route, &r)
	}
}

// expectLocked learns, from the gauges that one route reported, what the next new route will spend.
func (l *lane) expectLocked(gauges *gaugeSet, known bool) {
	switch {
	case known && (gauges[0] == nil || l.alike >= manyAlike):
	case gauges[0] != nil && *gauges == l.latest:
		if !known {
			l.alike = min(l.alike+1, 2*manyAlike)
		}
	case l.alike >= manyAlike: // one exception does not undo the rule
		l.alike--
	case gauges[0] == nil:
		l.alike = 0
	default:
		l.latest, l.alike = *gauges, 0
	}
}

func (l *lane) setRouteLocked(id uint64, r *route) { l.routes = put(l.routes, id, *r, maxRoutes) }

// put adds to a map that may be nil. If the map is full, an arbitrary entry goes.
func put[K comparable, V any](m map[K]V, k K, v V, most int) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	if _, present := m[k]; !present && len(m) >= most {
		for old := range m {
			delete(m, old)
			break
		}
	}
	m[k] = v
	return m
}
