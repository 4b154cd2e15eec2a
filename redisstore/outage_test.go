//go:build unix

package redisstore

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/counter"
	ct "github.com/weir/weir/internal/counter/countertest"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/testbed"
)

func (n *node) down(tag uint16) bool {
	l := n.lane(tag)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.downLocked()
}

func TestAnOutageIsUnknownAndEndsByItself(t *testing.T) {
	t.Parallel()
	for name, outage := range testbed.Outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, begin, end := outage(t)
			p := settings(url)
			tokens := hourly(1000, 400)
			held := counted(t, start(t, p), tokens)
			p.Counters.Timeout = 200 * time.Millisecond
			s := start(t, p)
			awaitBalance(t, s, tokens, 600)

			begin()
			for range 5 {
				if known := ct.Crowd(200, func(int) bool { return ct.Admit(s, tokens).Verdict != meter.Unknown }); known > 0 {
					t.Fatalf("%d calls had a verdict", known)
				}
			}
			testbed.Eventually(t, "the breaker", func() bool { return s.down(0) })
			// These would take half an hour if each paid the timeout.
			for range 10_000 {
				ct.Admit(s, tokens)
			}
			if n := s.waiting(); n > 0 {
				t.Errorf("%d operations wait behind the breaker", n)
			}
			ct.Settle(s, held, -300)

			end()
			awaitBalance(t, s, tokens, 900)
			s.awaitLog(t, "is unavailable")
			s.awaitLog(t, "is back")
		})
	}
}

func TestABatchThatArrivesLateSettlesButDoesNotAdmit(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	s, tokens, slot := start(t, settings(server.URL)), hourly(1000, 400), ct.Charge(ct.Limit(ct.Concurrency(1)), "", 1)
	ct.Admit(s, tokens)
	k := s.layout.key(&tokens)
	late := &script{
		chores: []op{{key: k, kind: settle, rule: tokens.Rule, amount: -300}, {key: s.layout.key(&slot), kind: renew, rule: slot.Rule, mark: 1}},
		calls:  []*call{newCall([]op{{key: k, kind: take, rule: tokens.Rule, amount: 400}})},
	}
	sent := meter.At(time.Now().Add(-time.Minute))
	newBatch(s.lane(0)).encoder.encode(late, "eval", source, sent, sent+1000)
	if err := server.Client.Process(t.Context(), late); err != nil {
		t.Fatal(err)
	}
	if left, free := balance(s, tokens).Remaining, balance(s, slot).Remaining; left != 900 || free != 1 {
		t.Errorf("%d tokens and %d slots remain, want 900 and 1", left, free)
	}
}

// admitAlone decides a request once the node is idle, so that the caller makes the round trip itself.
func (n *node) admitAlone(t *testing.T, request ...counter.Charge) []counter.Charge {
	l := n.lane(n.layout.key(&request[0]).tag)
	testbed.Eventually(t, "an idle node", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.flying+l.waitingLocked() == 0 && !l.downLocked()
	})
	return ct.AdmitAll(n, request...)
}

// admitInBatch decides a request as if another were under way, so that a flusher makes the round trip.
func (n *node) admitInBatch(_ *testing.T, request ...counter.Charge) []counter.Charge {
	l := n.lane(n.layout.key(&request[0]).tag)
	l.mu.Lock()
	l.flying++
	l.mu.Unlock()
	defer l.work.Broadcast()
	defer l.land(new(batch), false)
	return ct.AdmitAll(n, request...)
}

func TestALateReplyLeaksNothing(t *testing.T) {
	t.Parallel()
	for name, admit := range map[string]func(*node, *testing.T, ...counter.Charge) []counter.Charge{
		"alone": (*node).admitAlone, "in a batch": (*node).admitInBatch,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testbed.StartRedis(t)
			network, p := startRelay(t, server.Addr), settings(server.URL)
			witness := start(t, p)
			p.Counters.URL, p.Counters.Timeout = "redis://"+network.addr, 300*time.Millisecond
			s := start(t, p)
			request := []counter.Charge{
				hourly(1000, 1), ct.Charge(ct.Limit(ct.Window(9, time.Hour)), "", 1), ct.Charge(ct.Limit(ct.Concurrency(1)), "", 1),
			}
			// A try in which the call was never sent, for want of a connection, shows nothing.
			testbed.Eventually(t, "a call that ran after all", func() bool {
				awaitBalance(t, s, request[0], 1000)
				network.delay.Lock()
				defer network.delay.Unlock()
				if got := admit(s, t, request...); got[0].Verdict != meter.Unknown || got[0].Taken {
					t.Fatalf("got %+v with no reply", got[0])
				}
				return balance(witness, request[0]).Remaining == 999
			})
			for _, c := range request {
				awaitBalance(t, witness, c, c.Rule.Size)
			}
		})
	}
}

