//go:build unix

package main

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/redisstore"
)

func init() {
	rows["redis-crowd"] = func(r *run) { r.onRedis(redisLoad{callers: 256, keys: 10_000, limits: 1, target: 2}) }
	rows["redis-lone"] = func(r *run) { r.onRedis(redisLoad{callers: 1, keys: 10_000, limits: 1, target: 1}) }
	rows["redis-64"] = func(r *run) { r.onRedis(redisLoad{callers: 64, keys: 10_000, limits: 1}) }
	rows["redis-hot"] = func(r *run) { r.onRedis(redisLoad{callers: 256, keys: 1, limits: 1}) }
	rows["redis-three"] = func(r *run) { r.onRedis(redisLoad{callers: 256, keys: 10_000, limits: 3}) }
	rows["redis-cluster"] = redisCluster
	rows["redis-frozen"] = redisFrozen
	rows["redis-memory"] = redisMemory
}

// redisBurst is never reached, and refills too slowly for any bucket to be full, so every decision is a write.
const (
	redisBurst  = 100_000_000
	redisBucket = "bucket: {rate: 1/1s, burst: 100000000}"
	redisWindow = "window: {limit: 100000000, period: 1h}"
)

// A redisDecider makes one decision, and reports whether it admitted.
type redisDecider func(key string) bool

type redisLoad struct {
	callers, keys, limits int
	target                float64
}

// rate is the decisions a second. Every one must admit, so a timeout cannot pass for speed.
func (l redisLoad) rate(r *run, decide redisDecider) func() float64 {
	keys := make([]string, l.keys)
	for i := range keys {
		keys[i] = "user-" + strconv.Itoa(i)
	}
	return func() float64 {
		admitted, refused, took := redisCrowd(l.callers, r.turn, keys, decide)
		if refused > 0 {
			r.Fatalf("%d decisions were refused or failed", refused)
		}
		return float64(admitted) / took.Seconds()
	}
}

func redisCrowd(callers int, length time.Duration, keys []string, decide redisDecider) (admitted, refused int64, took time.Duration) {
	var yes, no atomic.Int64
	var stop atomic.Bool
	var crowd sync.WaitGroup
	start := time.Now()
	for caller := range callers {
		crowd.Go(func() {
			var calls, failures int64
			for i := caller * len(keys) / callers; !stop.Load(); i++ {
				if calls++; !decide(keys[i%len(keys)]) {
					failures++
				}
			}
			yes.Add(calls - failures)
			no.Add(failures)
		})
	}
	time.Sleep(length)
	stop.Store(true)
	crowd.Wait()
	return yes.Load(), no.Load(), time.Since(start)
}

// weirOnRedis decides through the public API. store is the policy's setting of that name.
func (r *run) weirOnRedis(url, store, shape string, limits int) redisDecider {
	limit := "{per: [user], " + shape + ", on_failure: closed}"
	names := []string{"a", "b", "c"}
	p, err := weir.ParsePolicy(fmt.Appendf(nil, `
counters: %s
store: %s
attributes: {user: {app: true}}
limits: {a: %s, b: %[3]s, c: %[3]s}
routes: [{match: /, limits: []}]`, url, store, limit))
	r.check(err)
	gate, err := weir.New(p, weir.WithCounters(redisstore.Open), weir.WithLogger(slog.New(slog.DiscardHandler)))
	r.check(err)
	r.Cleanup(func() { gate.Close() })
	if limits > 1 {
		return func(key string) bool {
			d, err := gate.Admit(context.Background(), weir.Work{Limits: names[:limits], Attributes: map[string]string{"user": key}})
			if err != nil {
				return false
			}
			d.Done()
			return d.Admitted
		}
	}
	one, err := gate.Limiter(names[0])
	r.check(err)
	return func(key string) bool { return one.Allow(context.Background(), key).Allowed }
}

// redisPatient is as long as the peers wait, so that a hiccup of the machine does not end a row.
const redisPatient = "{timeout: 5s}"

// ulule counts fixed windows. The peers take one call for each limit, and are not atomic across them.
func (r *run) ulule(client ululeredis.Client, limits int) redisDecider {
	var each []*limiter.Limiter
	for i := range limits {
		store, err := ululeredis.NewStoreWithOptions(client, limiter.StoreOptions{Prefix: "ulule" + strconv.Itoa(i)})
		r.check(err)
		each = append(each, limiter.New(store, limiter.Rate{Limit: redisBurst, Period: time.Hour}))
	}
	return func(key string) bool {
		return !slices.ContainsFunc(each, func(l *limiter.Limiter) bool {
			got, err := l.Get(context.Background(), key)
			return err != nil || got.Reached
		})
	}
}

func redisRate(l *redis_rate.Limiter, limits int) redisDecider {
	prefixes := []string{"", "b:", "c:"}[:limits]
	return func(key string) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool {
			got, err := l.Allow(context.Background(), prefix+key, redis_rate.Limit{Rate: 1, Period: time.Second, Burst: redisBurst})
			return err != nil || got.Allowed == 0
		})
	}
}

func (r *run) redisClient(server *testbed.Redis) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Protocol: 2})
	r.Cleanup(func() { client.Close() })
	return client
}

func (r *run) pipelined(server *testbed.Redis, o *redis.AutoPipelineOptions) *redis.AutoPipeliner {
	pipeline, err := r.redisClient(server).AutoPipelineWithOptions(o)
	r.check(err)
	return pipeline
}

