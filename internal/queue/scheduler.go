package queue

import "time"

const (
	// While others wait, critical calls get at most one slot in criticalShare,
	// and background calls at least one part in backgroundShare of the slot time.
	criticalShare   = 4
	backgroundShare = 20
	// Long calls leave one slot in reserveShare free.
	reserveShare = 8
	// maxArrears caps, in multiples of the queue's wait, the slot time that a waiting flow can be owed.
	maxArrears = 60
	// maxIdle caps the flows remembered with no call. One that is forgotten is
	// forgiven what it owed, which is never much more than its last calls.
	maxIdle = 4096
	// tick is how often running calls are charged and the controller looks up.
	tick = 10 * time.Millisecond
	// With more than perTick running they are charged less often, so that a tick costs no more on average.
	perTick = 256
	// firstEstimate stands in for the length of a call until one has ended.
	firstEstimate = 100 * time.Millisecond
)

// The classes, in the order that they are served.
const (
	critical = iota
	interactive
	background
	classes
)

type state uint8

const (
	waiting state = iota
	running
	shed
	ended
)

// A call is one request, from its arrival to the end of its slot.
type call struct {
	link             ring[call] // in its flow's line, or among the running
	flow             *flow
	state            state
	long             bool
	arrived, started time.Duration
	charged          time.Duration
	sample
	ticket
}

// An arrival says whose a new call is.
type arrival struct {
	class  int
	tenant uint64
	weight float64
	route  string
	// seize starts it whether or not a slot is free.
	seize bool
}

// A scheduler is the queue with no lock, clock or goroutine. Times are
// durations since any fixed instant.
type scheduler struct {
	wait time.Duration
	size int
	// limit is the number of slots. auto sets it, unless auto is nil.
	limit int
	auto  *controller

	classes          [classes]class
	calls            ring[call] // running, oldest first
	waiting, running int
	long             int
	// hungry reports that background calls have waited since one was last served.
	hungry bool
	// mean is how long calls have lately held a slot, or zero if none has ended.
	mean time.Duration

	idle  ring[flow] // longest idle first
	idles int

	now, ticked, toppedUp time.Duration
	gauge                 gauge
	// decided is told of each waiter that gets a slot or is shed.
	decided func(*call)
}

func (s *scheduler) init(decided func(*call)) {
	s.decided = decided
	s.calls.init()
	s.idle.init()
	for i := range s.classes {
		s.classes[i].init()
	}
}

// configure takes new settings. Calls beyond a lowered limit or size keep their place.
func (s *scheduler) configure(now time.Duration, slots, size int, wait time.Duration) {
	s.advance(now)
	s.wait, s.size = wait, size
	switch {
	case slots > 0:
		s.auto = nil
	case s.auto == nil:
		s.auto = newController(s.now, max(s.limit, firstLimit), s.running)
		for l := s.calls.next; l.of != nil; l = l.next {
			l.of.sample = sample{} // from an earlier controller
		}
		fallthrough
	default:
		s.auto.wait = wait
		slots = s.auto.limit
	}
	s.resize(slots)
}

func (s *scheduler) resize(slots int) {
	s.limit = slots
	s.unpark()
	s.dispatch()
}

// advance brings the accounts up to now. Every event begins with it.
func (s *scheduler) advance(now time.Duration) {
	if now <= s.now { // read before the lock was won
		return
	}
	s.gauge.busy += float64(s.running) * float64(now-s.now)
	s.now = now
	if now-s.ticked < tick {
		return
	}
	s.gauge.fold(now-s.ticked, s.limit, s.estimate(nil))
	s.ticked = now
	if now-s.toppedUp >= time.Duration(s.running/perTick)*tick {
		s.topUp()
	}
	if s.auto != nil {
		sure := s.auto.sure
		s.auto.look(now, &s.calls, s.running, s.waiting, s.estimate(nil))
		if s.auto.limit != s.limit || s.auto.sure != sure {
			s.resize(s.auto.limit)
		}
	}
}

