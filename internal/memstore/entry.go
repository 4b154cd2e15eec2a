package memstore

import (
	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
)

// An entry is one caller's slot, opened for a decision.
type entry struct {
	shard *shard
	hash  uint64
	slot  int
	found bool
	// adopted reports that the state was written under other numbers than the charge's.
	adopted bool
	now     meter.Instant
	// state is the standing before the charge, and next the standing after it.
	state, next meter.State
}

// readLocked reads the caller's state, advanced to now, and returns the rule that it is under: r for a newcomer.
func (e *entry) readLocked(r *meter.Rule, now meter.Instant) *meter.Rule {
	sh := e.shard
	e.now = sh.tickLocked(now)
	if e.slot, e.found = sh.findLocked(e.hash); !e.found {
		e.state = r.Advance(meter.State{}, e.now)
		return r
	}
	return sh.readLocked(e.slot, e.now, &e.state)
}

// loadLocked reads the caller's state, and brings it under r.
func (e *entry) loadLocked(r *meter.Rule, now meter.Instant) {
	if old := e.readLocked(r, now); old != r && *old != *r {
		e.state, e.adopted = r.Adopt(old, e.state, e.now), true
	}
}

// tryLocked gives a loaded charge its verdict, and spends nothing yet.
func (e *entry) tryLocked(c *counter.Charge) {
	e.next = e.state
	c.Rule.Take(&e.next, e.now, c.Amount, &c.Outcome)
	if !e.found && c.Verdict == meter.Fits && !e.shard.makeRoomLocked(e.now) {
		c.Outcome = meter.Outcome{Verdict: meter.Unknown}
	}
	if sh := e.shard; e.found && c.Verdict == meter.NotYet && c.Amount > sh.hold {
		put(&sh.denied, e.hash, c.Amount)
	}
}

// finishLocked spends a charge that fits, if the request as a whole is admitted.
func (e *entry) finishLocked(c *counter.Charge, admitted bool) {
	if c.Taken = admitted && c.Verdict == meter.Fits; c.Taken {
		if e.storeLocked(c.Rule, &e.next); c.Running {
			e.shard.runLocked(e.hash, 1)
		}
		return
	}
	if c.Verdict == meter.Fits {
		c.Rule.Describe(e.state, e.now, &c.Outcome)
	}
	if e.adopted || e.found && c.Rule.Step != 0 {
		// Keeping a growing bucket up to date spares the next call from replaying the same seconds.
		e.storeLocked(c.Rule, &e.state)
	}
}

// adjustLocked applies a correction, and returns the rule that the caller is under.
// A charge's rule is as old as its call, so a caller stays under the numbers that it has now.
func (e *entry) adjustLocked(c *counter.Charge, correction int64, now meter.Instant) *meter.Rule {
	r := e.readLocked(c.Rule, now)
	if r.Shape == meter.Window && r.Idle(e.state) {
		r = c.Rule // the window that Adjust may reopen is the call's own
	}
	e.state = r.Adjust(e.state, e.now, correction, c.Window)
	e.storeLocked(r, &e.state)
	return r
}

func (e *entry) storeLocked(r *meter.Rule, s *meter.State) {
	sh := e.shard
	if !e.found || e.slot >= len(sh.slots) || sh.slots[e.slot].hash != e.hash {
		e.slot, e.found = sh.findLocked(e.hash) // making room moves slots
	}
	switch idle := r.Idle(*s); {
	case idle && e.found:
		sh.removeLocked(e.slot)
	case !idle && e.found:
		sh.writeLocked(e.slot, r, s)
	case !idle:
		sh.writeLocked(sh.insertLocked(e.hash, e.slot), r, s)
	}
}
