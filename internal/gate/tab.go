package gate

import (
	"sync"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/engine"
)

// A Tab keeps the account of admitted work while it runs: it times the work,
// and tops up its holds on time. It is safe for concurrent use. The zero Tab is
// closed, and does nothing.
type Tab struct {
	engine *engine.Engine

	mu sync.Mutex
	// ticket is nil once the tab is closed. Until then mu guards it too.
	ticket *engine.Ticket
	watch  stopwatch
	alarm  clock.Alarm
	// topUpAt is when the next is due, or zero if no charge follows the clock.
	topUpAt time.Duration
}

// OpenTab starts t, for an admitted ticket that is then used only through t.
func (g *Gate) OpenTab(t *Tab, ticket *engine.Ticket) {
	var now time.Duration
	if ticket.Timed() {
		now = clock.Now()
	}
	t.open(g, ticket, t, now)
}

// open starts the work at now. owner's Ring must call topUpLocked.
func (t *Tab) open(g *Gate, ticket *engine.Ticket, owner clock.Ringer, now time.Duration) {
	t.engine, t.ticket, t.watch.start, t.alarm = g.engine, ticket, now, g.alarms.For(owner)
	if ticket.Timed() {
		t.mu.Lock()
		t.topUpAt = now + engine.TopUpEvery
		t.alarm.Set(now, engine.TopUpEvery)
		t.mu.Unlock()
	}
}

// Ring is for the tab's alarm.
func (t *Tab) Ring() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.topUpLocked(clock.Now())
}

func (t *Tab) topUpLocked(now time.Duration) {
	if t.ticket == nil || t.topUpAt == 0 || t.watch.stopped {
		return
	}
	if now >= t.topUpAt {
		t.engine.TopUp(t.ticket, t.watch.worked(now))
		t.topUpAt = now + engine.TopUpEvery
	}
	t.alarm.Set(now, t.topUpAt-now)
}

// Report records what the work really cost in a unit. Time is in microseconds.
func (t *Tab) Report(unit string, amount int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ticket != nil {
		t.ticket.Report(unit, amount)
	}
}

// Settle ends the work, and closes the tab.
func (t *Tab) Settle() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ticket := t.closeLocked(); ticket != nil {
		var end engine.Ending
		if t.topUpAt != 0 {
			end.Worked = t.watch.worked(clock.Now())
		}
		t.engine.Settle(ticket, end)
	}
}

func (t *Tab) closeLocked() (ticket *engine.Ticket) {
	t.alarm.Stop()
	ticket, t.ticket = t.ticket, nil
	return ticket
}
