package main

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const observedPolicy = `
upstream: %s
%s
attributes: {tenant: {header: X-Tenant, trust: client}}
limits:
  calls:  {per: [tenant], bucket: {rate: 1000000/s, burst: 1000000}, on_failure: closed}
  by-ip:  {per: [ip], bucket: {rate: 1000000/s, burst: 1000000}, on_failure: closed}
routes: [{match: /, limits: [calls, by-ip]}]
`

// With 10,000 tenants in turn, every call takes a place in a ranking from another: the dearest case.
const tenantsInTurn = `
local requests, n = {}, 0
function init() for i = 1, 10000 do requests[i] = wrk.format(nil, nil, {["X-Tenant"] = "tenant-" .. i}) end end
function request() n = n % #requests + 1 return requests[n] end
`

// A few percent is less than throughput varies from one turn to the next. So the
// gateways are loaded at the same moment, each round has new processes, and what is
// compared is their processor time a request. A second plain gateway shows what noise is left.
func init() {
	rows["observed"] = func(r *run) {
		api, script := sampleAPI(r), testbed.WriteFile(r, r.TempDir(), "tenants.lua", tenantsInTurn)
		var plain, control, observed []float64
		for round := range r.rounds {
			micros := r.processorTimes(api, script, round)
			plain = append(plain, micros[0])
			control, observed = append(control, 100*(micros[1]/micros[0]-1)), append(observed, 100*(2*micros[2]/(micros[0]+micros[1])-1))
		}
		median := func(s []float64) float64 {
			slices.Sort(s)
			return (s[len(s)/2] + s[(len(s)-1)/2]) / 2
		}
		fmt.Printf("\n%s: processor time a request, with metrics and top callers on two limits, each read once a second\n", r.name)
		r.Logf("with neither: %.1f µs", median(plain))
		r.Logf("a second gateway with neither: %+.1f%% (%+.1f to %+.1f)", median(control), slices.Min(control), slices.Max(control))
		r.Logf("with both: %+.1f%% (%+.1f to %+.1f)", median(observed), slices.Min(observed), slices.Max(observed))
		r.atMost("what they cost", median(observed), 5, "%")
	}
}

// processorTimes returns the microseconds a request of two plain gateways and an observed one.
func (r *run) processorTimes(api, script string, round int) (micros [3]float64) {
	var commands [3]*exec.Cmd
	var gateways [3]*testbed.Weir
	for i, admin := range []string{"", "", "admin: {listen: 127.0.0.1:0}"} {
		dir := r.TempDir()
		testbed.WritePolicy(r, dir, fmt.Sprintf(observedPolicy, api, admin))
		commands[i] = testbed.Command(r, dir, "serve")
		gateways[i] = testbed.StartWeir(r, commands[i])
	}
	wrk, seconds := testbed.Program(r, "wrk"), int(math.Ceil(3*r.turn.Seconds()))
	var outputs [3][]byte
	var loads sync.WaitGroup
	for i := range gateways {
		i = (i + round) % len(gateways)
		loads.Go(func() { // a failure shows in the output
			outputs[i], _ = exec.Command(wrk, "-t1", "-c32", "-d"+strconv.Itoa(seconds), "-s", script, gateways[i].URL).CombinedOutput()
		})
	}
	for range seconds {
		time.Sleep(time.Second)
		for _, path := range []string{"/metrics", "/api/dashboard/overview"} {
			reply, err := http.Get(gateways[2].AdminURL + path)
			r.check(err)
			body, _ := io.ReadAll(reply.Body)
			if reply.Body.Close(); !regexp.MustCompile(`outcome="admitted"} [1-9]|tenant-\d`).Match(body) {
				r.Fatalf("%s shows no traffic: %s", path, body)
			}
		}
	}
	loads.Wait()
	for i, out := range outputs {
		found := regexp.MustCompile(`(\d+) requests in`).FindSubmatch(out)
		if gateways[i].Stop(); found == nil || regexp.MustCompile(`Non-2xx|Socket errors`).Match(out) {
			r.Fatalf("a gateway did not do the work:\n%s", out)
		}
		requests, _ := strconv.ParseFloat(string(found[1]), 64)
		state := commands[i].ProcessState
		micros[i] = float64((state.UserTime() + state.SystemTime()).Microseconds()) / requests
	}
	return micros
}
