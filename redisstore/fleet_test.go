package redisstore

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/weir/weir/internal/counter"
	ct "github.com/weir/weir/internal/counter/countertest"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testbed"
)

// A request spends from one caller's limits, which share a slot.
type request struct {
	caller  int
	amounts [2]int64
}

type answer struct {
	taken     bool
	remaining [2]int64
}

func checkLinearizable(t *testing.T, url string) {
	p := settings(url)
	p.Counters.RememberRefusals = false
	nodes := []*node{start(t, p), start(t, p), start(t, p)}
	sizes := [2]int64{90, 100}
	limits := []*policy.Limit{ct.Limit(ct.Bucket(sizes[0], time.Hour), "user"), ct.Limit(ct.Window(sizes[1], time.Hour), "user", "ip")}
	const clients, callers = 9, 4
	histories, begun := make([][]porcupine.Operation, callers), time.Now()
	var mu sync.Mutex
	ct.Crowd(clients, func(client int) bool {
		r := rand.New(rand.NewPCG(uint64(client), 2))
		for range 40 {
			in := request{r.IntN(callers), [2]int64{1 + r.Int64N(2), 1 + r.Int64N(2)}}
			name, call := strconv.Itoa(in.caller), time.Since(begun)
			got := ct.AdmitAll(nodes[client%len(nodes)], ct.Charge(limits[0], name, in.amounts[0]), ct.Charge(limits[1], name, in.amounts[1]))
			out := answer{got[0].Taken && got[1].Taken, [2]int64{got[0].Remaining, got[1].Remaining}}
			operation := porcupine.Operation{ClientId: client, Input: in, Output: out, Call: int64(call), Return: int64(time.Since(begun))}
			mu.Lock()
			histories[in.caller] = append(histories[in.caller], operation)
			mu.Unlock()
		}
		return true
	})
	model := porcupine.Model{
		Init: func() any { return sizes },
		Step: func(state, input, output any) (bool, any) {
			left, cost := state.([2]int64), input.(request).amounts
			fits := cost[0] <= left[0] && cost[1] <= left[1]
			if fits {
				left = [2]int64{left[0] - cost[0], left[1] - cost[1]}
			}
			return output == answer{fits, left}, left
		},
	}
	for caller, history := range histories {
		if !porcupine.CheckOperations(model, history) {
			t.Errorf("caller %d: no order explains %v", caller, history)
		}
	}
}

