package keys

import (
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/weir/weir/internal/records"
)

// A Table holds every secret that is not revoked, at about 150 bytes each. The
// zero Table is empty. Only Put makes it grow, so callers cannot.
type Table struct {
	shards [64]struct {
		mu      sync.RWMutex
		entries map[fingerprint]*Entry
		_       [32]byte // to the end of a cache line
	}
}

// A fingerprint is half of a hash. Matching one of a million by chance takes 2^108 tries.
type fingerprint [16]byte

// An Entry is what one secret stands for. A change to the key replaces it.
type Entry struct {
	names            string // ID, tenant and user, in one allocation
	grant            unique.Handle[grant]
	ends             int64
	noted            atomic.Uint32 // the minute in which its use was last noted
	idEnd, tenantEnd uint16
}

type grant struct{ tier, scopes string }

// Put adds, replaces or removes a secret.
func (t *Table) Put(s *records.Secret) {
	var e *Entry
	if !s.Revoked {
		e = &Entry{
			names: s.ID + s.Tenant + s.User, idEnd: uint16(len(s.ID)), tenantEnd: uint16(len(s.ID) + len(s.Tenant)),
			grant: unique.Make(grant{s.Tier, s.Scopes}), ends: s.Ends,
		}
	}
	shard := &t.shards[int(s.Hash[31])%len(t.shards)]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if e == nil {
		delete(shard.entries, fingerprint(s.Hash[:]))
		return
	}
	if shard.entries == nil {
		shard.entries = map[fingerprint]*Entry{}
	}
	shard.entries[fingerprint(s.Hash[:])] = e
}

// Find returns the entry for a secret's hash, or nil. It may have ended.
func (t *Table) Find(hash *records.Digest) *Entry {
	shard := &t.shards[int(hash[31])%len(t.shards)]
	shard.mu.RLock()
	e := shard.entries[fingerprint(hash[:])]
	shard.mu.RUnlock()
	return e
}

// ID names the key, whichever of its secrets this is.
func (e *Entry) ID() string { return e.names[:e.idEnd] }

// Tenant is the key's tenant.
func (e *Entry) Tenant() string { return e.names[e.idEnd:e.tenantEnd] }

// User is the key's user, or its ID if it has none.
func (e *Entry) User() string {
	if int(e.tenantEnd) == len(e.names) {
		return e.ID()
	}
	return e.names[e.tenantEnd:]
}

// Tier is the key's tier, or "".
func (e *Entry) Tier() string { return e.grant.Value().tier }

// Scopes are joined by spaces.
func (e *Entry) Scopes() string { return e.grant.Value().scopes }

// Ended reports whether the key has expired, or this secret's overlap is over.
func (e *Entry) Ended() bool { return e.ends != 0 && time.Now().UnixMilli() >= e.ends }

// NoteUse sends the key's ID to used, once a minute at most. It never waits: if
// used is full, a later call tries again. now counts from any fixed moment.
func (e *Entry) NoteUse(now time.Duration, used chan<- string) {
	minute := 1 + uint32(now/time.Minute)
	if e.noted.Load() == minute {
		return
	}
	select {
	case used <- e.ID():
		e.noted.Store(minute)
	default:
	}
}
