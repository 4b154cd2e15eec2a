package clock

import (
	"sync"
	"time"
)

// A Ringer is the owner of an Alarm.
type Ringer interface {
	// Ring runs in a goroutine of its own. It may come just after Stop.
	Ring()
}

// Alarms makes alarms that share timers, one after another. A timer is left
// running when its alarm stops, and usually suits the next as it is. The zero
// value is ready. It is not a global because timers cannot leave a synctest bubble.
type Alarms struct{ spare sync.Pool }

// For returns an alarm that is not set.
func (as *Alarms) For(owner Ringer) Alarm { return Alarm{from: as, owner: owner} }

// An Alarm rings its owner at the earliest moment that it has been set for
// since it last rang. It is not safe for concurrent use.
type Alarm struct {
	from  *Alarms
	owner Ringer
	bell  *bell
}

// A bell is a timer, and whoever is waiting for it.
type bell struct {
	mu    sync.Mutex
	owner Ringer
	// due is when the owner is to be rung, and armed when the timer fires, which is no later. Zero is never.
	due, armed time.Duration
	timer      *time.Timer
}

// Set asks for a ring no later than wait after now, a reading of [Now].
func (a *Alarm) Set(now, wait time.Duration) {
	if a.bell == nil {
		if a.bell, _ = a.from.spare.Get().(*bell); a.bell == nil {
			a.bell = new(bell)
		}
	}
	b := a.bell
	b.mu.Lock()
	if b.due == 0 || now+wait < b.due {
		b.owner, b.due = a.owner, now+wait
		b.armLocked(now)
	}
	b.mu.Unlock()
}

// Stop cancels the ring, if one is due.
func (a *Alarm) Stop() {
	if b := a.bell; b != nil {
		b.mu.Lock()
		b.owner, b.due = nil, 0
		b.mu.Unlock()
		a.bell = nil
		a.from.spare.Put(b)
	}
}

func (b *bell) armLocked(now time.Duration) {
	if b.armed != 0 && b.armed <= b.due {
		return
	}
	if b.armed = b.due; b.timer == nil {
		b.timer = time.AfterFunc(b.due-now, b.fire)
	} else {
		b.timer.Reset(b.due - now)
	}
}

func (b *bell) fire() {
	var owner Ringer
	b.mu.Lock()
	b.armed = 0
	if now := Now(); now < b.due {
		b.armLocked(now)
	} else {
		owner, b.owner, b.due = b.owner, nil, 0
	}
	b.mu.Unlock()
	if owner != nil {
		owner.Ring()
	}
}
