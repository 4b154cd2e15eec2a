package engine

import (
	"context"
	"time"
)

const (
	saveEvery  = 2 * time.Second
	sweepEvery = 10 * time.Second
	// A hint lasts from one to two of these after its caller's last call.
	ageEvery = 5 * time.Minute
)

// tend saves counters and frees idle state, until ctx ends.
func (e *Engine) tend(ctx context.Context) {
	save, sweep, age := time.NewTicker(saveEvery), time.NewTicker(sweepEvery), time.NewTicker(ageEvery)
	defer save.Stop()
	defer sweep.Stop()
	defer age.Stop()
	var crowding map[string]uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-save.C:
			if e.saver != nil {
				e.saver.saveChanges(e.memory)
			}
		case <-sweep.C:
			e.memory.Sweep()
			crowding = e.reportCrowding(crowding)
		case <-age.C:
			e.means.Age()
			e.lines.Age()
		}
	}
}

// reportCrowding logs each limit that has been at its max_keys since the counts in before.
func (e *Engine) reportCrowding(before map[string]uint64) map[string]uint64 {
	after := map[string]uint64{}
	for _, l := range *e.limits.Load() {
		u := e.Usage(l)
		if n := u.Evicted + u.Overflowed; n > 0 {
			if after[l.Identity] = n; n != before[l.Identity] {
				e.log.Warn("limit has more callers than max_keys", "limit", l.Name, "max_keys", l.MaxKeys,
					"evicted", u.Evicted, "not_counted", u.Overflowed, "on_failure", l.OnFailure)
			}
		}
	}
	return after
}
