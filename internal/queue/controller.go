package queue

import (
	"math"
	"net/http"
	"time"
)

const (
	firstLimit = 16
	maxLimit   = 10_000
	// maxRoutes caps the baselines, which reloads could otherwise pile up.
	maxRoutes = 1 << 15

	// headroom is how far the limit stands above what the upstream works on.
	headroom = 0.15
	// A stretch beyond swollen has to be explained, and one beyond absurd needs no experiment.
	swollen = 1.4
	absurd  = 8
	// proven is how many calls make a baseline that only a probe may raise.
	proven = 1000
	// wallLife is how long a limit that brought failures is not tried again.
	wallLife = 3 * time.Second
)

// A Reason says why auto last moved the limit.
type Reason string

// The reasons.
const (
	Starting Reason = "starting" // nothing is known yet
	Coping   Reason = "coping"   // the limit is not in the way
	Growing  Reason = "growing"  // calls wait, and the upstream has room
	Full     Reason = "full"     // more calls at once would only take longer
	Probing  Reason = "probing"  // lowered for a moment, to see whether latency follows
	Slower   Reason = "slower"   // it did not: calls take longer whatever the load
	Failing  Reason = "failing"  // calls time out, or the upstream answers 503
)

// A controller finds the limit for auto. See the package's comment.
type controller struct {
	limit  int
	reason Reason
	// sure reports evidence of overload. Without it nothing is shed.
	sure bool
	wait time.Duration

	routes map[string]*baseline
	round  round
	alarm  alarm

	probe probe
	// step is the share by which the limit next grows.
	step float64
	// latest is the last round's reading, and looked the time of the last look.
	latest reading
	looked time.Duration
	// pace is the baseline of the calls that fill the slots: a mean weighted by time.
	pace time.Duration

	// good is the limit of the last round without failures, and wall that of the last with them.
	good, wall int
	wallAt     time.Duration
	// failed is the last round's share of failures, and flaky the share that has nothing to do with load.
	failed, flaky float64
}

func newController(now time.Duration, limit, running int) *controller {
	return &controller{
		limit: limit, reason: Starting, step: 1,
		routes: map[string]*baseline{},
		round:  round{id: 1, opened: now, elders: running},
		alarm:  alarm{opened: now},
	}
}

func (a *controller) arrive(k *call, route string) {
	a.alarm.arrived++
	if k.route = a.routes[route]; k.route == nil {
		if len(a.routes) >= maxRoutes {
			clear(a.routes)
		}
		k.route = new(baseline)
		a.routes[route] = k.route
	}
}

func (a *controller) start(k *call, running int) {
	r := &a.round
	a.alarm.started++
	k.crowd, r.peak = running, max(r.peak, running)
	// The very first calls met an empty upstream, and so make the best baseline.
	if r.closed == 0 && k.route != nil && (r.id > 1 || r.enrolled < minCalls) {
		r.enrol(k)
	}
}

func (a *controller) finish(k *call, out Outcome, running int) {
	// Where calls share processors, those that came later slowed this one too.
	k.crowd = max(k.crowd, (k.crowd+running)/2)
	r := &a.round
	failed := out.TimedOut || out.Status == http.StatusServiceUnavailable || out.Status == http.StatusGatewayTimeout
	// Other errors are often quick, and say nothing of how long the work takes.
	served := !failed && out.Status > 0 && out.Status < http.StatusBadRequest && k.route != nil
	latency := float64(max(out.Worked, 1))
	a.alarm.ended++
	if served {
		a.alarm.tally.add(k, latency)
	}
	if k.round != r.id {
		if k.started <= r.opened {
			r.elders--
		}
		return
	}
	r.pending--
	if failed {
		r.failed++
		k.route.failed++
	} else if served {
		r.serve(k, latency)
	}
}

// widen adds a slot, unless the upstream is known to be overloaded.
func (a *controller) widen(running int) bool {
	if a.sure || a.alarm.wary || max(a.limit, running) >= maxLimit {
		return false
	}
	a.limit, a.alarm.surged = max(a.limit, running)+1, false
	return true
}

