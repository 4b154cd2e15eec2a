package mirror

import (
	"context"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/records"
)

// At most usesPerFlush keys have their last use written every flushInterval,
// whatever the traffic. A key that finds no room tries again on its next call.
const (
	flushInterval = 2 * time.Second
	usesPerFlush  = 4 * records.MaxBatch
)

func (m *Mirror) writeUses(ctx context.Context) {
	for ctx.Err() == nil {
		_ = clock.Sleep(ctx, flushInterval) // the last uses are written all the same
		if !m.failing.Load() {
			m.flushUses()
		}
	}
}

func (m *Mirror) flushUses() {
	ctx, cancel := context.WithTimeout(context.Background(), silence)
	defer cancel()
	for left := len(m.used); left > 0; left -= records.MaxBatch {
		ids := make([]string, min(left, records.MaxBatch))
		for i := range ids {
			ids[i] = <-m.used
		}
		if err := m.opened.Load().TouchKeys(ctx, ids, time.Now()); err != nil {
			m.log.Warn("records: cannot write when keys were last used", "error", err)
			return
		}
	}
}
