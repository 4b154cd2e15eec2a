package main

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	envoy "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weir/weir/internal/testbed"
)

func envoyRules(n int) string {
	return "domain: edge\ndescriptors:\n" + numbered(n, "- {key: user%d, rate_limit: {unit: hour, requests_per_unit: 1000000000}}\n")
}

func init() {
	// Both load the same file, count on the same Redis, and are asked by the same client.
	rows["envoy"] = func(r *run) {
		defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the client shares the cores, and should leave them to the services
		store := testbed.StartRedis(r)
		weir := func(counters string) string {
			return strings.TrimPrefix(decisionService(r, counters, 1).Listener("grpc"), "http://")
		}
		// The size of its pool is its one setting for a single Redis, and the best depends on the machine.
		peer := func(pool int) string {
			return testbed.StartRatelimit(r, store, []string{envoyRules(1)}, "GOGC=400", "LOG_LEVEL=ERROR", fmt.Sprint("REDIS_POOL_SIZE=", pool)).GRPC
		}
		onRedis, inMemory, small, large := weir(store.URL), weir("memory"), peer(2), peer(10)
		load := redisLoad{callers: 256, keys: 10_000}
		compare := func(client string, measure func(addr string) func() float64) {
			r.compare(fmt.Sprintf("the rate limit protocol on Redis, %d callers, %d keys, asked by %s", load.callers, load.keys, client), perSecond,
				contender{name: "weir", measure: measure(onRedis)},
				contender{name: "envoyproxy/ratelimit, pool of 2", measure: measure(small), target: 2},
				contender{name: "envoyproxy/ratelimit, pool of 10", measure: measure(large), target: 2},
				contender{name: "weir in memory", measure: measure(inMemory)})
		}
		// grpc-go's client costs about as much for each call as Weir does, on the same cores.
		compare("grpc-go", func(addr string) func() float64 { return load.rate(r, r.envoyClient(addr)) })
		compare("one thread of bare HTTP/2", func(addr string) func() float64 { return r.envoyFrames(addr, load, 1) })
	}
	rows["decide-stores"] = func(r *run) {
		const admit = `wrk.path = "/v1/admit" wrk.method = "POST" wrk.body = '{"method": "GET", "url": "/v1/r0/7", "attributes": {"ip": "192.0.2.1"}}'`
		store := testbed.StartRedis(r)
		for _, counters := range [][2]string{{"memory", "memory"}, {"Redis", store.URL}} {
			url := decisionService(r, counters[1], 1).Listener("decide")
			r.compare("other ways to ask, counters in "+counters[0]+", wrk -t1 -c64", perSecond,
				r.scripted("/auth", url, `wrk.path = "/auth" wrk.headers["X-Forwarded-Method"] = "GET" wrk.headers["X-Forwarded-Uri"] = "/v1/r0/7" wrk.headers["X-Forwarded-For"] = "192.0.2.1"`),
				r.scripted("/v1/admit", url, admit),
				r.scripted("/v1/admit, then /v1/settle (each counts)", url, `
					local tickets = {}
					local admit
					function init() admit = wrk.format("POST", "/v1/admit", nil, '{"limits": ["tokens"], "attributes": {"ip": "192.0.2.1"}}') end
					function request()
						local ticket = table.remove(tickets)
						return ticket and wrk.format("POST", "/v1/settle", nil, '{"ticket": "' .. ticket .. '", "costs": {"tokens": 7}}') or admit
					end
					function response(status, headers, body)
						local ticket = body:match('"ticket":"(.-)"')
						assert(ticket or body:find('"settled":true'), body)
						tickets[#tickets + 1] = ticket
					end`))
		}
	}
	rows["decide-scale"] = decideScale
}

