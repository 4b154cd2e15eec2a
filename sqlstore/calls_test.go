package sqlstore

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

func claimOf(id byte, fence int64) records.CallWrite {
	return records.CallWrite{
		ID: records.CallID{id}, Fence: fence, Claim: true, State: records.Running,
		Lease: time.Hour, TTL: time.Hour, Head: []byte("claimed"), Quota: 1 << 30, Tenant: "ac\x00me\xff", Route: "pay",
	}
}

func stepOf(claim records.CallWrite, state records.CallState, head string, parts ...[]byte) records.CallWrite {
	claim.Claim, claim.State, claim.Head, claim.Last = false, state, []byte(head), int64(len(parts))
	for i, data := range parts {
		claim.Parts = append(claim.Parts, records.Part{Number: int64(i + 1), Data: data})
	}
	return claim
}

func mustWrite(t *testing.T, s *store, want bool, w records.CallWrite) records.Written {
	t.Helper()
	written, err := s.WriteCalls(t.Context(), []records.CallWrite{w})
	if err != nil || written[0].OK != want {
		t.Fatalf("got %+v, %v; want OK to be %v", written, err, want)
	}
	return written[0]
}

func mustFind(t *testing.T, s *store, id byte, state records.CallState, head string) {
	t.Helper()
	calls, err := s.FindCalls(t.Context(), []records.CallID{{id}})
	if err != nil || calls[0].State != state || string(calls[0].Head) != head {
		t.Fatalf("got %+v, %v; want state %d and head %q", calls, err, state, head)
	}
}

func countRows(t *testing.T, s *store, table string) (n int) {
	t.Helper()
	if err := s.read.QueryRow(`SELECT count(*) FROM ` + table).Scan(&n); err != nil {
		t.Fatal(err)
	}
	return n
}

func TestCalls(t *testing.T) {
	onBothDatabases(t, map[string]func(*testing.T, database){
		"each key has one winner among batches from several nodes": func(t *testing.T, db database) {
			p := db(t)
			var wins [100]atomic.Int32
			var nodes sync.WaitGroup
			for node := range uint64(4) {
				s := mustOpen(t, p)
				nodes.Go(func() {
					var batch []records.CallWrite
					for i, n := range rand.New(rand.NewPCG(node, 1)).Perm(len(wins) + 10) {
						batch = append(batch, claimOf(byte(n%len(wins)), int64(node)*1000+int64(i)+1))
					}
					written, err := s.WriteCalls(t.Context(), batch)
					if err != nil {
						t.Error(err)
					}
					for i, w := range written {
						if w.OK {
							wins[batch[i].ID[0]].Add(1)
						}
					}
				})
			}
			nodes.Wait()
			for i := range wins {
				if n := wins[i].Load(); n != 1 {
					t.Errorf("key %d had %d winners", i, n)
				}
			}
		},
		"a stale owner cannot overwrite": func(t *testing.T, db database) {
			s, stale, next := mustOpen(t, db(t)), claimOf(1, 11), claimOf(1, 22)
			mustWrite(t, s, true, stale)
			next.Over = stale.Fence
			mustWrite(t, s, false, next) // the lease still runs
			stale.Lease = 0
			mustWrite(t, s, true, stepOf(stale, records.Running, ""))
			mustFind(t, s, 1, records.Lapsed, "claimed")
			mustWrite(t, s, false, claimOf(1, 33)) // a lapsed call is not free
			mustWrite(t, s, true, next)
			for _, state := range []records.CallState{records.Running, records.Done, records.Free} {
				mustWrite(t, s, false, stepOf(stale, state, "stale", []byte("stale")))
			}
			for range 2 { // as after a commit whose answer was lost
				mustWrite(t, s, true, stepOf(next, records.Done, "reply", []byte("part")))
			}
			mustWrite(t, s, false, stepOf(next, records.Running, ""))
			mustFind(t, s, 1, records.Done, "reply")
			if n := countRows(t, s, "call_parts"); n != 1 {
				t.Errorf("%d parts", n)
			}
		},
		"a late owner may finish unless its call was abandoned or released": func(t *testing.T, db database) {
			s := mustOpen(t, db(t))
			claims := []records.CallWrite{claimOf(0, 1), claimOf(1, 1), claimOf(2, 1)}
			for i := range claims {
				claims[i].Lease = 0
				mustWrite(t, s, true, claims[i])
			}
			mustWrite(t, s, true, claimOf(3, 1))
			if listed, err := s.UnknownCalls(t.Context(), claims[0].Tenant, claims[0].ID, 10); len(listed) != 2 || listed[0].ID != claims[1].ID || listed[0].Route != "pay" {
				t.Errorf("got %+v, %v", listed, err)
			}
			if err := errors.Join(s.AbandonCall(t.Context(), claims[1].ID), s.ReleaseCall(t.Context(), claims[2].ID)); err != nil {
				t.Fatal(err)
			}
			if _, err := s.SweepCalls(t.Context()); err != nil {
				t.Fatal(err)
			}
			for i, want := range []bool{true, false, false} {
				mustWrite(t, s, want, stepOf(claims[i], records.Done, "late"))
			}
			mustFind(t, s, 1, records.Unknown, "claimed")
			mustFind(t, s, 2, records.Free, "")
			for _, id := range []records.CallID{{0}, {3}, {9}} { // done, running, unused
				if err := s.ReleaseCall(t.Context(), id); !errors.Is(err, records.ErrNotFound) {
					t.Errorf("releasing %v: %v", id, err)
				}
			}
		},
		"expired calls read as free and are swept": func(t *testing.T, db database) {
			s := mustOpen(t, db(t))
			for id, ttl := range []time.Duration{time.Millisecond, time.Millisecond, time.Hour} {
				w := claimOf(byte(id), 1)
				mustWrite(t, s, true, w)
				w.TTL, w.Size = ttl, 10
				mustWrite(t, s, true, stepOf(w, records.Done, "reply", []byte("part")))
			}
			time.Sleep(10 * time.Millisecond)
			mustFind(t, s, 0, records.Free, "")
			mustWrite(t, s, true, claimOf(1, 2))
			if n, err := s.SweepCalls(t.Context()); n != 1 || err != nil {
				t.Fatalf("swept %d, %v", n, err)
			}
			if calls, parts, sums := countRows(t, s, "calls"), countRows(t, s, "call_parts"), countRows(t, s, "call_bytes"); calls != 2 || parts != 2 || sums != 1 {
				t.Errorf("left %d calls, %d parts and %d sums", calls, parts, sums)
			}
		},
		"a full account can finish but not claim": func(t *testing.T, db database) {
			s, first, second, third := mustOpen(t, db(t)), claimOf(1, 1), claimOf(2, 1), claimOf(3, 1)
			mustWrite(t, s, true, first)
			mustWrite(t, s, true, second)
			first.Size = first.Quota
			mustWrite(t, s, true, stepOf(first, records.Done, "reply"))
			mustWrite(t, s, true, stepOf(second, records.Done, "reply"))
			if wait := mustWrite(t, s, false, third).Full; wait < 58*time.Minute || wait > 62*time.Minute {
				t.Errorf("told to wait %v", wait)
			}
			third.Account[0]++
			mustWrite(t, s, true, third)
		},
		"parts come back in order, a bounded amount at a time": func(t *testing.T, db database) {
			s, w := mustOpen(t, db(t)), claimOf(1, 1)
			var parts, got [][]byte
			for i := range 40 {
				parts = append(parts, bytes.Repeat([]byte{byte(i)}, 1+i*i*200))
			}
			mustWrite(t, s, true, w)
			mustWrite(t, s, true, stepOf(w, records.Done, "reply", parts...))
			for len(got) < len(parts) {
				before := len(got)
				err := s.CallParts(t.Context(), w.ID, 1, int64(before+1), 40, 7, func(p records.Part) bool {
					got = append(got, bytes.Clone(p.Data))
					return p.Number%10 != 0
				})
				if want := min(before+7, before/10*10+10); len(got) != want || err != nil {
					t.Fatalf("got to part %d, want %d: %v", len(got), want, err)
				}
			}
			if !bytes.Equal(bytes.Join(got, nil), bytes.Join(parts, nil)) {
				t.Error("the parts differ")
			}
		},
	})
}

