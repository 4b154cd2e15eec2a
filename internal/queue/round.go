package queue

import (
	"math"
	"time"
)

// A baseline is what auto knows of one route.
type baseline struct {
	// latency is the mean, in nanoseconds, on an upstream with room, over this many calls.
	latency, calls float64

	// Of the calls in round: the sum of latencies, and how many were served or failed.
	round          uint64
	sum            float64
	served, failed float64
}

// A sample is what auto notes about a call.
type sample struct {
	route *baseline
	// round is the one that it is enrolled in, or zero.
	round uint64
	// crowd is how many calls were running when it started, itself included.
	crowd int
}

// A tally compares the latencies of some calls with their baselines.
type tally struct {
	calls, crowd float64
	// slower counts the calls that took longer than their baseline, and crawled absurdly longer.
	slower, crawled float64
	// Sums of latency, of baseline, and of their products.
	l, b, ll, lb, bb float64
	// unsure sums each baseline over the number of calls behind it.
	unsure float64
}

func (t *tally) add(k *call, latency float64) {
	b := k.route.latency
	if b == 0 {
		return
	}
	t.calls++
	t.crowd += float64(k.crowd)
	t.l += latency
	t.b += b
	t.ll += latency * latency
	t.lb += latency * b
	t.bb += b * b
	t.unsure += b / k.route.calls
	if latency > b {
		t.slower++
	}
	if latency > absurd*b {
		t.crawled++
	}
}

// delay is the mean time that the calls took beyond their baselines.
func (t *tally) delay() time.Duration { return time.Duration((t.l - t.b) / t.calls) }

// stuck reports whether nearly every call is too slow for any reason but overload to be likely.
func (t *tally) stuck(wait time.Duration) bool {
	return t.slower > 0.9*t.calls && t.delay() > wait/4 && (t.crawled > t.calls*2/3 || t.read().above(absurd))
}

// A reading says that with crowd calls running, they took stretch times their baselines.
type reading struct {
	crowd, stretch float64
	// noise is the relative standard error of the latencies, and doubt that of stretch, which adds the baselines'.
	noise, doubt float64
	// most reports that most calls were slower. Queueing does that, and a few very slow calls do not.
	most bool
}

func (t *tally) read() reading {
	r := t.l / t.b
	variance := max(t.ll-2*r*t.lb+r*r*t.bb, 0) / (t.l * t.l)
	return reading{
		crowd:   t.crowd / t.calls,
		stretch: r,
		most:    t.slower > t.calls/2,
		noise:   math.Sqrt(variance),
		doubt:   math.Sqrt(variance * (1 + t.calls*t.unsure/t.b)),
	}
}

// useful is how many of the calls the upstream was really working on, by Little's law.
func (r reading) useful() float64 { return r.crowd / max(r.stretch, 1) }

// above reports whether the stretch is beyond x by more than chance.
func (r reading) above(x float64) bool { return math.Log(r.stretch/x) > 2*r.doubt }

const (
	minCalls = 16
	minRound = 100 * time.Millisecond
	// A round stops enrolling when its noise is down to precision, or it is
	// maxRound old and has seen each slot turn over maxTurns times.
	precision = 0.03
	maxRound  = 600 * time.Millisecond
	maxTurns  = 30
	// A round waits for stragglers this long, or for ten usual calls if that is longer.
	minPatience = 3 * time.Second
)

// A round is one measurement at one limit. It enrols the calls that start in
// a span of time and then waits for them to end: judging by whichever calls
// end first would flatter the upstream.
type round struct {
	id             uint64
	opened, closed time.Duration // closed is zero while it enrols
	// until, if it is not zero, is when it closes, however much it has seen.
	until time.Duration
	// elders counts the calls from before it that still run, and pending its own.
	elders, pending int
	enrolled        int
	// held counts the calls that had to wait, and peak the most that ran at once.
	held, peak int
	crowd      float64 // summed over enrolled calls
	failed     float64
	tally      tally
	routes     []*baseline
}

func (r *round) enrol(k *call) {
	k.round = r.id
	r.enrolled++
	r.pending++
	r.crowd += float64(k.crowd)
	if b := k.route; b.round != r.id {
		b.round, b.sum, b.served, b.failed = r.id, 0, 0, 0
		r.routes = append(r.routes, b)
	}
}

func (r *round) serve(k *call, latency float64) {
	r.tally.add(k, latency)
	k.route.sum += latency
	k.route.served++
}

// full reports whether the round has enrolled enough. A hasty round settles for a rough reading.
func (r *round) full(now time.Duration, running int, usual time.Duration, hasty bool) bool {
	if r.until > 0 {
		return now >= r.until
	}
	age := now - r.opened
	if age > max(minPatience, 10*usual) && r.enrolled >= min(minCalls, running+1) {
		return true
	}
	if r.enrolled < minCalls || age < minRound || r.elders > running/8 {
		return false
	}
	if r.tally.calls < minCalls {
		return r.enrolled-r.pending >= minCalls // nothing to compare them with
	}
	enough := precision
	if hasty {
		enough *= 4
	}
	got := r.tally.read()
	return got.noise < max(enough, math.Abs(math.Log(got.stretch))/12) || age > max(maxRound, maxTurns*usual)
}

// over reports whether a closed round has waited long enough for its calls.
func (r *round) over(now time.Duration, running int, usual time.Duration) bool {
	waited := now - r.closed
	return r.pending == 0 || waited > max(minPatience, 10*usual) ||
		r.pending <= min(running, r.enrolled)/8 && waited > max(r.closed-r.opened, 10*usual)
}

// failures returns the share of calls that failed, and how many calls that is a share of.
// A route that fails every time while others work is broken, not overloaded, and is left out.
func (r *round) failures() (share, of float64) {
	var failed float64
	for _, b := range r.routes {
		if b.served > 0 {
			failed += b.failed
			of += b.failed + b.served
		}
	}
	if of == 0 {
		failed, of = r.failed, r.failed
	}
	of += float64(r.pending) // failures are often the first to end
	return failed / max(of, 1), of
}

// learn merges the round's latencies, divided by stretch, into the baselines
// that have fewer than upTo calls behind them. The past counts for at most
// past times the round.
func (r *round) learn(stretch, past, upTo float64) {
	for _, b := range r.routes {
		if b.served > 0 && b.calls < upTo {
			kept := min(b.calls, past*b.served)
			b.calls = kept + b.served
			b.latency = (b.latency*kept + b.sum/stretch) / b.calls
			b.sum, b.served = 0, 0
		}
	}
}
