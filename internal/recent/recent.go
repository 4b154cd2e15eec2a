// Package recent is a bounded cache for hints: facts about a caller that are
// useful to have and harmless to lose.
package recent

import (
	"hash/maphash"
	"sync"
)

const shards = 16

var seed = maphash.MakeSeed()

// A Key stands for a caller within a scope. It is secretly seeded, so it keeps
// no text and callers cannot make two of them equal.
type Key uint64

// KeyOf hashes a caller's name within a scope, such as a limit.
func KeyOf(scope, name string) Key {
	return Key(maphash.Comparable(seed, [2]string{scope, name}))
}

// A Cache keeps two generations of entries. A write goes to the young one, and
// the old one is dropped when the young one is full or [Cache.Age] is called.
type Cache[V any] struct {
	generation int
	shards     [shards]shard[V]
}

type shard[V any] struct {
	mu         sync.Mutex
	young, old map[Key]V
}

// New returns a cache that holds at most about capacity entries.
func New[V any](capacity int) *Cache[V] {
	return &Cache[V]{generation: max(1, capacity/shards/2)}
}

// Get returns the value that was last written for k, if it is still known.
func (c *Cache[V]) Get(k Key) (V, bool) {
	s := &c.shards[k%shards]
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.getLocked(k)
}

// Put writes a value.
func (c *Cache[V]) Put(k Key, v V) { c.Update(k, func(V) V { return v }) }

// Update replaces a value, or the zero V, with what next makes of it, in one
// step. next runs under a lock, so it must be plain arithmetic.
func (c *Cache[V]) Update(k Key, next func(V) V) {
	s := &c.shards[k%shards]
	s.mu.Lock()
	defer s.mu.Unlock()
	v, _ := s.getLocked(k)
	if len(s.young) >= c.generation {
		s.young, s.old = nil, s.young
	}
	if s.young == nil {
		s.young = map[Key]V{}
	}
	s.young[k] = next(v)
}

// Age frees what has not been written since the call before this one.
func (c *Cache[V]) Age() {
	for i := range c.shards {
		s := &c.shards[i]
		s.mu.Lock()
		s.young, s.old = nil, s.young
		s.mu.Unlock()
	}
}

func (s *shard[V]) getLocked(k Key) (V, bool) {
	v, ok := s.young[k]
	if !ok {
		v, ok = s.old[k]
	}
	return v, ok
}
