package queue

import (
	"math"
	"math/bits"
	"time"
)

const (
	// A full upstream is probed, at probeDepth of the limit, for one part in probeShare of each period.
	probeShare = 8
	probeDepth = 0.7
)

// A probe is the experiment that tells a full upstream from a slow one.
type probe struct {
	// before is the reading that it is compared with, and resume the limit that it interrupted.
	before reading
	resume int
	// shared reports that other nodes are likely to be probing too. If they are not, it proves no slowness.
	shared bool
	// back reports that it has gone back up, to make sure, and again asks for another soon.
	back, again bool
	// climbs counts the probes in a row during which both the crowd and the latency rose.
	climbs int
}

// probePeriod is the time between probes of a full upstream. It is a power of
// two, so that nodes that disagree about it still meet.
func probePeriod(pace time.Duration) time.Duration {
	return 1 << bits.Len64(uint64(max(4*time.Second, 16*pace)))
}

// settled reports whether latency is holding the limit about where it is.
func (a *controller) settled() bool {
	return a.sure && a.wall == 0 && a.latest.crowd >= 2 && (a.reason == Full || a.reason == Growing && a.step < 2*headroom)
}

// lower begins a probe, or takes one deeper.
func (a *controller) lower(got reading, shared bool) {
	depth := probeDepth
	if got.stretch > 2 {
		depth = 0.5
	}
	if a.sure && got.stretch > absurd {
		depth = 2 / got.stretch
	}
	p := &a.probe
	if a.reason != Probing {
		p.resume = a.limit
	}
	p.before, p.shared, p.again, p.back = got, shared, false, false
	a.move(math.Floor(min(got.crowd, float64(a.limit))*depth+0.25), Probing)
}

// conclude reads a probe, and reports whether that decided the next limit.
func (a *controller) conclude(got reading) bool {
	r, p, before := &a.round, &a.probe, a.probe.before
	crowd, latency := math.Log(got.crowd/before.crowd), math.Log(got.stretch/before.stretch)
	noise := math.Hypot(got.noise, before.noise)
	followed := math.Abs(crowd) > 0.15 && latency/crowd > 0.5
	relieved := followed && crowd < 0

	if p.back && followed && latency > 2*noise { // it rose again with the limit
		a.sure = a.sure || got.most && latency > 0.3+3*noise
		a.fit(got)
		p.again = true
		return true
	}
	if latency > 0.2+2*noise { // something changed meanwhile, or calls came in over the limit
		p.climbs++
		a.sure = a.sure || got.most && followed && p.climbs > 1
		return false
	}
	p.climbs = 0
	switch {
	case relieved && got.above(1+headroom): // and it is still full
		a.sure = a.sure || before.most && -latency > 2*noise
		a.fit(got)
		p.again = true
	case relieved && got.stretch < 0.9-got.noise: // the baselines were learnt on a full upstream
		a.sure = a.sure || before.most
		r.learn(1, 0, math.Inf(1))
		a.lower(reading{crowd: got.crowd, stretch: 1, noise: got.noise, most: before.most}, true)
	case !p.shared:
		a.limit = p.resume
		a.fit(before)
	case got.above(1 + headroom):
		a.unmoved(got, crowd < -0.15)
	default: // it found room, at about the latency that the baselines say
		a.sure = a.sure || relieved && before.most && -latency > 0.1+3*noise && r.held > r.enrolled/2
		past := min(4, 4*got.noise*got.noise/(precision*precision))
		r.learn(1, past, math.Inf(1))
		before.stretch = min(before.stretch*(past+1)/(past+got.stretch), before.crowd/got.useful())
		a.limit = int(math.Round(before.crowd))
		a.fit(before)
	}
	return true
}

// unmoved answers a probe that left latency high. It rules out two other causes before it accepts that as normal.
func (a *controller) unmoved(got reading, cut bool) {
	p := &a.probe
	switch {
	case a.sure && a.round.until == 0 && !p.back && got.crowd > max(2, float64(p.resume)/3):
		// Other nodes may have kept the upstream full. By a third, they will all have cut too.
		a.lower(got, true)
	case cut && !p.back:
		// The first reading may have been taken half before a fall in capacity.
		a.move(p.before.crowd, Probing)
		p.before, p.back = got, true
	default:
		a.round.learn(1, 0, math.Inf(1))
		if !a.sure {
			a.step = 1
		}
		a.move(max(got.crowd*(1+a.step), float64(a.limit), float64(p.resume)), Slower)
	}
}
