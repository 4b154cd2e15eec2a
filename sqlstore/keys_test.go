package sqlstore

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

func TestKeysOverridesAndHistory(t *testing.T) {
	onBothDatabases(t, map[string]func(*testing.T, database){
		"a key reads back as it was written":          keyReadsBack,
		"pages hold each key once":                    pagesHoldEachKeyOnce,
		"rotation only ever shortens a secret's life": rotationShortens,
		"a change that fails leaves no trace":         failedChangeLeavesNoTrace,
		"a follower misses no concurrent change":      followerMissesNothing,
		"another history is noticed":                  anotherHistoryIsNoticed,
		"only overrides in force are listed":          overridesInForceAreListed,
		"old events are dropped":                      oldEventsAreDropped,
	})
}

// follow applies the changes after from to secrets.
func follow(t *testing.T, s *store, from records.Position, secrets map[records.Digest]records.Secret) records.Position {
	t.Helper()
	to, err := s.Changes(t.Context(), from, func(k *records.Secret) { secrets[k.Hash] = *k }, func(*records.Override) {})
	if err != nil {
		t.Fatal(err)
	}
	return to
}

func keyReadsBack(t *testing.T, db database) {
	s := mustOpen(t, db(t))
	want := sampleKey("a")
	want.Name, want.User, want.Tier, want.Last4 = `'; DROP TABLE api_keys; --`, "Zoë", "pro", "0012"
	want.Scopes, want.Expires = []string{"read", "write"}, time.UnixMilli(4e12).UTC()
	addKeys(t, s, want)
	want.LastUsed = time.UnixMilli(2e12).UTC()
	for _, at := range []time.Time{want.LastUsed, want.Created} {
		if err := s.TouchKeys(t.Context(), []string{"a", "gone"}, at); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := s.Key(t.Context(), "a"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	twin := want
	twin.ID = "b"
	if n, err := s.AddKeys(t.Context(), records.Event{}, []records.Key{twin, sampleKey("c"), sampleKey("c")}); n != 1 || err != nil {
		t.Errorf("of one new hash and two repeats, added %d: %v", n, err)
	}
}

func pagesHoldEachKeyOnce(t *testing.T, db database) {
	s := mustOpen(t, db(t))
	var keys []records.Key
	for i := range 60 {
		keys = append(keys, sampleKey(fmt.Sprintf("k%02d", i)))
		keys[i].Tenant = []string{"even", "odd"}[i%2]
	}
	addKeys(t, s, keys...)
	for tenant, step := range map[string]int{"": 1, "even": 2} {
		page, next := records.Page{Size: 7}, 0
		for {
			found, err := s.ListKeys(t.Context(), tenant, page)
			if err != nil || len(found) == 0 {
				break
			}
			for _, k := range found {
				if k.ID != keys[next].ID {
					t.Fatalf("got %s, want %s", k.ID, keys[next].ID)
				}
				page.After, next = k.ID, next+step
			}
		}
		if next != 60 {
			t.Errorf("tenant %q: stopped at %d", tenant, next)
		}
	}
}

func rotationShortens(t *testing.T, db database) {
	s := mustOpen(t, db(t))
	hash := func(secret string) records.Digest { return sha256.Sum256([]byte(secret)) }
	addKeys(t, s, sampleKey("a"))
	secrets := map[records.Digest]records.Secret{}
	var at records.Position
	for _, step := range []struct {
		secret  string
		overlap int64
		ends    map[string]int64
	}{
		{"b", 5e12, map[string]int64{"a": 5e12, "b": 0}},
		{"c", 9e12, map[string]int64{"a": 5e12, "b": 9e12, "c": 0}},
		{"c", 6e12, map[string]int64{"a": 5e12, "b": 6e12, "c": 0}},
	} {
		_, err := s.UpdateKey(t.Context(), records.Event{}, "a", func(k *records.Key) error {
			k.Hash, k.OverlapEnds, k.Tier = hash(step.secret), time.UnixMilli(step.overlap), step.secret
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		at = follow(t, s, at, secrets)
		for secret, ends := range step.ends {
			if got := secrets[hash(secret)]; got.Ends != ends || got.ID != "a" || got.Tier != step.secret {
				t.Errorf("after %+v, secret %s is %+v", step, secret, got)
			}
		}
	}
	if keys, err := s.ListKeys(t.Context(), "", records.Page{Size: 9}); len(keys) != 1 || keys[0].Hash != hash("c") {
		t.Errorf("got %+v, %v", keys, err)
	}
}

func failedChangeLeavesNoTrace(t *testing.T, db database) {
	s := mustOpen(t, db(t))
	addKeys(t, s, sampleKey("a"))
	refused := errors.New("refused")
	for id, want := range map[string]error{"a": refused, "b": records.ErrNotFound} {
		if _, err := s.UpdateKey(t.Context(), records.Event{}, id, func(*records.Key) error { return refused }); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	if events, err := s.Audit(t.Context(), "", math.MaxInt64, 10); len(events) != 1 || events[0].Subject != "a" || time.Since(events[0].At).Abs() > time.Hour {
		t.Errorf("got %+v, %v", events, err)
	}
}

func followerMissesNothing(t *testing.T, db database) {
	p := db(t)
	const writers, keys = 4, 10
	var running sync.WaitGroup
	for w := range writers {
		s := mustOpen(t, p)
		running.Go(func() {
			for i := range keys {
				addKeys(t, s, sampleKey(fmt.Sprint(w, "-", i)))
			}
		})
	}
	s, secrets := mustOpen(t, p), map[records.Digest]records.Secret{}
	for at := (records.Position{}); at.Revision < writers*keys && !t.Failed(); time.Sleep(time.Millisecond) {
		if at = follow(t, s, at, secrets); int64(len(secrets)) < at.Revision {
			t.Errorf("at revision %d only %d keys were seen", at.Revision, len(secrets))
		}
	}
	running.Wait()
}

func anotherHistoryIsNoticed(t *testing.T, db database) {
	s := mustOpen(t, db(t))
	addKeys(t, s, sampleKey("a"))
	first := follow(t, s, records.Position{}, map[records.Digest]records.Secret{})
	addKeys(t, s, sampleKey("b"))
	for _, from := range []records.Position{{Revision: 9, At: first.At}, {Revision: 2, At: 7}, {Revision: 1, At: 7}} {
		if _, err := s.Changes(t.Context(), from, nil, nil); !errors.Is(err, records.ErrRewound) {
			t.Errorf("from %v: %v", from, err)
		}
	}
}

func overridesInForceAreListed(t *testing.T, db database) {
	s := mustOpen(t, db(t))
	raised := policy.Numbers{Burst: "9"}
	for _, o := range []records.Override{
		{ID: "a", Limit: "calls", Numbers: raised},
		{ID: "b", Limit: "calls", Numbers: raised, Ends: time.Now().Add(-time.Second)},
		{ID: "c", Limit: "logins", Block: &records.Term{Ends: time.Now().Add(time.Hour)}},
		{ID: "d", Limit: "calls", Block: &records.Term{}},
		{ID: "d", Limit: "calls", Resets: 1},
	} {
		if _, err := s.UpdateOverride(t.Context(), records.Event{}, o.ID, func(old *records.Override) error { *old = o; return nil }); err != nil {
			t.Fatal(err)
		}
	}
	for limit, want := range map[string]string{"": "ac", "calls": "a"} {
		found, err := s.ListOverrides(t.Context(), limit, records.Page{Size: 9})
		got := ""
		for _, o := range found {
			got += o.ID
		}
		if got != want {
			t.Errorf("limit %q: got %q, %v", limit, got, err)
		}
	}
	fed := 0
	if _, err := s.Changes(t.Context(), records.Position{}, nil, func(*records.Override) { fed++ }); fed != 4 {
		t.Errorf("the feed had %d of 4: %v", fed, err)
	}
}

func oldEventsAreDropped(t *testing.T, db database) {
	s := mustOpen(t, db(t))
	addKeys(t, s, sampleKey("a"))
	if _, err := s.write.Exec(`UPDATE audit SET at = at - $1`, records.Retention.Milliseconds()+1000); err != nil {
		t.Fatal(err)
	}
	addKeys(t, s, sampleKey("b"))
	if events, err := s.Audit(t.Context(), "", math.MaxInt64, 10); len(events) != 1 || events[0].Subject != "b" {
		t.Errorf("got %+v, %v", events, err)
	}
}