func TestThreeNodesAreLinearizable(t *testing.T) {
	t.Parallel()
	checkLinearizable(t, testbed.StartRedis(t).URL)
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := testbed.RedisCluster(t)
	t.Run("one slot is linearizable", func(t *testing.T) { checkLinearizable(t, cluster.URL) })

	t.Run("callers spread over the masters", func(t *testing.T) {
		p := settings(cluster.URL)
		s, l := start(t, p), ct.Limit(ct.Bucket(1, time.Hour), "tenant")
		ct.Crowd(900, func(i int) bool { return ct.Admit(s, ct.Charge(l, "{a}"+strconv.Itoa(i), 1)).Taken })
		for _, master := range cluster.Masters {
			if n := len(master.Do("keys", p.Namespace+":*}"+strings.Repeat("?", 20)).([]any)); n < 200 || n > 400 {
				t.Errorf("a master has %d of 900 callers", n)
			}
		}
	})

	t.Run("tags are evenly spaced", func(t *testing.T) {
		for tag := range uint16(clusterTags) {
			if slot := cluster.Masters[0].Do("cluster", "keyslot", newLayout("n", true).marker(tag)).(int64); slot*clusterTags/16384 != int64(tag) {
				t.Errorf("tag %d is in slot %d", tag, slot)
			}
		}
	})

	t.Run("limits on three slots stay exact", func(t *testing.T) {
		p := settings(cluster.URL)
		p.Counters.RememberRefusals = false
		nodes := []*node{start(t, p), start(t, p)}
		key, tenant, global := ct.Limit(ct.Bucket(5, time.Hour), "key"), ct.Limit(ct.Window(10, time.Hour), "tenant"), ct.Limit(ct.Window(27, time.Hour))
		calls := func(n int, name, of string) int {
			return ct.Crowd(n, func(i int) bool {
				return ct.AdmitAll(nodes[i%2], ct.Charge(global, "", 1), ct.Charge(tenant, of, 1), ct.Charge(key, of+name, 1))[0].Taken
			})
		}
		var won []int
		for _, of := range []string{"a", "{}", "x}y"} {
			won = append(won, calls(50, "A", of), calls(5, "B", of), calls(5, "C", of))
		}
		if got, want := fmt.Sprint(won), "[5 5 0 5 5 0 5 2 0]"; got != want {
			t.Errorf("admitted %s, want %s", got, want)
		}
		awaitBalance(t, nodes[0], ct.Charge(tenant, "x}y", 0), 3)
		awaitBalance(t, nodes[0], ct.Charge(key, "aC", 0), 5)
	})

	t.Run("a plain URL is told the fix", func(t *testing.T) {
		s := start(t, settings(cluster.Masters[0].URL))
		testbed.Eventually(t, "the advice", func() bool {
			ct.Admit(s, hourly(1, 1))
			return s.logged("start the URL with redis+cluster://") > 0
		})
	})

	t.Run("a slot moves under traffic", func(t *testing.T) {
		s, request := start(t, settings(cluster.URL)), []counter.Charge{hourly(300, 1), hourly(300, 1)}
		ct.AdmitAll(s, request...)
		name := s.layout.appendName(nil, s.layout.key(&request[0]))
		from, to := cluster.Masters[0], cluster.Masters[1]
		for i, master := range cluster.Masters {
			if master.Client.Exists(t.Context(), string(name)).Err() == nil {
				from, to = master, cluster.Masters[(i+1)%3]
			}
		}
		slot, won := from.Do("cluster", "keyslot", name), make(chan int)
		crowd := func() { won <- ct.Crowd(100, func(int) bool { return ct.AdmitAll(s, request...)[0].Taken }) }
		to.Do("cluster", "setslot", slot, "importing", from.Do("cluster", "myid"))
		from.Do("cluster", "setslot", slot, "migrating", to.Do("cluster", "myid"))
		from.Do("migrate", "127.0.0.1", testbed.Port(to.Addr), name, 0, 60_000)
		go crowd()
		from.AwaitReply("TRYAGAIN", "info", "errorstats")
		for _, key := range from.Do("cluster", "getkeysinslot", slot, 100).([]any) {
			from.Do("migrate", "127.0.0.1", testbed.Port(to.Addr), key, 0, 60_000)
		}
		go crowd()
		// Until both masters have been told, each sends the caller to the other.
		from.Do("cluster", "setslot", slot, "node", to.Do("cluster", "myid"))
		to.Do("config", "resetstat")
		go crowd()
		to.AwaitReply("MOVED", "info", "errorstats")
		time.Sleep(20 * time.Millisecond) // for the client to run out of redirects
		to.Do("cluster", "setslot", slot, "node", to.Do("cluster", "myid"))
		if total := <-won + <-won + <-won; total != 299 {
			t.Errorf("admitted %d, want 299", total)
		}
	})
}

func TestWaitingCallersShareAScriptCall(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	s, c := start(t, settings(server.URL)), hourly(1000, 1)
	server.Do("script", "flush")
	server.Do("client", "pause", 60_000, "write")
	won := make(chan int)
	go func() { won <- ct.Crowd(1000, func(int) bool { return ct.Admit(s, c).Taken }) }()
	testbed.Eventually(t, "a queue", func() bool { return s.waiting() > 300 })
	server.Do("client", "unpause")
	if n := <-won; n != 1000 {
		t.Errorf("admitted %d, want 1000", n)
	}
	if calls, _ := scriptCalls(server); calls > 750 {
		t.Errorf("1000 decisions took %d calls", calls)
	}
}

