package queue

import (
	"math"
	"time"
)

// An alarm recognises a flood sooner than a round can, so that auto stops letting calls in over the limit.
type alarm struct {
	opened                  time.Duration
	arrived, started, ended float64
	tally                   tally
	// calm is the most calls a second that the upstream has lately served at its usual latency.
	calm float64
	// wary reports that a flood is suspected, whether or not it has been proved.
	wary bool
	// surged reports that the calls now waiting came in a surge, as a crowd that keeps its calls open does once.
	surged bool
}

// rings looks at the calls that have ended since it last did, if there are enough.
func (m *alarm) rings(now, wait time.Duration, waiting int) (reading, bool) {
	t, span := m.tally, (now - m.opened).Seconds()
	if t.calls < minCalls || now-m.opened < minRound/2 {
		return reading{}, false
	}
	got, arrived, ended := t.read(), m.arrived/span, m.ended/span
	// While nothing starts, only the longest calls are left to end.
	stuck := m.started > m.ended/2 && t.stuck(wait)
	*m = alarm{opened: now, calm: m.calm, wary: m.wary, surged: m.surged}
	// A delay that is small beside the queue's own wait is no reason to shed.
	slow := got.stretch > swollen && t.delay() > wait/100 || m.wary
	surge := arrived > 2*max(ended, m.calm)
	m.wary, m.surged = slow && surge, (surge || m.surged) && waiting > 0
	if got.stretch <= swollen && !m.wary {
		m.calm = max(m.calm*math.Exp(-span/60), ended)
	}
	return got, (m.wary || m.surged) && got.above(swollen) && t.delay() > wait/100 || stuck
}