func TestACrowdOfReplaysLeavesRoomForOtherReads(t *testing.T) {
	s, w := mustOpen(t, &policy.Policy{DataDir: t.TempDir(), Namespace: "weir"}), claimOf(1, 1)
	mustWrite(t, s, true, w)
	mustWrite(t, s, true, stepOf(w, records.Done, "reply", []byte("part")))
	var crowd sync.WaitGroup
	defer crowd.Wait()
	reading, release := make(chan bool, 2*sqliteReaders), make(chan bool)
	defer close(release)
	for range cap(reading) {
		crowd.Go(func() {
			_ = s.CallParts(t.Context(), w.ID, 1, 1, 1, 1, func(records.Part) bool { reading <- true; return <-release })
		})
	}
	<-reading
	time.Sleep(100 * time.Millisecond) // for the rest to take all that they can
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if _, err := s.FindCalls(ctx, []records.CallID{w.ID}); err != nil {
		t.Error(err)
	}
}

func TestTheDisksReserveIsForCallsThatAreRunning(t *testing.T) {
	s, running, free := mustOpen(t, &policy.Policy{DataDir: t.TempDir(), Namespace: "weir"}), claimOf(1, 1), int64(999_000)
	if free, reserved := s.room(s.file); free == 0 || reserved == 0 {
		t.Errorf("the disk has %d bytes free, and %d reserved", free, reserved)
	}
	mustWrite(t, s, true, running)
	s.room = func(string) (int64, int64) { return free, 1_000_000 }
	if !mustWrite(t, s, false, claimOf(2, 1)).NoRoom {
		t.Error("the refusal gives no reason")
	}
	running.TTL = 0
	mustWrite(t, s, true, stepOf(running, records.Done, "reply", make([]byte, 600_000)))
	addKeys(t, s, sampleKey("a"))
	if n, err := s.SweepCalls(t.Context()); n != 1 {
		t.Fatalf("swept %d, %v", n, err)
	}
	mustWrite(t, s, true, claimOf(2, 1))
	free = 499_000
	mustWrite(t, s, false, claimOf(3, 1))
}
