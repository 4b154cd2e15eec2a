package main

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/testbed"
)

// Weir tunes its garbage collector, so the peers in Go run with theirs tuned too.
const usualGC, tunedGC = "GOGC=100", "GOGC=400"

// Each proxy stands before the same nginx, and counts by client address. As it comes, Weir
// alone also writes five limit headers, so each row has a second table in which it writes none.
func init() {
	rows["proxy-admitted"] = func(r *run) {
		const allowed = 1_000_000
		api := sampleAPI(r)
		load := func(name, url string, target float64) contender { return r.wrk(name, url, false, target) }
		peers := []contender{
			load("Traefik", traefikProxy(r, api, allowed, "s", usualGC, false), 2),
			load("Traefik, "+tunedGC, traefikProxy(r, api, allowed, "s", tunedGC, false), 2),
			load("Traefik fastProxy, "+tunedGC, traefikProxy(r, api, allowed, "s", tunedGC, true), 1.3),
			load("nginx", nginxProxy(r, api, allowed, "s"), 0.5),
		}
		r.compare("a limit that admits all, wrk -t1 -c64", perSecond, load("weir", weirProxy(r, api, allowed, "s"), 0),
			append(peers, load("Caddy with no limit, "+tunedGC, caddyProxy(r, api), 0))...)
		r.compare(sameHeaders, perSecond, load("weir, headers: []", reticentProxy(r, api, allowed, "s"), 0), peers...)
	}
	rows["proxy-refused"] = func(r *run) {
		api := sampleAPI(r)
		load := func(name, url string, target float64) contender { return r.wrk(name, url, true, target) }
		peers := []contender{
			load("Traefik", traefikProxy(r, api, 1, "m", usualGC, false), 1.3),
			load("Traefik, "+tunedGC, traefikProxy(r, api, 1, "m", tunedGC, false), 1.3),
			load("nginx", nginxProxy(r, api, 1, "m"), 0),
		}
		r.compare("a limit that is spent, wrk -t1 -c64", perSecond, load("weir", weirProxy(r, api, 1, "m"), 0), peers...)
		r.compare(sameHeaders, perSecond, load("weir, headers: []", reticentProxy(r, api, 1, "m"), 0), peers...)
	}
}

const sameHeaders = "the same, with no limit headers, as the peers write none"

func reticentProxy(r *run, api string, calls int, period string) string {
	return testbed.Serve(r, fmt.Sprintf(`
upstream: %s
headers: []
limits: {calls: {per: [ip], bucket: {rate: %d/1%s}, on_failure: closed}}
routes: [{match: /, limits: [calls]}]`, api, calls, period)).URL
}

func sampleAPI(r *run) string {
	return testbed.Nginx(r, 1, "default_type application/json;", `return 200 '{"hello":"world"}';`)
}

func weirProxy(r *run, api string, calls int, period string) string {
	return testbed.StartWeir(r, testbed.Command(r, r.TempDir(), "serve", "--listen", "127.0.0.1:0", "--upstream", api, "--limit", fmt.Sprintf("%d/1%s", calls, period))).URL
}

func nginxProxy(r *run, api string, calls int, period string, more ...string) string {
	return testbed.Nginx(r, runtime.NumCPU(), fmt.Sprintf(`
		limit_req_zone $binary_remote_addr zone=calls:1m rate=%dr/%s;
		limit_req_status 429;
		upstream api { server %s; keepalive 256; keepalive_requests 1000000000; }`, calls, period, strings.TrimPrefix(api, "http://")), fmt.Sprintf(`
		location / {
			limit_req zone=calls burst=%d nodelay;
			proxy_pass http://api;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_set_header X-Forwarded-For $remote_addr;
			%s
		}`, calls, strings.Join(more, " ")))
}

func traefikProxy(r *run, api string, calls int, period, gc string, fast bool) string {
	_, url := startTraefik(r, api, calls, period, gc, fast)
	return url
}

func startTraefik(r *run, api string, calls int, period, gc string, fast bool) (*testbed.Process, string) {
	dir, addr := r.TempDir(), testbed.FreeAddr(r)
	routes := testbed.WriteFile(r, dir, "routes.yaml", fmt.Sprintf(`http:
  routers: {api: {rule: 'PathPrefix("/")', service: api, middlewares: [calls]}}
  middlewares: {calls: {rateLimit: {average: %d, burst: %[1]d, period: 1%s}}}
  services: {api: {loadBalancer: {servers: [{url: %q}]}}}
`, calls, period, api))
	args := []string{
		"--entrypoints.web.address=" + addr, "--providers.file.filename=" + routes, "--serverstransport.maxidleconnsperhost=256",
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=ERROR",
	}
	if fast {
		args = append(args, "--experimental.fastproxy=true")
	}
	return goPeer(r, dir, addr, gc, "traefik", args...)
}

func caddyProxy(r *run, api string) string {
	dir, addr := r.TempDir(), testbed.FreeAddr(r)
	config := testbed.WriteFile(r, dir, "caddy.json", fmt.Sprintf(`{"admin": {"disabled": true, "config": {"persist": false}},
"apps": {"http": {"servers": {"api": {"listen": [%q], "automatic_https": {"disable": true}, "routes": [{"handle": [{"handler": "reverse_proxy",
"upstreams": [{"dial": %q}], "transport": {"protocol": "http", "compression": false, "keep_alive": {"max_idle_conns_per_host": 256}}}]}]}}}}}`, addr, strings.TrimPrefix(api, "http://")))
	_, url := goPeer(r, dir, addr, tunedGC, "caddy", "run", "--config", config)
	return url
}

// goPeer starts a peer that is written in Go.
func goPeer(r *run, dir, addr, gc, program string, args ...string) (*testbed.Process, string) {
	cmd := exec.Command(testbed.Program(r, program), args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), gc, "HOME="+dir, "XDG_CONFIG_HOME="+dir, "XDG_DATA_HOME="+dir)
	url := "http://" + addr
	peer := testbed.Start(r, cmd)
	peer.Await("serve its route", func() bool {
		resp, err := http.Get(url)
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	})
	return peer, url
}

// wrk loads url, and fails the row unless the replies were all refusals or all successes, as expected.
func (r *run) wrk(name, url string, refused bool, target float64, more ...string) contender {
	program, seconds := testbed.Program(r, "wrk"), strconv.Itoa(int(math.Ceil(r.turn.Seconds())))
	return contender{name: name, target: target, measure: func() float64 {
		out, err := exec.Command(program, append(more, "-t1", "-c64", "-d"+seconds, url+"/hello")...).CombinedOutput()
		r.check(err)
		number := func(pattern string) (n float64) {
			if m := regexp.MustCompile(pattern).FindSubmatch(out); m != nil {
				n, _ = strconv.ParseFloat(string(m[1]), 64)
			}
			return n
		}
		unexpected, allowed := number(`Non-2xx or 3xx responses: (\d+)`), 0.0
		if refused {
			unexpected, allowed = number(`(\d+) requests in`)-unexpected, 3 // the burst, and a refill
		}
		rate := number(`Requests/sec:\s+([\d.]+)`)
		if rate == 0 || unexpected > allowed || strings.Contains(string(out), "Socket errors") {
			r.Fatalf("%s did not do the work:\n%s", name, out)
		}
		return rate
	}}
}
