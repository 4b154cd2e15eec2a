package redisstore

import "github.com/weir/weir/internal/counter"

// Look reads a balance. It waits for the policy's timeout at most.
func (s *Store) Look(c *counter.Charge) {
	ops := []op{{key: s.layout.key(c), kind: look, rule: c.Rule}}
	s.lane(ops[0].tag).decide(ops)
	ops[0].report(c)
}
