package memstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// Options configures a Store.
type Options struct {
	// Now replaces the real clock, to replay a log on its own time.
	Now func() time.Time
}

// A Store is a [counter.Store] in memory. It starts no goroutine: its owner
// calls [Store.Sweep] now and then.
type Store struct {
	secret uint64
	clock  clock
	// bound finds a configured limit's table with no lock, by the limit's index.
	bound atomic.Pointer[[]binding]
	// ranks is the rank of the newest table's first shard.
	ranks atomic.Int64

	// whole is held to save, or to replace a table, so that no snapshot misses callers that are on the move.
	whole sync.Mutex

	mu     sync.Mutex
	tables map[string]*table // by the limit's identity
}

type binding struct {
	limit *policy.Limit
	table *table
}

// New returns an empty store.
func New(o Options) *Store {
	s := &Store{tables: map[string]*table{}}
	s.clock.begin(o.Now)
	var secret [8]byte
	_, _ = rand.Read(secret[:]) // never fails
	s.secret = binary.LittleEndian.Uint64(secret[:])
	s.bound.Store(new([]binding))
	return s
}

// Configure sets the limits in force. Balances carry over to a limit of the
// same identity, under its new numbers and its new cap; those of any other are
// dropped. Calls of it must not overlap.
func (s *Store) Configure(limits []*policy.Limit) {
	bound := make([]binding, len(limits))
	kept := map[string]*table{}
	for i, l := range limits {
		if l.Rule == nil {
			continue
		}
		t := s.configure(l)
		bound[i], kept[l.Identity] = binding{l, t}, t
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables = kept
	s.bound.Store(&bound)
}

// configure returns the limit's table, which is a new one if its cap calls for other shards.
func (s *Store) configure(l *policy.Limit) *table {
	t := s.lookup(l)
	if len(t.shards) == shardsFor(l) {
		t.configure(l, &s.clock, nil)
		return t
	}
	s.whole.Lock()
	defer s.whole.Unlock()
	next := s.newTable(l)
	t.configure(l, &s.clock, next)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables[l.Identity] = next
	return next
}

func (s *Store) newTable(l *policy.Limit) *table {
	return newTable(l, s.ranks.Add(mostShards), s.clock.epoch())
}

func (s *Store) lookup(l *policy.Limit) *table {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tables[l.Identity]
	if t == nil {
		t = s.newTable(l)
		s.tables[l.Identity] = t
	}
	return t
}

func (s *Store) allTables() map[string]*table {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.tables)
}

// locate returns a charge's shard, and its hash there.
func (s *Store) locate(c *counter.Charge) (*shard, uint64) {
	var t *table
	if bound := *s.bound.Load(); c.Limit.Index < len(bound) && bound[c.Limit.Index].limit == c.Limit {
		t = bound[c.Limit.Index].table
	} else {
		t = s.lookup(c.Limit)
	}
	hash := max(1, xxh3.HashStringSeed(c.Key, s.secret)) // 0 marks an empty slot
	return t.shard(hash), hash
}

// AdmitOne is Admit for a single charge.
func (s *Store) AdmitOne(c *counter.Charge) {
	sh, hash := s.locate(c)
	r := c.Rule
	now, lagging := s.clock.glance(r)
	sh.mu.Lock()
	if sh.decided++; sh.decided%tallyEvery == 0 && !lagging {
		s.clock.tally()
	}
	// The usual call is a known, plain caller that has room. It is the same arithmetic, with the state kept in registers.
	if i, found := sh.findLocked(hash); found && r == sh.rule && sh.slots[i].word != inSide {
		word := &sh.slots[i].word
		now = sh.tickLocked(now)
		state := r.Unpack(*word, sh.epoch, now)
		if lagging && !r.Unhurried(state, now) {
			now, lagging = sh.tickLocked(s.clock.steady()), false
			state = r.Unpack(*word, sh.epoch, now)
		}
		if state, next, ok := r.TakePacked(state, sh.epoch, c.Amount); ok {
			if *word, sh.changed = next, true; c.Running {
				sh.runLocked(hash, 1)
			}
			sh.mu.Unlock()
			c.Taken = true
			r.Describe(state, now, &c.Outcome)
			return
		}
	}
	if lagging {
		now = s.clock.steady()
	}
	e := entry{shard: sh.followLocked(hash), hash: hash}
	e.loadLocked(r, now)
	e.tryLocked(c)
	e.finishLocked(c, true)
	e.shard.mu.Unlock()
}

