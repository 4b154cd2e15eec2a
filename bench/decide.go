package main

import (
	"context"
	"fmt"
	"runtime/debug"
	"strings"

	envoy "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weir/weir/internal/testbed"
)

const (
	envoyCallers = 256
	envoyKeys    = 10_000
	envoyRules   = "domain: edge\ndescriptors: [{key: user, rate_limit: {unit: hour, requests_per_unit: 1000000000}}]"
)

func init() {
	// Both load the same file, count on the same Redis, and are asked by the same client.
	rows["envoy"] = func(r *run) {
		defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the client shares the cores, and should leave them to the services
		store := testbed.StartRedis(r)
		weir := func(name, counters string) contender {
			return r.envoyLoad(name, strings.TrimPrefix(decisionService(r, counters).Listener("grpc"), "http://"), 0)
		}
		// The size of its pool is the one setting that matters, and the best depends on the machine.
		peer := func(pool int) contender {
			service := testbed.StartRatelimit(r, store, []string{envoyRules}, "GOGC=400", "LOG_LEVEL=ERROR", fmt.Sprint("REDIS_POOL_SIZE=", pool))
			return r.envoyLoad(fmt.Sprint("envoyproxy/ratelimit, pool of ", pool), service.GRPC, 2)
		}
		r.compare(fmt.Sprintf("the rate limit protocol on Redis, %d callers, %d keys", envoyCallers, envoyKeys), perSecond,
			weir("weir", store.URL), peer(1), peer(4), peer(10), weir("weir in memory", "memory"))
	}
	rows["decide"] = func(r *run) {
		const admit = `wrk.path = "/v1/admit" wrk.method = "POST" wrk.body = '{"method": "GET", "url": "/", "attributes": {"ip": "192.0.2.1"}}'`
		store := testbed.StartRedis(r)
		for _, counters := range [][2]string{{"memory", "memory"}, {"Redis", store.URL}} {
			url := decisionService(r, counters[1]).Listener("decide")
			r.compare("other ways to ask, counters in "+counters[0]+", wrk -t1 -c64", perSecond,
				r.scripted("/auth", url, `wrk.path = "/auth" wrk.headers["X-Forwarded-Method"] = "GET" wrk.headers["X-Forwarded-Uri"] = "/" wrk.headers["X-Forwarded-For"] = "192.0.2.1"`),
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
}

func decisionService(r *run, counters string) *testbed.Weir {
	dir := r.TempDir()
	testbed.WriteFile(r, dir, "edge.yaml", envoyRules)
	testbed.WritePolicy(r, dir, `
decide: {listen: 127.0.0.1:0, grpc_listen: 127.0.0.1:0, forward_auth: true, envoy_configs: [edge.yaml], envoy_on_failure: closed}
counters: `+counters+`
store: {timeout: 5s}
limits:
  calls: {per: [ip], window: {limit: 1000000000, period: 1h}, on_failure: closed}
  tokens: {per: [ip], unit: tokens, hold: 10, window: {limit: 1000000000, period: 1h}, on_failure: closed}
routes: [{match: /, limits: [calls]}]`)
	return testbed.ServeIn(r, dir)
}

// envoyLoad fails the row unless every request is counted and admitted.
func (r *run) envoyLoad(name, addr string, target float64) contender {
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	r.check(err)
	r.Cleanup(func() { conn.Close() })
	client := rls.NewRateLimitServiceClient(conn)
	ask := func(key string) bool {
		response, err := client.ShouldRateLimit(context.Background(), &rls.RateLimitRequest{
			Domain: "edge", Descriptors: []*envoy.RateLimitDescriptor{{Entries: []*envoy.RateLimitDescriptor_Entry{{Key: "user", Value: key}}}},
		})
		return err == nil && response.GetOverallCode() == rls.RateLimitResponse_OK && response.GetStatuses()[0].GetLimitRemaining() > 0
	}
	testbed.Eventually(r, name+" to answer", func() bool { return ask("first") })
	return contender{name: name, target: target, measure: redisLoad{callers: envoyCallers, keys: envoyKeys}.rate(r, ask)}
}

// scripted is wrk with a Lua script.
func (r *run) scripted(name, url, script string) contender {
	return r.wrk(name, url, false, 0, "-s", testbed.WriteFile(r, r.TempDir(), "load.lua", script))
}
