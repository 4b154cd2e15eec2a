package memstore

import "github.com/weir/weir/internal/counter"

// Look implements [counter.Store].
func (s *Store) Look(c *counter.Charge) {
	var e entry
	e.shard, e.hash = s.locate(c)
	now := s.clock.now(c.Rule)
	e.shard.mu.Lock()
	defer e.shard.mu.Unlock()
	e.loadLocked(c.Rule, now)
	c.Rule.Describe(e.state, e.now, &c.Outcome)
}