func TestACallThatNeverRanIsGivenNothingBack(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	p := settings(server.URL)
	p.Counters.Timeout = 300 * time.Millisecond
	s, c := start(t, p), hourly(1000, 100)
	left := counted(t, s, c).Remaining
	server.Do("client", "pause", 60_000, "write") // the last call's receipt can still be read
	if got := s.admitAlone(t, c)[0]; got.Verdict != meter.Unknown {
		t.Fatalf("got %+v from a server that is paused", got.Outcome)
	}
	server.Do("client", "unpause")
	c.Amount = 0
	testbed.Eventually(t, "the same balance", func() bool { return s.admitAlone(t, c)[0].Remaining == left })
}

func TestACutConnectionLeavesTheCountsExact(t *testing.T) {
	t.Parallel()
	for scheme, config := range map[string][]string{
		"redis":         nil,
		"redis+cluster": {"cluster-enabled yes", "cluster-announce-ip 127.0.0.1", "cluster-port " + testbed.Port(testbed.FreeAddr(t))},
	} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			server := testbed.StartRedis(t, config...)
			network := startRelay(t, server.Addr)
			if config != nil {
				server.Do("config", "set", "cluster-announce-port", testbed.Port(network.addr))
				server.Do("cluster", "addslotsrange", 0, 16383)
				server.AwaitReply("cluster_state:ok", "cluster", "info")
			}
			s := start(t, settings(scheme+"://"+network.addr))
			tokens, slot := hourly(1000, 100), ct.Charge(ct.Limit(ct.Concurrency(1), "user"), "a", 1)
			name := s.layout.appendName(nil, s.layout.key(&tokens))
			held := counted(t, s, tokens)

			want := held.Remaining
			for lost, cut := range map[string]*atomic.Pointer[[]byte]{"reply": &network.lose, "command": &network.swallow} {
				for _, admit := range []func(*testing.T, ...counter.Charge) []counter.Charge{s.admitInBatch, s.admitAlone} {
					cut.Store(&name)
					if got := admit(t, tokens, slot); got[0].Verdict != meter.Unknown || got[1].Taken {
						t.Fatalf("got %+v with a lost %s", got, lost)
					}
					awaitBalance(t, s, slot, 1)
					awaitBalance(t, s, tokens, want)
				}

				cut.Store(&name)
				ct.Settle(s, held, 30)
				testbed.Eventually(t, "the cut", func() bool { return cut.Load() == nil })
				if want -= 130; counted(t, s, tokens).Remaining != want {
					t.Fatalf("a settlement with a lost %s left %d, want %d", lost, balance(s, tokens).Remaining, want)
				}
			}
		})
	}
}

func TestAScriptAndItsDoubtTakeEffectOnce(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	s := start(t, settings(server.URL))
	for name, test := range map[string]struct {
		order []string
		age   time.Duration
		want  int64
	}{
		"in order":                     {[]string{"script", "doubt", "doubt"}, 0, 870},
		"the script is overtaken":      {[]string{"doubt", "script"}, 0, 970},
		"the receipt may have expired": {[]string{"doubt"}, receiptLife + time.Minute, 1000},
	} {
		tokens, sent := hourly(1000, 100), meter.At(time.Now().Add(-test.age))
		k := s.layout.key(&tokens)
		first := script{
			chores:  []op{{key: k, kind: settle, rule: tokens.Rule, amount: 30}},
			calls:   []*call{newCall([]op{{key: k, kind: take, rule: tokens.Rule, amount: 100}})},
			receipt: receipt{newID(), 1}, from: sent,
		}
		scripts := map[string]*script{"script": &first, "doubt": new(first.doubt())}
		for _, next := range test.order {
			newBatch(s.lane(0)).encoder.encode(scripts[next], "eval", source, sent, sent+60e6)
			if err := server.Client.Process(t.Context(), scripts[next]); err != nil {
				t.Fatal(err)
			}
		}
		if left := balance(s, tokens).Remaining; left != test.want {
			t.Errorf("%s: %d remain, want %d", name, left, test.want)
		}
		life := server.Client.TTL(t.Context(), string(s.layout.appendReceipt(nil, 0, first.receipt.book))).Val()
		if test.age == 0 && (life > receiptLife || life < receiptLife-time.Minute) {
			t.Errorf("%s: the receipt lasts %v, want %v", name, life, receiptLife)
		}
	}
}

func TestANodeLeavesADemotedMaster(t *testing.T) {
	t.Parallel()
	old := testbed.StartRedis(t)
	promoted, network := old.Replica(), startRelay(t, old.Addr)
	s, c := start(t, settings("redis://"+network.addr)), hourly(1000, 1)
	ct.Crowd(100, func(int) bool { return ct.Admit(s, c).Taken })
	old.Replicate()
	promoted.Do("replicaof", "no", "one")
	old.Do("replicaof", "127.0.0.1", testbed.Port(promoted.Addr))
	network.target.Store(&promoted.Addr)

	if got := counted(t, s, c); got.Remaining != 899 {
		t.Errorf("%d remain, want 899", got.Remaining)
	}
	testbed.Eventually(t, "no connection to the old master", func() bool {
		return ct.Crowd(100, func(int) bool { return balance(s, c).Remaining == 899 }) == 100
	})
}

func TestANodeStartsWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	server.Kill()
	for _, scheme := range []string{"redis+cluster://" + server.Addr, "redis+sentinel://" + server.Addr + "/main"} {
		if s := start(t, settings(scheme)); ct.Admit(s, hourly(1, 1)).Verdict != meter.Unknown || s.Close() != nil {
			t.Errorf("%s gave a verdict, or did not close", scheme)
		}
	}
	s := start(t, settings(server.URL))
	if got := ct.Admit(s, hourly(1, 1)); got.Verdict != meter.Unknown || s.Nodes() != 0 {
		t.Fatalf("got %+v and %d nodes", got, s.Nodes())
	}
	s.awaitLog(t, "connection refused")
	server.Restart()
	counted(t, s, hourly(1, 1))
}

func TestWaitingSettlementsAreBounded(t *testing.T) {
	t.Parallel()
	s, c := start(t, settings("redis://"+testbed.FreeAddr(t))), hourly(1, 1)
	s.awaitLog(t, "is unavailable")
	for range maxWaiting + 10 {
		ct.Settle(s, c, -1)
	}
	if n := s.waiting(); n != maxWaiting {
		t.Errorf("%d wait, want %d", n, maxWaiting)
	}
	s.awaitLog(t, "too many settlements")
}

func TestLostDataAndEvictionAreLogged(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t, "maxmemory-policy volatile-lru") // harmless with no maxmemory
	p := settings(server.URL)
	s := start(t, p)
	server.AwaitReply("1", "exists", s.layout.marker(0))
	start(t, p)
	if n := s.logged("WARN"); n > 0 {
		t.Errorf("%d warnings about a sound server", n)
	}
	server.Kill()
	server.Restart()
	s.awaitLog(t, "came back empty")
	server.Do("config", "set", "maxmemory", "1gb")
	s.awaitLog(t, "maxmemory_policy=volatile-lru")
	if empty, evict := s.logged("came back empty"), s.logged("evict keys"); empty != 1 || evict != 1 {
		t.Errorf("logged %d and %d times, want once each", empty, evict)
	}
}

// callerOn returns a charge whose key a master of the cluster serves.
func callerOn(t *testing.T, s *node, master *testbed.Redis) counter.Charge {
	c := hourly(1000, 1)
	testbed.Eventually(t, "a caller on "+master.Addr, func() bool {
		for i := range 50 {
			if c = ct.Charge(c.Limit, strconv.Itoa(i), 1); s.lane(s.layout.key(&c).tag).address() == master.Addr {
				return true
			}
		}
		return false
	})
	return c
}

func TestAShardThatIsDownAffectsOnlyItsOwnCharges(t *testing.T) {
	t.Parallel()
	cluster := testbed.RedisCluster(t)
	sick := cluster.Masters[1]
	replica := cluster.Join(t, "ping")
	// A replica can take over only the slots that it has heard its master claim.
	replica.AwaitReply("cluster_slots_assigned:16384", "cluster", "info")
	replica.AwaitReply("OK", "cluster", "replicate", sick.Do("cluster", "myid"))
	replica.AwaitReply("master_link_status:up", "info", "replication")
	for _, master := range cluster.Masters {
		master.AwaitReply(replica.Addr, "cluster", "nodes")
	}
	p := settings(cluster.URL)
	p.Counters.Timeout = 300 * time.Millisecond
	s := startWith(t, p, source, 2*time.Second)
	lost, sound := callerOn(t, s, sick), callerOn(t, s, cluster.Masters[2])
	const before = 999
	counted(t, s, lost)
	awaitBalance(t, s, lost, before) // a try that timed out may be yet to be given back
	sick.Replicate()
	lost.Amount = 0

	for _, fault := range []func(){sick.Freeze, sick.Kill} {
		fault()
		for range 5 {
			testbed.Eventually(t, "a verdict from the sound shard", func() bool {
				got := ct.AdmitAll(s, lost, sound)
				if got[0].Verdict != meter.Unknown {
					t.Fatalf("got %+v from a shard that is down", got[0])
				}
				return got[1].Taken
			})
		}
		if !s.down(s.layout.key(&lost).tag) {
			t.Error("the shard's breaker is closed")
		}
	}

	// A node that starts once the cluster has given the shard up is in the same position.
	for _, r := range []*testbed.Redis{cluster.Masters[0], cluster.Masters[2], replica} {
		r.Do("config", "set", "cluster-replica-no-failover", "yes", "cluster-node-timeout", 1000)
	}
	for _, r := range []*testbed.Redis{cluster.Masters[0], cluster.Masters[2], replica} {
		r.AwaitReply("master,fail ", "cluster", "nodes")
	}
	newcomer := startWith(t, p, source, 2*time.Second)
	counted(t, newcomer, sound)
	if got := ct.Admit(newcomer, lost); got.Verdict != meter.Unknown {
		t.Errorf("got %+v from a shard that has failed", got)
	}

	replica.Do("cluster", "failover", "takeover")
	awaitBalance(t, newcomer, lost, before)
	awaitBalance(t, s, lost, before)
}