// look ends the round if it is time, and moves the limit.
func (a *controller) look(now time.Duration, calls *ring[call], running, waiting int, usual time.Duration) {
	if got, ok := a.alarm.rings(now, a.wait, waiting); ok && !a.sure {
		a.sure, a.step, a.probe.again = true, headroom, true
		a.limit = min(a.limit, int(got.crowd)+1)
	}
	r := &a.round
	period, looked := probePeriod(a.pace), a.looked
	if a.looked = now; now/period != looked/period && a.settled() {
		a.lower(a.latest, true)
		a.open(now, running)
		r.until = now + period/probeShare
		return
	}
	if r.closed == 0 && (r.full(now, running, usual, !a.sure && a.reason != Probing) || r.id == 1 && r.enrolled == minCalls) {
		r.closed = now
	}
	// Going back to a limit that just worked costs little, so it waits for nothing.
	retreat := a.sure && a.good > 0 && a.limit > a.good
	share, of := r.failures()
	failing := r.failed >= 3 && share > a.flaky+0.05+3*math.Sqrt(a.flaky/max(of, 1))
	if !(failing && (retreat || of >= minCalls && now-r.opened >= max(minRound, 2*usual))) && (r.closed == 0 || !r.over(now, running, usual)) {
		return
	}
	if failing {
		a.backOff(now, share, retreat)
	} else {
		for l := calls.next; l.of != nil && r.pending > 0; l = l.next {
			if k := l.of; k.round == r.id && k.route.latency > 0 {
				k.crowd = max(k.crowd, (k.crowd+running)/2)
				r.serve(k, max(float64(now-k.started), k.route.latency))
			}
		}
		if a.reason == Failing && share-a.flaky < (a.failed-a.flaky)/4 && a.failed*of > 2*a.flaky*of+8 {
			a.sure = true // fewer calls cured it
		} else if a.reason == Failing {
			a.wall, a.step = 0, 1
		}
		if a.good = a.limit; !a.sure || share < a.flaky {
			a.flaky += (share - a.flaky) / 8
		}
		a.judge()
		if now-a.wallAt > wallLife {
			a.wall = 0
		} else if a.wall > a.good {
			a.limit = min(a.limit, (a.good+a.wall)/2)
			a.step = headroom
		}
	}
	a.open(now, running)
}

func (a *controller) open(now time.Duration, running int) {
	a.round = round{id: a.round.id + 1, opened: now, elders: running, peak: running, routes: a.round.routes[:0]}
}

func (a *controller) move(limit float64, why Reason) {
	a.limit, a.reason = int(min(max(math.Round(limit), 1), maxLimit)), why
}

// backOff answers a round in which too many calls failed.
func (a *controller) backOff(now time.Duration, share float64, retreat bool) {
	crowd := min(a.round.crowd/float64(a.round.enrolled), float64(a.limit))
	a.wall, a.wallAt, a.step = a.limit, now, headroom
	switch {
	case a.reason == Failing && share < 0.5 && share > a.failed/2:
		// Half as many calls fail as often.
		a.flaky, a.wall, a.step = share, 0, 1
		a.move(4*crowd, Growing)
	case retreat:
		a.move(float64(a.good), Full)
	default:
		a.sure = a.sure || share >= 0.5
		a.move(crowd/2, Failing)
	}
	a.good, a.failed = 0, share
}

// judge answers a round in which calls were served.
func (a *controller) judge() {
	r := &a.round
	got := reading{crowd: r.crowd / float64(max(r.enrolled, 1)), stretch: 1}
	if r.tally.calls > 0 {
		got, a.pace = r.tally.read(), time.Duration(r.tally.bb/r.tally.b)
	}
	defer r.learn(max(got.stretch, 1), 0, 1) // routes that are new
	if a.reason == Probing && r.tally.calls > 0 && a.conclude(got) {
		a.latest = reading{}
		return
	}
	a.sure = a.sure || r.tally.stuck(a.wait)
	a.latest = got
	bound := r.held > r.enrolled/8
	switch {
	case got.above(swollen) && got.crowd < 2:
		r.learn(1, 0, math.Inf(1)) // nothing to wait behind
		a.move(float64(a.limit), Slower)
	case got.above(swollen):
		a.lower(got, true) // every node sees that
	case !bound:
		a.sure, a.step = false, 1
		if got.stretch*math.Exp(3*got.doubt) < 1 {
			r.learn(1, 1, math.Inf(1))
		}
		if !got.above(1 + headroom) {
			r.learn(1, proven, proven)
		}
		a.move(max(2*float64(r.peak), 0.98*float64(a.limit), firstLimit), Coping)
	case a.sure && a.probe.again && got.crowd >= 2:
		a.lower(got, false)
	case !a.sure && !got.above(1+headroom), got.stretch < 1+headroom/3+got.noise*2/3:
		if !a.sure {
			r.learn(1, proven, 4*minCalls)
		}
		// After a wide step the stretch is plain to see, so steps widen only while there is none.
		a.move(max(float64(a.limit)*(1+a.step), float64(a.limit+1)), Growing)
		a.step = min(1.5*a.step, 1)
	case !a.sure:
		a.lower(got, true)
	default:
		r.learn(1, proven, minCalls) // a baseline from a handful of calls is worse than one a little high
		a.fit(got)
	}
}

// fit sets the limit a little above what the upstream works on. The noisier
// the reading, the less of the way it goes.
func (a *controller) fit(got reading) {
	want := max(got.useful()*(1+headroom), got.useful()+1)
	trust := 1.0
	if off := math.Log(want / float64(a.limit)); off != 0 {
		trust = off * off / (off*off + 2*got.noise*got.noise)
	}
	a.step = headroom
	a.move(float64(a.limit)+trust*(want-float64(a.limit)), Full)
}
