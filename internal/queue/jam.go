package queue

import "time"

// minStuck is how many stuck calls it takes to suspect a jam.
const minStuck = 4

// A jam is one tenant's quick calls waiting in the upstream's own line, while others' slow calls hold every worker.
type jam struct {
	// head is the oldest stuck call, or nil if no jam is suspected, and ahead counts the older calls that still run.
	head  *call
	ahead int
	// usual is how long head takes once it has a worker.
	usual time.Duration
	// still is since when nothing has ended. The last long stillness broke at freed, with workers calls ahead.
	still, freed time.Duration
	workers      int
	// passed is when the youngest of the calls that have ended began. Those that it overtook are in no line.
	passed time.Duration
}

// spot looks for a jam among the running calls.
func (j *jam) spot(now, wait time.Duration, calls *ring[call]) {
	if j.head != nil || now-j.passed <= wait/20 {
		return
	}
	found, stuck := jam{still: now, passed: j.passed}, 0
	for l := calls.next; l.of != nil && stuck < minStuck; l = l.next {
		k := l.of
		switch f, age := k.flow, now-k.started; {
		case f.best > 0 && k.started >= j.passed && age > max(absurd*f.best, wait/20):
			if stuck++; stuck == 1 {
				found.head, found.usual = k, f.best
			}
		case stuck > 0:
		case f.mean > 0 && age > absurd*f.mean: // it is late too, as when the whole upstream has paused
			return
		default:
			found.ahead++
		}
	}
	if stuck == minStuck && found.ahead > 0 {
		*j = found
	}
}

// ended is told of each call that ends. If that proves a jam, it returns how many workers the upstream has.
func (j *jam) ended(now time.Duration, k *call) (workers int) {
	switch head := j.head; {
	case head == nil:
	case k.flow != head.flow && k.started <= head.started:
		if now-j.still > 2*j.usual { // so head had no worker
			j.freed, j.workers = now, j.ahead
		}
		j.still, j.ahead = now, max(j.ahead-1, 0)
	default:
		// A stuck call got through as soon as an older one ended.
		if k.flow == head.flow && now-k.started > absurd*j.usual && k.started < j.freed && now-j.freed < absurd*j.usual {
			workers = j.workers
		}
		j.head = nil
	}
	j.passed = max(j.passed, k.started)
	return workers
}
