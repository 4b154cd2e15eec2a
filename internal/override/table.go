// Package override applies one caller's exceptions to a limit.
//
// An override is filed under a digest of the limit and the caller, so the store
// never learns a value that is a secret.
//
// A reset is a number, not a message. A caller that has been reset n times is
// counted under its name and n, which is a balance that nobody has spent from.
// Every node that reads n agrees on it, in memory or on a shared store; reading
// it twice, or again after a restart, changes nothing; and calls that were
// running settle against the balance that admitted them. The price is that the
// number must be kept for good.
package override

import (
	"cmp"
	"encoding/hex"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

// A Table holds the overrides of every limit. The zero Table is empty.
type Table struct {
	// used and limits spare a charge the digest where its limit never had an override.
	used    atomic.Bool
	limits  sync.Map // of Limit.Identity
	entries sync.Map // digest to *entry
}

type entry struct {
	numbers policy.Numbers
	term    records.Term
	block   *records.Term
	// generation goes before the caller's key. No key that was not reset begins so.
	generation string
	rules      atomic.Pointer[rules]
}

// rules are an entry's numbers laid over each rule of one limit, as one policy has it.
type rules struct {
	limit  *policy.Limit
	byBase map[*meter.Rule]*meter.Rule
}

// Put adds, replaces or removes an override.
func (t *Table) Put(o *records.Override) {
	if !IsID(o.ID) {
		return // no caller has such a digest
	}
	id, _ := hex.DecodeString(o.ID)
	if !o.Prune(time.Now()) && o.Resets == 0 {
		t.entries.Delete(digest(id))
		return
	}
	e := &entry{numbers: o.Numbers, term: o.Term, block: o.Block}
	if o.Resets > 0 {
		e.generation = "\x00#" + strconv.FormatInt(o.Resets, 10) + ":"
	}
	t.entries.Store(digest(id), e)
	t.limits.Store(o.LimitIdentity, true)
	t.used.Store(true)
}

// Apply is an [engine.Overrides]: it returns the caller's own rule and key, and whether the caller is blocked.
func (t *Table) Apply(l *policy.Limit, rule *meter.Rule, key string) (_ *meter.Rule, _ string, blocked bool) {
	if !t.used.Load() {
		return rule, key, false
	}
	if _, ok := t.limits.Load(l.Identity); !ok {
		return rule, key, false
	}
	found, ok := t.entries.Load(digestOf(l, key))
	if !ok {
		return rule, key, false
	}
	e, now := found.(*entry), time.Now()
	if e.numbers != (policy.Numbers{}) && !e.term.Over(now) {
		rule = cmp.Or(e.rulesFor(l).byBase[rule], rule)
	}
	return rule, e.generation + key, e.block != nil && !e.block.Over(now)
}

// rulesFor has no rule for a tier on which the numbers make no sense, as they may after a reload.
func (e *entry) rulesFor(l *policy.Limit) *rules {
	if r := e.rules.Load(); r != nil && r.limit == l {
		return r
	}
	r := &rules{l, map[*meter.Rule]*meter.Rule{}}
	r.byBase[l.Rule], _ = l.NewRule("", e.numbers)
	for tier, base := range l.Tiers {
		r.byBase[base], _ = l.NewRule(tier, e.numbers)
	}
	e.rules.Store(r)
	return r
}
