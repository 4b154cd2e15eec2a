package main

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/testbed"
)

const oneLimitPolicy = `
upstream: %s
attributes: {tenant: {header: X-Tenant, trust: client}}
limits:
  calls: {per: [%s], bucket: {rate: 1000000/s, burst: 1000000}, on_failure: closed}
routes:
%s`

const everyPath = "  - {match: /, limits: [calls]}\n"

// Nothing in it refuses or queues, so that it does all its work for every request.
const realisticPolicy = `
upstream: %s
limits:
  calls:     {per: [key], bucket: {rate: 1000000/s, burst: 1000000}, on_failure: closed}
  time:      {per: [tenant], unit: time, bucket: {rate: 1000s/s, burst: 8h}, on_failure: closed}
  in-flight: {per: [tenant], concurrency: {limit: 1000}, on_failure: closed}
capacity: {concurrency: 1000}
routes:
  - {match: GET /health, limits: [], final: true}
  - {match: /, auth: key, limits: [calls, time, in-flight]}
`

// Each run of wrk starts somewhere else among 10,000,000 tenants, so nearly every request is a stranger's.
const strangers = `
local n, before, after
function init()
  math.randomseed(os.time()) n = math.random(10000000)
  before, after = wrk.format(nil, nil, {["X-Tenant"] = "@"}):match("(.*)@(.*)")
end
function request() n = (n + 1) %% %d return before .. n .. after end
`

func init() {
	rows["proxy-realistic"] = func(r *run) {
		api := sampleAPI(r)
		realistic := testbed.Serve(r, fmt.Sprintf(realisticPolicy, api))
		stdout, stderr, _ := testbed.Run(r, realistic.Dir, "keys", "create", "--tenant", "acme", "--json")
		var made struct{ Key string }
		if json.Unmarshal([]byte(stdout), &made) != nil {
			r.Fatalf("no key was made: %s", stderr)
		}
		plain, credential := weirProxy(r, api, 1_000_000, "s"), "Authorization: Bearer "+made.Key
		rates := r.compare("an API key, limits on calls, time and concurrency, and capacity; wrk -t1 -c64", perSecond,
			r.wrk("weir, realistic", realistic.URL, false, 0, "-H", credential),
			r.wrk("weir, one limit", plain, false, 0, "-H", credential))
		r.atMost("time a request, over one limit", 100*(rates[1]/rates[0]-1), 15, "%")
	}
	rows["proxy-routes"] = func(r *run) {
		api := sampleAPI(r)
		among := func(routes int) contender {
			var text strings.Builder
			for i := range routes - 1 {
				fmt.Fprintf(&text, "  - {match: 'GET /v%d/things%d/{id}/parts', limits: [calls]}\n", i%3, i)
			}
			text.WriteString("  - {match: 'GET /v1/orders/{id}/{part}', limits: [calls]}\n")
			return r.wrk(fmt.Sprintf("weir, %d routes", routes), testbed.Serve(r, fmt.Sprintf(oneLimitPolicy, api, "ip", &text)).URL+"/v1/orders/42", false, 0)
		}
		r.compare("wrk -t1 -c64", perSecond, among(10_000), among(10))
	}
	rows["proxy-keys"] = func(r *run) {
		api := sampleAPI(r)
		among := func(keys int) contender {
			// An hour's window keeps every caller that it has seen.
			policy := strings.Replace(fmt.Sprintf(oneLimitPolicy, api, "tenant", everyPath), "bucket: {rate: 1000000/s, burst: 1000000}", "window: {limit: 1000000000, period: 1h}", 1)
			script := testbed.WriteFile(r, r.TempDir(), "tenants.lua", fmt.Sprintf(strangers, keys))
			return r.wrk(fmt.Sprintf("weir, callers drawn from %d", keys), testbed.Serve(r, policy).URL, false, 0, "-s", script)
		}
		r.compare("wrk -t1 -c64", perSecond, among(10_000_000), among(1))
	}
}
