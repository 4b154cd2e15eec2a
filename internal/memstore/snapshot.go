package memstore

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// A snapshot is a line that names its version, a gob stream of one
// savedHead and then a savedShard for each shard in use, and the SHA-256 of
// all that. Concurrency is not saved: its calls end with the process.
const (
	snapshotLine    = "weir counters %d\n"
	snapshotVersion = 1
)

// ErrNewer reports a snapshot that a later version of Weir wrote.
var ErrNewer = errors.New("a newer version of Weir wrote it")

var errUnsound = errors.New("it holds numbers that no limit has")

type savedHead struct {
	Secret       uint64
	Steady, Wall int64
}

type savedShard struct {
	Identity string
	Epoch    int64
	// Latest is the reading of the clock that the words are good from.
	Latest int64
	// Words is a hash and a word for each plain caller, packed under Rules[0].
	Words []uint64
	Rules []savedRule
	Rare  []savedRare
}

type savedRule struct {
	Size, Count, Per, Step, Top, Period int64
	Months                              int
	Align                               uint8
}

type savedRare struct {
	Hash                   uint64
	Rule                   int
	Units, Part, At, Level int64
}

// Changed reports whether any balance was written since the last Save.
func (s *Store) Changed() bool {
	for _, t := range s.allTables() {
		for i := range t.shards {
			sh := &t.shards[i]
			sh.mu.Lock()
			changed := sh.changed && sh.rule.Shape != meter.Concurrency
			sh.mu.Unlock()
			if changed {
				return true
			}
		}
	}
	return false
}