// topUp charges the running calls that have outlived their estimates.
func (s *scheduler) topUp() {
	s.toppedUp = s.now
	for l := s.calls.next; l.of != nil; l = l.next {
		k := l.of
		if held := s.now - k.started; held > k.charged {
			s.charge(k, held)
			if held > s.wait {
				s.markLong(k)
			}
		}
	}
}

// arrive starts k if it can. Otherwise k waits, and decided hears of it, perhaps at once.
func (s *scheduler) arrive(now time.Duration, k *call, a *arrival) (started bool) {
	s.advance(now)
	c := &s.classes[a.class]
	f := s.activate(c, a.tenant, a.weight)
	k.link.of, k.flow, k.state, k.arrived = k, f, waiting, s.now
	k.long, k.charged, k.sample = false, 0, sample{}
	if s.auto != nil {
		s.auto.arrive(k, a.route)
	}
	if f.waiting == 0 {
		f.used = max(f.used, c.clock) // a quiet spell earns nothing
	}
	free := f.waiting == 0 && s.running < s.limit && !s.barred(f)
	if free {
		c.clock = f.used // and slots that nobody else wanted cost nothing
	}
	if free || a.seize {
		s.start(k)
		return true
	}
	c.join(k)
	s.waiting++
	s.hungry = s.hungry || a.class == background
	if s.auto != nil {
		s.auto.round.held++
	}
	if s.waiting > s.size && !s.widen() {
		s.drop(s.victim())
	}
	return false
}

// activate returns the tenant's flow, counted among the active.
func (s *scheduler) activate(c *class, tenant uint64, weight float64) *flow {
	f := *c.flows.place(tenant)
	switch {
	case f == nil:
		if s.idles < maxIdle {
			f = new(flow)
		} else {
			f = s.idle.first()
			f.link.unlink()
			s.idles--
			f.class.flows.remove(f)
		}
		*f = flow{key: tenant, class: c, used: c.clock}
		f.link.of, f.ahead.of, f.bulk.of = f, f, f
		f.line.init()
		c.flows.add(f)
	case f.active():
		c.weight -= f.weight
	default:
		f.link.unlink()
		s.idles--
	}
	f.weight = weight
	c.weight += weight
	return f
}

func (s *scheduler) retire(f *flow) {
	if f.active() {
		return
	}
	c := f.class
	if c.weight -= f.weight; c.waiting+c.running == 0 {
		c.weight = 0 // rounding must not pile up
	}
	f.order = order{}
	s.idle.push(&f.link)
	s.idles++
}

// estimate is how long a call of f, or of anyone if f is nil, is likely to hold its slot.
func (s *scheduler) estimate(f *flow) time.Duration {
	switch {
	case f != nil && f.mean > 0:
		return f.mean
	case s.mean > 0:
		return s.mean
	}
	return firstEstimate
}

// barred reports whether f must leave the free slots to tenants with shorter calls or none.
func (s *scheduler) barred(f *flow) bool {
	if s.auto != nil && !s.auto.sure { // slots are added as they are needed
		return false
	}
	return f.running > 0 && (f.long > 0 || f.mean > s.wait) && s.long >= s.limit-max(1, s.limit/reserveShare)
}

func (s *scheduler) markLong(k *call) {
	if !k.long {
		k.long = true
		k.flow.long++
		s.long++
	}
}

func (s *scheduler) unpark() {
	for i := range s.classes {
		s.classes[i].unpark()
	}
}

func (s *scheduler) start(k *call) {
	f := k.flow
	k.state, k.started = running, s.now
	s.calls.push(&k.link)
	s.running++
	f.running++
	f.class.running++
	s.gauge.admitted++
	if f.mean > s.wait {
		s.markLong(k)
		s.charge(k, f.mean)
	} else { // a guess must not hold up the tenant's next call for long
		s.charge(k, min(s.estimate(f), s.wait/2))
	}
	if s.auto != nil {
		s.auto.start(k, s.running)
	}
}