// Admit implements [counter.Store].
func (s *Store) Admit(_ context.Context, charges []counter.Charge) {
	if len(charges) == 1 {
		s.AdmitOne(&charges[0])
		return
	}
	const usual = 4
	entries := slices.Grow(make([]entry, 0, usual), len(charges))[:len(charges)]
	steady := s.clock.steady()
	for i := range charges {
		e := &entries[i]
		e.now = s.clock.from(steady, charges[i].Rule)
		e.shard, e.hash = s.locate(&charges[i])
	}
	shards := lockAll(entries, make([]*shard, 0, usual))
	admitted := true
	for i := range charges {
		entries[i].loadLocked(charges[i].Rule, entries[i].now)
		entries[i].tryLocked(&charges[i])
		admitted = admitted && !charges[i].Blocks()
	}
	for i := range charges {
		entries[i].finishLocked(&charges[i], admitted)
	}
	unlockAll(shards)
}

// lockAll locks the shards of the entries by rank, and returns them in room.
func lockAll(entries []entry, room []*shard) []*shard {
	for {
		shards, sorted := room, true
		for i := range entries {
			sorted = sorted && (i == 0 || shards[i-1].rank < entries[i].shard.rank)
			shards = append(shards, entries[i].shard)
		}
		if !sorted {
			slices.SortFunc(shards, func(a, b *shard) int { return cmp.Compare(a.rank, b.rank) })
			shards = slices.Compact(shards)
		}
		for _, sh := range shards {
			sh.mu.Lock()
		}
		moved := false
		for i := range entries {
			if e := &entries[i]; e.shard.next != nil {
				e.shard, moved = e.shard.next.shard(e.hash), true
			}
		}
		if !moved {
			return shards
		}
		unlockAll(shards)
	}
}

func unlockAll(shards []*shard) {
	for _, sh := range shards {
		sh.mu.Unlock()
	}
}

// open locks a charge's shard for e.
func (s *Store) open(e *entry, c *counter.Charge) {
	sh, hash := s.locate(c)
	e.shard, e.hash = sh.lock(hash), hash
}

// Settle implements [counter.Store].
func (s *Store) Settle(charges []counter.Charge) {
	for i := range charges {
		s.SettleOne(&charges[i], charges[i].Amount)
	}
}

// SettleOne is Settle for one charge, with its correction given apart.
func (s *Store) SettleOne(c *counter.Charge, correction int64) {
	var e entry
	var now meter.Instant
	if c.Rule.Shape != meter.Concurrency {
		now = s.clock.now(c.Rule)
	}
	s.open(&e, c)
	defer e.shard.mu.Unlock()
	if e.adjustLocked(c, correction, now); c.Running {
		e.shard.runLocked(e.hash, -1)
	}
}

// TopUp adds to the hold of a call that runs on. It puts the new balance in the charge, unless its window has ended.
func (s *Store) TopUp(c *counter.Charge, more int64) {
	var e entry
	now := s.clock.now(c.Rule)
	s.open(&e, c)
	defer e.shard.mu.Unlock()
	if r := e.adjustLocked(c, more, now); r.Shape != meter.Window || e.state.At == c.Window {
		r.Describe(e.state, e.now, &c.Outcome)
	}
}

// Look implements [counter.Store].
func (s *Store) Look(c *counter.Charge) {
	var e entry
	now := s.clock.now(c.Rule)
	s.open(&e, c)
	defer e.shard.mu.Unlock()
	e.loadLocked(c.Rule, now)
	c.Rule.Describe(e.state, e.now, &c.Outcome)
}

// Nodes implements [counter.Store].
func (s *Store) Nodes() int { return 1 }

// Close implements [counter.Store].
func (s *Store) Close() error { return nil }

// Sweep drops the callers that have refilled, and gives their memory back.
func (s *Store) Sweep() {
	for _, t := range s.allTables() {
		t.sweep(&s.clock)
	}
}

// Usage describes one limit's table.
type Usage struct {
	// Keys is how many callers it holds now.
	Keys int
	// Evicted counts callers that were dropped while they owed something, and
	// Overflowed counts requests of newcomers that found no room.
	Evicted, Overflowed uint64
}

// Usage reports on a limit's table.
func (s *Store) Usage(l *policy.Limit) (u Usage) {
	t := s.lookup(l)
	for i := range t.shards {
		sh := &t.shards[i]
		sh.mu.Lock()
		u.Keys += sh.used
		u.Evicted += sh.evicted
		u.Overflowed += sh.overflowed
		sh.mu.Unlock()
	}
	return u
}
