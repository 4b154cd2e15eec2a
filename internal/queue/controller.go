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
	// A full upstream is probed once in probeEvery rounds, at probeDepth of the limit.
	probeEvery = 8
	probeDepth = 0.7
	// settled is how many calls make a baseline that only a probe may raise.
	settled = 1000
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

	// before is the reading that a probe is compared with.
	before reading
	// resume is the limit from before the probe.
	resume int
	// back reports that the probe has gone back up, to make sure.
	back bool
	// step is the share by which the limit next grows.
	step float64
	// unprobed counts the rounds since a probe, and climbs the probes in a row
	// during which both the crowd and the latency rose.
	unprobed, climbs int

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
		a.sure, a.step, a.unprobed = true, headroom, probeEvery
		a.limit = min(a.limit, int(got.crowd)+1)
	}
	r := &a.round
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
	a.round = round{id: r.id + 1, opened: now, elders: running, peak: running, routes: r.routes[:0]}
}

func (a *controller) move(limit float64, why Reason) {
	a.limit, a.reason = int(min(max(math.Round(limit), 1), maxLimit)), why
}

// backOff answers a round in which too many calls failed.
func (a *controller) backOff(now time.Duration, share float64, retreat bool) {
	crowd := min(a.round.crowd/float64(a.round.enrolled), float64(a.limit))
	a.wall, a.wallAt, a.step, a.unprobed = a.limit, now, headroom, 0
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
		got = r.tally.read()
	}
	defer r.learn(max(got.stretch, 1), 0, 1) // routes that are new
	if a.reason == Probing && r.tally.calls > 0 && a.conclude(got) {
		return
	}
	a.sure = a.sure || r.tally.stuck(a.wait)
	if a.wall == 0 { // else failures are what set the limit
		a.unprobed++
	}
	bound := r.held > r.enrolled/8
	switch {
	case got.above(swollen) && got.crowd < 2:
		r.learn(1, 0, math.Inf(1)) // nothing to wait behind
		a.move(float64(a.limit), Slower)
	case got.above(swollen):
		a.probe(got)
	case !bound:
		a.sure, a.step = false, 1
		if got.stretch*math.Exp(3*got.doubt) < 1 {
			r.learn(1, 1, math.Inf(1))
		}
		r.learn(1, settled, settled)
		a.move(max(2*float64(r.peak), 0.98*float64(a.limit), firstLimit), Coping)
	case a.sure && a.unprobed >= probeEvery && a.reason != Growing && got.crowd >= 2:
		a.probe(got)
	case !a.sure && !got.above(1+headroom), got.stretch < 1+headroom/3+got.noise/2:
		if !a.sure {
			r.learn(1, settled, 4*minCalls)
		}
		// After a wide step the stretch is plain to see, so steps widen only while there is none.
		a.move(max(float64(a.limit)*(1+a.step), float64(a.limit+1)), Growing)
		a.step = min(1.5*a.step, 1)
	case !a.sure:
		a.probe(got)
	default:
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

// probe lowers the limit for one round.
func (a *controller) probe(got reading) {
	depth := probeDepth
	if got.stretch > 2 {
		depth = 0.5
	}
	if a.sure && got.stretch > absurd {
		depth = 2 / got.stretch
	}
	if a.reason != Probing {
		a.resume = a.limit
	}
	a.before, a.unprobed, a.back = got, 0, false
	a.move(math.Floor(min(got.crowd, float64(a.limit))*depth+0.25), Probing)
}

// conclude reads a probe, and reports whether it settled anything.
func (a *controller) conclude(got reading) bool {
	r, before := &a.round, a.before
	crowd, latency := math.Log(got.crowd/before.crowd), math.Log(got.stretch/before.stretch)
	noise := math.Hypot(got.noise, before.noise)
	cut := crowd < -0.15
	followed := math.Abs(crowd) > 0.15 && latency/crowd > 0.5
	if a.back && followed && latency > 2*noise {
		a.sure = a.sure || latency > 0.3+3*noise && r.tally.slower > 0.9*r.tally.calls
		a.fit(got)
		a.unprobed = probeEvery - 1
		return true
	}
	if latency > 0.2+2*noise {
		// Something changed meanwhile, or calls came in over the limit and made it worse.
		if a.climbs++; followed && a.climbs > 1 {
			a.sure = true
		}
		return false
	}
	a.climbs = 0
	switch {
	case got.above(1+headroom) && followed && cut:
		a.sure = a.sure || -latency > 2*noise
		a.fit(got)
		a.unprobed = probeEvery - 1
	case got.above(1 + headroom):
		if cut && !a.back {
			// The first reading may have been taken half before a fall in capacity.
			a.before, a.back = got, true
			a.move(before.crowd, Probing)
			break
		}
		r.learn(1, 0, math.Inf(1))
		if !a.sure {
			a.step = 1
		}
		a.move(max(got.crowd*(1+a.step), float64(a.limit), float64(a.resume)), Slower)
	case followed && cut && got.stretch < 0.9-got.noise/2:
		// The baselines were learnt on an upstream that was already full.
		r.learn(1, 0, math.Inf(1))
		a.sure = true
		a.probe(reading{crowd: got.crowd, stretch: 1, noise: got.noise})
	default:
		a.sure = a.sure || cut && -latency > 0.1+3*noise && r.held > r.enrolled/2
		past := min(4, math.Pow(got.noise/(precision/2), 2))
		r.learn(1, past, math.Inf(1))
		before.stretch /= (past + got.stretch) / (past + 1)
		a.limit = int(math.Round(before.crowd))
		before.stretch = min(before.stretch, before.crowd/got.useful())
		a.fit(before)
	}
	return true
}