// charge makes total the slot time that k has been charged.
func (s *scheduler) charge(k *call, total time.Duration) {
	d, c := total-k.charged, k.flow.class
	k.charged = total
	c.charge(k.flow, d)

	crit, back := &s.classes[critical], &s.classes[background]
	if s.waiting == 0 {
		crit.credit, back.credit = 0, min(back.credit, 0)
		return
	}
	earned := d / criticalShare
	if c != crit { // another's refund puts it in no debt
		earned = max(earned, -max(crit.credit, 0))
	}
	if c == back || c == crit && s.waiting > crit.waiting {
		c.credit -= d
	}
	crit.credit = min(crit.credit+earned, s.estimate(nil))
	if back.credit += d / backgroundShare; !s.hungry {
		back.credit = min(back.credit, 0)
	} else if back.waiting == s.waiting {
		back.credit = max(back.credit, 0) // it is keeping nobody else waiting
	}
}

// owed reports whether background calls have earned a turn ahead of interactive ones.
func (s *scheduler) owed() bool { return s.classes[background].credit >= s.estimate(nil) }

// turn returns the flow that gets the next free slot, or nil.
func (s *scheduler) turn() *flow {
	crit := &s.classes[critical]
	turns := [...]int{interactive, background, critical}
	if s.owed() {
		turns = [...]int{background, interactive, critical}
	}
	// With too few slots to split, critical calls get their share of the time.
	if crit.running < s.limit/criticalShare || s.limit < criticalShare && crit.running == 0 && crit.credit >= 0 {
		turns = [...]int{critical, turns[0], turns[1]}
	}
	for _, class := range turns {
		if f := s.classes[class].next(s); f != nil {
			return f
		}
	}
	return nil
}

// dispatch gives free slots to waiters.
func (s *scheduler) dispatch() {
	for s.waiting > 0 && s.running < s.limit {
		f := s.turn()
		if f == nil {
			return
		}
		k := f.line.first()
		if crowded := f.class.order.serve(s.now, s.wait); f.order.serve(s.now, s.wait) || crowded {
			k = f.line.last()
		}
		s.grant(k)
	}
}

// grant starts a waiter.
func (s *scheduler) grant(k *call) {
	f, c := k.flow, k.flow.class
	// A flow that was kept waiting catches up, but only so far.
	arrears := maxArrears * s.wait
	if c.order.newestFirst {
		arrears = s.wait
	}
	f.used = max(f.used, c.clock-float64(arrears)/f.weight)
	c.leave(k)
	s.waiting--
	s.start(k)
	if f.waiting > 0 {
		c.unfile(f)
		c.file(f, false)
		c.weigh(f)
	}
	if c == &s.classes[background] {
		s.hungry = c.waiting > 0
	}
	s.decided(k)
}

// finish frees a running call's slot.
func (s *scheduler) finish(now time.Duration, k *call, out Outcome) {
	s.advance(now)
	f, c := k.flow, k.flow.class
	held := max(s.now-k.started, 1)
	s.charge(k, held)
	f.mean, s.mean = blend(f.mean, held, 4), blend(s.mean, held, 32)
	k.link.unlink()
	k.state = ended
	s.running--
	f.running--
	c.running--
	if k.long {
		f.long--
		s.long--
	}
	if out.Abandoned && k.started > k.arrived {
		f.order.lost(s.now, k.arrived)
		if !f.active() {
			c.order.lost(s.now, k.arrived)
		}
	}
	if s.auto != nil {
		s.auto.finish(k, out, s.running+1)
	}
	s.retire(f)
	if s.waiting > 0 {
		c.weigh(f)
		if k.long || f.parked {
			s.unpark()
		}
		s.dispatch()
	}
}

// blend moves a running mean one nth of the way to d.
func blend(mean, d, n time.Duration) time.Duration {
	if mean == 0 {
		return d
	}
	return mean + (d-mean)/n
}