// onRedis compares like with like: windows with ulule/limiter, and buckets with redis_rate.
func (r *run) onRedis(l redisLoad) {
	server := testbed.StartRedis(r)
	peer := func(name string, decide redisDecider) contender { return contender{name, l.rate(r, decide), l.target} }
	compare := func(shape string, peers ...contender) {
		kind, _, _ := strings.Cut(shape, ":")
		r.compare(fmt.Sprintf("exact decisions on Redis, %ss; callers %d, keys %d, limits a request %d", kind, l.callers, l.keys, l.limits), perSecond,
			peer("weir", r.weirOnRedis(server.URL, redisPatient, shape, l.limits)), peers...)
	}
	if l.callers == 1 {
		compare(redisBucket, peer("redis_rate", redisRate(redis_rate.NewLimiter(r.redisClient(server)), l.limits)))
		return
	}
	standard := redis.DefaultBlockingAutoPipelineOptions
	tuned := func(batches int) *redis.AutoPipeliner {
		return r.pipelined(server, &redis.AutoPipelineOptions{MaxBatchSize: l.callers / batches, MaxConcurrentBatches: batches, Unordered: true})
	}
	compare(redisWindow,
		peer("ulule/limiter, AutoPipeline()", r.ulule(r.pipelined(server, standard()), l.limits)),
		peer("ulule/limiter, 2 batches at once", r.ulule(tuned(2), l.limits)),
		peer("ulule/limiter, 4 batches at once", r.ulule(tuned(4), l.limits)))
	compare(redisBucket, peer("redis_rate, 2 batches at once", redisRate(redis_rate.NewLimiter(tuned(2)), l.limits)))
}

func redisCluster(r *run) {
	cluster, l := testbed.RedisCluster(r), redisLoad{callers: 256, keys: 10_000, limits: 1}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Masters[0].Addr}, Protocol: 2})
	r.Cleanup(func() { client.Close() })
	pipeline, err := client.AutoPipeline()
	r.check(err)
	r.compare("exact decisions on three masters of a Cluster; callers 256, keys 10000", perSecond,
		contender{name: "weir", measure: l.rate(r, r.weirOnRedis(cluster.URL, redisPatient, redisWindow, 1))},
		contender{name: "ulule/limiter, AutoPipeline", measure: l.rate(r, r.ulule(pipeline, 1))})
}

func redisFrozen(r *run) {
	logging.Disable()
	server := testbed.StartRedis(r)
	decide, peer := r.weirOnRedis(server.URL, "{timeout: 100ms}", redisBucket, 1), redisRate(redis_rate.NewLimiter(r.redisClient(server)), 1)
	keys := []string{"a", "b", "c"}
	redisCrowd(256, r.turn/4, keys, decide)
	peer("a")
	waits := func(callers, each int) []time.Duration {
		all := make([]time.Duration, callers*each)
		var crowd sync.WaitGroup
		for mine := range slices.Chunk(all, each) {
			crowd.Go(func() {
				for i := range mine {
					start := time.Now()
					decide("a")
					mine[i] = time.Since(start)
				}
			})
		}
		crowd.Wait()
		slices.Sort(all)
		return all
	}
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc) / (1 << 20)
	}

	before := heap()
	server.Freeze()
	frozen, answered := time.Now(), make(chan time.Duration, 1)
	go func() {
		peer("a")
		answered <- time.Since(frozen)
	}()
	fmt.Printf("\n%s: Redis is frozen; callers 256, timeout 100 ms\n", r.name)
	r.atMost("slowest first answer", slices.Max(waits(256, 1)).Seconds()*1e3, 100, "ms")
	later := waits(256, 100)
	r.atMost("99th percentile once the breaker is open", later[len(later)*99/100].Seconds()*1e3, 1, "ms")
	admitted, refused, _ := redisCrowd(256, time.Duration(r.rounds)*r.turn, keys, decide)
	if admitted > 0 {
		r.Fatalf("a closed limit admitted %d", admitted)
	}
	r.atMost(fmt.Sprintf("heap growth after %d more", refused), max(0, heap()-before), 1, "MiB")
	select {
	case took := <-answered:
		r.Logf("redis_rate answered its one caller after %.1f s", took.Seconds())
	default:
		r.Logf("redis_rate had not answered its one caller after %.1f s", time.Since(frozen).Seconds())
	}
}

func redisMemory(r *run) {
	const callers = 200_000
	server := testbed.StartRedis(r)
	used := func() float64 {
		n, err := strconv.ParseFloat(server.Client.InfoMap(context.Background(), "memory").Item("Memory", "used_memory"), 64)
		r.check(err)
		return n
	}
	fmt.Printf("\n%s: the server's memory for each of %d callers\n", r.name, callers)
	for _, shape := range []string{"bucket: {rate: 1/1h, burst: 5}", "window: {limit: 5, period: 1h}", "concurrency: {limit: 5}"} {
		server.Do("flushall")
		p, err := weir.ParsePolicy(fmt.Appendf(nil, `
counters: %s
store: {timeout: 5s, lease: 1h}
limits: {a: {per: [ip], %s, on_failure: closed}}
routes: [{match: /, limits: [a]}]`, server.URL, shape))
		r.check(err)
		gate, err := weir.New(p, weir.WithCounters(redisstore.Open), weir.WithLogger(slog.New(slog.DiscardHandler)))
		r.check(err)
		before := used()
		var next atomic.Int64
		var crowd sync.WaitGroup
		for range 256 {
			crowd.Go(func() {
				for i := next.Add(1); i <= callers; i = next.Add(1) {
					work := weir.Work{Limits: []string{"a"}, Attributes: map[string]string{"ip": fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)}}
					_, _ = gate.Admit(context.Background(), work) // the keys are counted below
				}
			})
		}
		crowd.Wait()
		if keys := server.Do("dbsize").(int64); keys < callers {
			r.Fatalf("only %d keys were stored", keys)
		}
		r.Logf("%s: %.0f bytes", shape, (used()-before)/callers)
		r.check(gate.Close())
	}
}