// decideScale asks in each way with few and many routes or rules, and few and many callers. Each
// size has a service of its own, in memory, and the load generator does the same work for all.
func decideScale(r *run) {
	sizes := []struct{ routes, keys int }{{10, 1}, {10_000, 1}, {10, 10_000_000}, {10_000, 10_000_000}}
	services := make([]*testbed.Weir, len(sizes))
	for i, size := range sizes {
		services[i] = decisionService(r, "memory", size.routes)
	}
	for _, way := range []struct{ name, request string }{
		{name: "gRPC"},
		{"/auth", `wrk.format("GET", "/auth", {["X-Forwarded-Method"] = "GET", ["X-Forwarded-Uri"] = "/v1/r" .. n .. "/7", ["X-Forwarded-For"] = ip})`},
		{"/v1/admit", `wrk.format("POST", "/v1/admit", nil, '{"method": "GET", "url": "/v1/r' .. n .. '/7", "attributes": {"ip": "' .. ip .. '"}}')`},
		{"/json", `wrk.format("POST", "/json", nil, '{"domain": "edge", "descriptors": [{"entries": [{"key": "user' .. n .. '", "value": "' .. ip .. '"}]}]}')`},
	} {
		var all []contender
		for i, size := range sizes {
			name := fmt.Sprintf("%d routes and rules, keys from %d", size.routes, size.keys)
			if way.request == "" {
				addr := strings.TrimPrefix(services[i].Listener("grpc"), "http://")
				all = append(all, contender{name: name, measure: r.envoyFrames(addr, redisLoad{callers: 256, keys: size.keys}, size.routes)})
				continue
			}
			all = append(all, r.scripted(name, services[i].Listener("decide"), fmt.Sprintf(`
				local n = 0
				math.randomseed(os.time())
				function request()
					local k = math.random(0, %d)
					local ip = string.format("10.%%d.%%d.%%d", bit.rshift(k, 16), bit.band(bit.rshift(k, 8), 255), bit.band(k, 255))
					n = (n + 1) %% %d
					return %s
				end`, size.keys-1, size.routes, way.request)))
		}
		medians := r.compare(way.name, perSecond, all[0], all[1:]...)
		r.atMost("the slowest against the smallest", medians[0]/slices.Min(medians), 1.5, "times the cost")
	}
	for i, size := range sizes {
		r.Logf("peak memory with %d routes and rules, keys from %d: %.0f MiB", size.routes, size.keys, r.memory(services[i].Pid(), "VmHWM"))
	}
}

// decisionService has so many routes, and as many rules for Envoy.
func decisionService(r *run, counters string, routes int) *testbed.Weir {
	dir := r.TempDir()
	testbed.WriteFile(r, dir, "edge.yaml", envoyRules(routes))
	testbed.WritePolicy(r, dir, `
decide: {listen: 127.0.0.1:0, grpc_listen: 127.0.0.1:0, forward_auth: true, envoy_configs: [edge.yaml], envoy_on_failure: closed}
counters: `+counters+`
store: {timeout: 5s}
limits:
  calls: {per: [ip], window: {limit: 1000000000, period: 1h}, on_failure: closed}
  tokens: {per: [ip], unit: tokens, hold: 10, window: {limit: 1000000000, period: 1h}, on_failure: closed}
routes:
`+numbered(routes, "- {match: 'GET /v1/r%d/{id}', limits: [calls]}\n"))
	return testbed.ServeIn(r, dir)
}

func envoyRequest(rule int, user string) *rls.RateLimitRequest {
	return &rls.RateLimitRequest{Domain: "edge", Descriptors: []*envoy.RateLimitDescriptor{{Entries: []*envoy.RateLimitDescriptor_Entry{{Key: "user" + strconv.Itoa(rule), Value: user}}}}}
}

// envoyAdmitted is false for a request that was let through without being counted.
func envoyAdmitted(response *rls.RateLimitResponse) bool {
	return response.GetOverallCode() == rls.RateLimitResponse_OK && len(response.GetStatuses()) == 1 && response.GetStatuses()[0].GetLimitRemaining() > 0
}

func (r *run) envoyClient(addr string) redisDecider {
	// Like Envoy, it has fixed windows, and so sends no pings to size them.
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<24))
	r.check(err)
	r.Cleanup(func() { conn.Close() })
	client := rls.NewRateLimitServiceClient(conn)
	ask := func(key string) bool {
		response, err := client.ShouldRateLimit(context.Background(), envoyRequest(0, key))
		return err == nil && envoyAdmitted(response)
	}
	testbed.Eventually(r, addr+" to answer", func() bool { return ask("first") })
	return ask
}

// scripted is wrk with a Lua script.
func (r *run) scripted(name, url, script string) contender {
	return r.wrk(name, url, false, 0, "-s", testbed.WriteFile(r, r.TempDir(), "load.lua", script))
}
