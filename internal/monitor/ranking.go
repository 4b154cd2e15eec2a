package monitor

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/meter"
)

const (
	sets, ways = 32, 8
	// longestKey is as much of a caller's key as is kept.
	longestKey = 256
)

var seed = maphash.MakeSeed()

// A Caller is one line of a ranking.
type Caller struct {
	// Key is the engine's, and may hold a secret. Cut reports that only its start was kept.
	Key string
	Cut bool
	// Rule is the numbers that it was last counted under.
	Rule *meter.Rule
	// Amount is never more than the truth. It may be less, unless Exact.
	Amount int64
	Exact  bool
}

// A Ranking finds the callers with the most of something. It takes no memory until it has one.
type Ranking struct{ present, previous atomic.Pointer[period] }

type period [sets]struct {
	mu     sync.Mutex
	hashes [ways]uint64
	// total is exact, whoever holds the places.
	total  int64
	places [ways]place
}

type place struct {
	weight, inherited int64
	key               []byte
	cut               bool
	rule              *meter.Rule
}

func (r *Ranking) turn() { r.previous.Store(r.present.Swap(nil)) }

func (r *Ranking) add(key string, rule *meter.Rule, weight int64) {
	p := r.present.Load()
	for ; p == nil; p = r.present.Load() {
		r.present.CompareAndSwap(nil, new(period))
	}
	hash := maphash.String(seed, key)
	s := &p[hash%sets]
	s.mu.Lock()
	defer s.mu.Unlock()
	s.total += weight
	if i := slices.Index(s.hashes[:], hash); i >= 0 {
		s.places[i].weight, s.places[i].rule = s.places[i].weight+weight, rule
		return
	}
	if weight < 0 {
		return
	}
	lightest := 0
	for i := range s.places {
		if s.places[i].weight < s.places[lightest].weight {
			lightest = i
		}
	}
	at := &s.places[lightest]
	s.hashes[lightest], at.inherited, at.weight, at.rule = hash, at.weight, at.weight+weight, rule
	at.key, at.cut = append(at.key[:0], key[:min(len(key), longestKey)]...), len(key) > longestKey
}

// Used reports whether anyone is ranked.
func (r *Ranking) Used() bool { return r.present.Load() != nil || r.previous.Load() != nil }

// Top returns the first n callers, and the total for all callers, which is exact.
func (r *Ranking) Top(n int) (callers []Caller, total int64) {
	found := map[uint64]Caller{}
	// A set that has passed a place on may have lost any caller's count.
	var crowded [sets]bool
	for _, p := range []*period{r.previous.Load(), r.present.Load()} {
		for i := 0; p != nil && i < sets; i++ {
			s := &p[i]
			s.mu.Lock()
			total += s.total
			for way, at := range s.places {
				if crowded[i] = crowded[i] || at.inherited > 0; at.weight > at.inherited {
					hash := s.hashes[way]
					found[hash] = Caller{Key: string(at.key), Cut: at.cut, Rule: at.rule, Amount: found[hash].Amount + at.weight - at.inherited}
				}
			}
			s.mu.Unlock()
		}
	}
	for hash, c := range found {
		c.Exact = !crowded[hash%sets]
		found[hash] = c
	}
	callers = slices.SortedFunc(maps.Values(found), func(a, b Caller) int {
		return cmp.Or(cmp.Compare(b.Amount, a.Amount), cmp.Compare(a.Key, b.Key))
	})
	return callers[:min(n, len(callers))], max(0, total)
}