func TestKeysExpireAndHoldOnlyDigests(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	p := settings(server.URL)
	p.Namespace = "shop"
	s := start(t, p)
	for _, rule := range []*meter.Rule{ct.Bucket(5, time.Hour), ct.Window(5, time.Hour), ct.Concurrency(5)} {
		c := ct.Charge(ct.Limit(rule, "key"), "secret", 1)
		c.Limit.Identity = "calls " + rule.Shape.String()
		ct.Admit(s, c)
		ct.Settle(s, ct.Admit(s, c), -1)
		ct.Admit(s, c)
	}
	// The digest is part of the stored format: to change it is to forget every balance.
	server.AwaitReply("3", "exists", "shop:1:nodes", "shop:1:marker", "shop:1:DIAA8zKXHFlaHhLVQpw4")
	names := server.Client.Keys(t.Context(), "*").Val()
	if counters := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return strings.Contains(name, "receipt") }); len(counters) != 5 {
		t.Errorf("the keys are %q, want five and the receipts", names)
	}
	for _, name := range names {
		dump, life := server.Client.Dump(t.Context(), name).Val(), server.Client.PTTL(t.Context(), name).Val()
		if !regexp.MustCompile(`^shop:1:(nodes|marker|receipt:\w+|[\w-]{20})$`).MatchString(name) || regexp.MustCompile("secret|calls").MatchString(dump) || life <= 0 {
			t.Errorf("%s holds %q for %v", name, dump, life)
		}
	}
}

func TestALeaseLastsAsLongAsItsNode(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	p := settings(server.URL)
	p.Counters.Lease = 2 * time.Second
	dying, living, slot := start(t, p), start(t, p), ct.Charge(ct.Limit(ct.Concurrency(2), "tenant"), "t", 1)
	ct.Admit(dying, slot)
	held := ct.Admit(living, slot)
	if ct.Admit(living, slot).Taken {
		t.Fatal("took a third slot")
	}
	dying.Close()
	// The lease that lapses is the older one, so the other is seen to outlive its own first term.
	time.Sleep(p.Counters.Lease + 100*time.Millisecond)
	awaitBalance(t, living, slot, 1)
	server.Do("flushall")
	awaitBalance(t, living, slot, 1)
	ct.Settle(living, held, -1)
	time.Sleep(p.Counters.Lease / 3)
	if got := balance(living, slot); got.Remaining != 2 {
		t.Errorf("%d slots are free, want 2", got.Remaining)
	}
}

func TestCloseSendsWhatIsWaiting(t *testing.T) {
	t.Parallel()
	p := settings(testbed.StartRedis(t).URL)
	leaving, staying, c := start(t, p), start(t, p), hourly(5000, 5000)
	testbed.Eventually(t, "two nodes", func() bool { return staying.Nodes() == 2 })
	held := ct.Admit(leaving, c)
	for range 3000 {
		ct.Settle(leaving, held, -1)
	}
	leaving.Close()
	if got := balance(staying, c); got.Remaining != 3000 {
		t.Errorf("%d remain, want 3000", got.Remaining)
	}
	if got := ct.Admit(leaving, c); got.Verdict != meter.Unknown {
		t.Errorf("a closed store answered %+v", got.Outcome)
	}
	testbed.Eventually(t, "one node", func() bool { return staying.Nodes() == 1 })
}

func TestASpentCallerCostsNoRoundTrip(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	p := settings(server.URL)
	s, other := start(t, p), start(t, p)
	ip, accounts := ct.Charge(ct.Limit(ct.Window(1, time.Hour), "ip"), "203.0.113.7", 1), ct.Limit(ct.Bucket(10, time.Hour), "account")
	held, begun := ct.Admit(other, ip), time.Now()
	server.Do("config", "resetstat")
	for i := range 2000 {
		if got := ct.AdmitAll(s, ct.Charge(accounts, strconv.Itoa(i), 1), ip); got[0].Taken || got[0].Remaining != 10 || !got[1].Blocks() {
			t.Fatalf("got %+v", got)
		}
	}
	const heartbeats = 2
	calls, _ := scriptCalls(server)
	if most := (2 + int(time.Since(begun)/memoryLife)) * (1 + maxDoubts + heartbeats); calls > most {
		t.Errorf("%d script calls, want at most %d", calls, most)
	}

	ct.Settle(other, held, -1)
	balance(other, ip)
	time.Sleep(time.Second)
	if !ct.Admit(s, ip).Taken {
		t.Error("another node's refund did not show within a second")
	}
}