// Save writes a snapshot. It holds one shard's lock at a time, and only to copy it.
func (s *Store) Save(w io.Writer) error {
	s.whole.Lock()
	defer s.whole.Unlock()
	sum := sha256.New()
	body := io.MultiWriter(w, sum)
	if _, err := fmt.Fprintf(body, snapshotLine, snapshotVersion); err != nil {
		return err
	}
	enc := gob.NewEncoder(body)
	if err := enc.Encode(savedHead{s.secret, int64(s.clock.steady()), int64(s.clock.wall())}); err != nil {
		return err
	}
	var saved savedShard
	for identity, t := range s.allTables() {
		for i := range t.shards {
			saved = savedShard{Identity: identity, Words: saved.Words[:0], Rare: saved.Rare[:0]}
			if !t.shards[i].copyTo(&saved) {
				continue
			}
			if err := enc.Encode(saved); err != nil {
				return err
			}
		}
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

func (sh *shard) copyTo(saved *savedShard) bool {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.changed = false
	if sh.used == 0 || sh.rule.Shape == meter.Concurrency {
		return false
	}
	saved.Epoch, saved.Latest = int64(sh.epoch), int64(sh.latest)
	places := map[*meter.Rule]int{}
	place := func(r *meter.Rule) int {
		if _, ok := places[r]; !ok {
			places[r] = len(saved.Rules)
			saved.Rules = append(saved.Rules, savedRule{r.Size, r.Count, r.Per, r.Step, r.Top, r.Period, r.Months, uint8(r.Align)})
		}
		return places[r]
	}
	place(sh.rule)
	for _, sl := range sh.slots {
		if sl.hash != 0 && sl.word != inSide {
			saved.Words = append(saved.Words, sl.hash, sl.word)
		}
	}
	for hash, r := range sh.side {
		units, part := r.rule.Owed(r.state)
		saved.Rare = append(saved.Rare, savedRare{hash, place(r.rule), units, part, int64(r.state.At), r.state.Level})
	}
	return true
}

// Restore returns a store, configured with limits, that goes on from a
// snapshot. The time since it was saved refills balances as if Weir had been
// running. It also lists the identities that were saved and are not among limits.
func Restore(snapshot []byte, limits []*policy.Limit, o Options) (s *Store, dropped []string, err error) {
	dec, err := openSnapshot(snapshot)
	if err != nil {
		return nil, nil, err
	}
	var head savedHead
	if err := dec.Decode(&head); err != nil {
		return nil, nil, err
	}
	if !areInstants(head.Steady, head.Wall) {
		return nil, nil, errUnsound
	}
	s = New(o)
	s.secret = head.Secret
	s.clock.base = meter.Instant(head.Steady) + max(0, s.clock.base-meter.Instant(head.Wall))
	s.Configure(limits)
	for {
		var saved savedShard
		if err := dec.Decode(&saved); errors.Is(err, io.EOF) {
			return s, dropped, nil
		} else if err != nil {
			return nil, nil, err
		}
		if t := s.tables[saved.Identity]; t != nil {
			if !saved.sound(t.shards[0].rule.Shape) {
				return nil, nil, errUnsound
			}
			t.restore(&saved, &s.clock)
		} else if len(dropped) == 0 || dropped[len(dropped)-1] != saved.Identity {
			dropped = append(dropped, saved.Identity)
		}
	}
}

// openSnapshot checks a snapshot's version and sum.
func openSnapshot(snapshot []byte) (*gob.Decoder, error) {
	end := max(0, len(snapshot)-sha256.Size)
	body := bytes.NewReader(snapshot[:end])
	var version int
	if _, err := fmt.Fscanf(body, snapshotLine, &version); err != nil {
		return nil, errors.New("it does not begin as a snapshot of counters does")
	}
	if sum := sha256.Sum256(snapshot[:end]); !bytes.Equal(sum[:], snapshot[end:]) {
		return nil, errors.New("its checksum does not match")
	}
	if version > snapshotVersion {
		return nil, fmt.Errorf("%w (format %d; this one reads %d)", ErrNewer, version, snapshotVersion)
	}
	return gob.NewDecoder(body), nil
}

func areInstants(a, b int64) bool { return min(a, b) >= 0 && max(a, b) <= meter.LastInstant }

// sound reports whether the arithmetic can take a shard's numbers. The checksum finds damage, but not a faulty writer.
func (saved *savedShard) sound(shape meter.Shape) bool {
	for _, r := range saved.Rules {
		if r.rule(shape, nil).Check() != nil {
			return false
		}
	}
	for _, r := range saved.Rare {
		if r.Hash == 0 || r.Rule < 0 || r.Rule >= len(saved.Rules) ||
			!saved.Rules[r.Rule].rule(shape, nil).CanOwe(r.Units, r.Part, meter.Instant(r.At), r.Level) {
			return false
		}
	}
	return len(saved.Rules) > 0 && len(saved.Words)%2 == 0 && areInstants(saved.Epoch, saved.Latest)
}

func (r savedRule) rule(shape meter.Shape, zone *time.Location) *meter.Rule {
	if meter.Align(r.Align) == meter.Calendar {
		zone = cmp.Or(zone, time.UTC)
	}
	return &meter.Rule{
		Shape: shape, Size: r.Size, Count: r.Count, Per: r.Per, Step: r.Step, Top: r.Top,
		Period: r.Period, Months: r.Months, Align: meter.Align(r.Align), Zone: zone,
	}
}

// restore runs before the store is shared, so it takes no lock.
func (t *table) restore(saved *savedShard, c *clock) {
	own := t.shards[0].rule
	rules := make([]*meter.Rule, len(saved.Rules))
	for i, r := range saved.Rules {
		rules[i] = r.rule(own.Shape, own.Zone)
	}
	now, renumbered := max(c.now(own), meter.Instant(saved.Latest)), *rules[0] != *own
	store := func(hash uint64, r *meter.Rule, s meter.State) {
		e := entry{shard: t.shard(hash), hash: hash}
		e.shard.tickLocked(now)
		switch {
		case r != rules[0] && *r != *rules[0]:
		case !renumbered:
			r = own
		case !r.Idle(s):
			r, s = own, own.Adopt(r, s, now)
		}
		e.storeLocked(r, &s)
	}
	// Words come in the order of their hashes. Into a growing array they would all crowd at one end.
	coming := make([]int, len(t.shards))
	for i := 0; i < len(saved.Words); i += 2 {
		coming[t.index(saved.Words[i])]++
	}
	for i, n := range coming {
		t.shards[i].reserveLocked(n)
	}
	for i := 0; i < len(saved.Words); i += 2 {
		store(max(1, saved.Words[i]), rules[0], rules[0].Unpack(saved.Words[i+1], meter.Instant(saved.Epoch), now))
	}
	for _, r := range saved.Rare {
		rule := rules[r.Rule]
		store(r.Hash, rule, rule.Advance(rule.Owing(r.Units, r.Part, meter.Instant(r.At), r.Level), now))
	}
	for i := range t.shards {
		t.shards[i].trimLocked(now)
	}
}
