package mirror_test

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/mirror"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/sqlstore"
)

var quiet = slog.New(slog.DiscardHandler)

// A tap counts the calls that reach a real store, and can hold them up or send them to another.
type tap struct {
	records.Store
	reads, writes atomic.Int64
	frozen        atomic.Bool
	restored      atomic.Pointer[records.Store]
}

func (t *tap) Changes(ctx context.Context, from records.Position, s func(*records.Secret), o func(*records.Override)) (records.Position, error) {
	if t.reads.Add(1); t.frozen.Load() {
		<-ctx.Done()
	}
	if other := t.restored.Load(); other != nil {
		return (*other).Changes(ctx, from, s, o)
	}
	return t.Store.Changes(ctx, from, s, o)
}

func (t *tap) TouchKeys(ctx context.Context, ids []string, at time.Time) error {
	t.writes.Add(1)
	return t.Store.TouchKeys(ctx, ids, at)
}

type rig struct {
	*testing.T
	*mirror.Mirror
	policy *policy.Policy
	tap    tap
}

func withRig(t *testing.T, where string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, policy: &policy.Policy{Records: where, DataDir: t.TempDir() + "/data", Namespace: "weir", Keys: policy.Keys{Grace: 10 * time.Second}}}
		var err error
		r.Mirror, err = mirror.New(r.policy, func(p *policy.Policy, log *slog.Logger) (_ records.Store, err error) {
			r.tap.Store, err = sqlstore.Open(p, log)
			return &r.tap, err
		}, quiet)
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		test(r)
	})
}

func (r *rig) add(s records.Store, secrets ...string) {
	r.Helper()
	for _, secret := range secrets {
		if _, err := s.AddKeys(r.Context(), records.Event{}, []records.Key{{ID: "id-" + secret, Hash: keys.Hash(secret), Tenant: "acme"}}); err != nil {
			r.Fatal(err)
		}
	}
}

func (r *rig) open(p *policy.Policy) records.Store {
	r.Helper()
	s, err := sqlstore.Open(p, quiet)
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { s.Close() })
	return s
}

// want checks a secret, and returns how long that took.
func (r *rig) want(secret string, want error) time.Duration {
	r.Helper()
	start := time.Now()
	if e, err := r.Check(r.Context(), secret); !errors.Is(err, want) || err == nil && e.ID() != "id-"+secret {
		r.Errorf("%s: got %v, want %v", secret, err, want)
	}
	return time.Since(start)
}

func TestAKnownKeyCostsNoQueryAndNoAllocation(t *testing.T) {
	withRig(t, "sqlite", func(r *rig) {
		r.add(&r.tap, "a")
		r.want("a", nil)
		synctest.Wait()
		reads, ctx := r.tap.reads.Load(), r.Context()
		if n := testing.AllocsPerRun(1000, func() { _, _ = r.Check(ctx, "a") }); n != 0 || r.tap.reads.Load() != reads {
			r.Errorf("%v allocations, %d queries", n, r.tap.reads.Load()-reads)
		}
	})
}

func TestAFloodSharesItsQueriesAndLocksNobodyOut(t *testing.T) {
	withRig(t, "sqlite", func(r *rig) {
		var flood sync.WaitGroup
		end := time.Now().Add(time.Second)
		for range 200 {
			flood.Go(func() {
				for time.Now().Before(end) {
					r.want(keys.NewSecret("sk_"), mirror.ErrUnknown)
				}
			})
		}
		time.Sleep(505 * time.Millisecond)
		r.add(&r.tap, "new")
		if took := r.want("new", nil); took > 20*time.Millisecond {
			r.Errorf("a new key waited %v", took)
		}
		flood.Wait()
		if n := r.tap.reads.Load(); n > 105 {
			r.Errorf("a second of flood cost %d queries", n)
		}
	})
}

func TestAChangeArrivesWithinARound(t *testing.T) {
	withRig(t, "sqlite", func(r *rig) {
		r.add(&r.tap, "revoked", "expiring")
		r.want("revoked", nil)
		for id, change := range map[string]func(*records.Key) error{
			"id-revoked":  func(k *records.Key) error { k.Revoked = time.Now(); return nil },
			"id-expiring": func(k *records.Key) error { k.Expires = time.Now().Add(time.Second); return nil },
		} {
			if _, err := r.tap.UpdateKey(r.Context(), records.Event{}, id, change); err != nil {
				r.Fatal(err)
			}
		}
		time.Sleep(300 * time.Millisecond)
		r.want("revoked", mirror.ErrUnknown)
		r.want("expiring", nil)
		time.Sleep(700 * time.Millisecond)
		r.want("expiring", mirror.ErrEnded)
	})
}

func TestAFrozenDatabaseGivesGraceAndThenNoAnswer(t *testing.T) {
	withRig(t, "sqlite", func(r *rig) {
		r.add(&r.tap, "a")
		r.want("a", nil)
		r.tap.frozen.Store(true)
		if took := r.want("b", mirror.ErrUnavailable); took > time.Second {
			r.Errorf("an unknown key waited %v", took)
		}
		time.Sleep(8900 * time.Millisecond)
		r.want("a", nil)
		time.Sleep(200 * time.Millisecond)
		if took := r.want("a", mirror.ErrUnavailable); took > 0 {
			r.Errorf("the refusal took %v", took)
		}
		r.tap.frozen.Store(false)
		time.Sleep(6 * time.Second)
		r.want("a", nil)
		r.want("b", mirror.ErrUnknown)
	})
}

func TestARestoredDatabaseIsReadAfresh(t *testing.T) {
	withRig(t, "sqlite", func(r *rig) {
		r.add(&r.tap, "a", "lost")
		r.want("lost", nil)
		backup := r.open(&policy.Policy{DataDir: r.TempDir(), Namespace: "weir"})
		r.add(backup, "a")
		r.tap.restored.Store(&backup)
		time.Sleep(time.Second)
		r.want("lost", mirror.ErrUnknown)
		r.want("a", nil)
	})
}

func TestUsesAreWrittenInBatches(t *testing.T) {
	withRig(t, "sqlite", func(r *rig) {
		r.add(&r.tap, "a", "b", "idle")
		for range 300 {
			r.want("a", nil)
			r.want("b", nil)
			time.Sleep(100 * time.Millisecond)
		}
		for id, used := range map[string]bool{"id-a": true, "id-b": true, "id-idle": false} {
			if k, err := r.tap.Key(r.Context(), id); err != nil || k.LastUsed.IsZero() == used {
				r.Errorf("got %+v, %v", k, err)
			}
		}
		if n := r.tap.writes.Load(); n != 1 {
			r.Errorf("600 uses in half a minute cost %d writes", n)
		}
	})
}

func TestNoDatabaseIsOpenedUntilSomeoneMakesIt(t *testing.T) {
	withRig(t, "", func(r *rig) {
		time.Sleep(time.Minute)
		if _, err := os.Stat(r.policy.DataDir); !errors.Is(err, fs.ErrNotExist) || r.Opened() != nil {
			r.Fatalf("the data folder: %v", err)
		}
		r.add(r.open(r.policy), "a")
		time.Sleep(time.Second)
		if !r.Knows("a") {
			r.Error("the new database was not noticed")
		}
		moved := *r.policy
		moved.DataDir += "2"
		if r.Prepare(&moved) == nil {
			r.Error("a reload moved the open records")
		}
	})
}
