package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func init() { rows["cli"] = cliRow }

// numbered joins n copies of format, each given its number.
func numbered(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

// routedPolicy has n routes under one for everything, which all pay one limit.
func routedPolicy(route string) func(n int) string {
	return func(n int) string {
		return "limits: {calls: {per: [ip], bucket: {rate: 60/1m}, on_failure: open}}\nroutes:\n" +
			"- {match: GET /health, limits: [], final: true}\n- {match: /, limits: [calls]}\n" + numbered(n-2, "- {limits: [calls], "+route+"}\n")
	}
}

// fullPolicy gives each of n routes four limits of its own. With 10,000 it is close to the 8 MiB that a policy may have.
func fullPolicy(n int) string {
	return "upstream: http://127.0.0.1:3000\nlimits:\n" + numbered(n, `  calls-%[1]d:
    per: [key]
    bucket: {rate: 30/1m, burst: 30}
    tiers: {pro: {rate: 600/1m, burst: 100}}
    on_failure: closed
  tokens-%[1]d:
    per: [tenant]
    unit: tokens
    window: {limit: 5000000, period: month, align: calendar, timezone: Europe/Paris}
    on_failure: closed
  time-%[1]d:
    per: [tenant]
    unit: time
    bucket: {rate: 1000ms/s, burst: 2h}
    on_failure: open
  running-%[1]d:
    per: [user]
    concurrency: {limit: 20}
    on_failure: local
`) + "routes:\n" + numbered(n, `  - name: execute-%[1]d
    match: POST /v1/service-%[1]d/{id}/execute
    auth: key
    scopes: [service-%[1]d:write]
    limits: [calls-%[1]d, tokens-%[1]d, time-%[1]d, running-%[1]d]
    cost: {tokens: {json: usage.total_tokens}}
    idempotency: {required: true}
`)
}

func wranglerConfig(n int) string {
	return numbered(n, "[[ratelimits]]\nname = \"LIMIT_%[1]d\"\nnamespace_id = \"%[1]d\"\nsimple = {limit = 30, period = 60}\n")
}

func apiDescription(n int) string {
	return "openapi: 3.1.0\npaths:\n" + numbered(n, `  /v1/service-%[1]d/{id}:
    get:
      operationId: read-%[1]d
      parameters: [{name: id, in: path, required: true, schema: {type: string}}]
      responses: {200: {description: The item, content: {application/json: {schema: {type: object}}}}}
`)
}

// cliRow times whole commands on files of 10, 1,000 and 10,000 items. It has no peer: its target is on how the time grows.
func cliRow(r *run) {
	dir := r.TempDir()
	testbed.WriteFile(r, dir, "weir.yaml", routedPolicy("match: /r%d")(10))
	fmt.Printf("\n%s: the whole command, with its output dropped\n", r.name)
	for _, c := range []struct {
		items, command string
		text           func(n int) string
	}{
		{"routes with four limits each", "check -c in.yaml", fullPolicy},
		{"routes with four limits each", "check --json -c in.yaml", fullPolicy},
		{"routes with four limits each", "explain POST /v1/service-7/42/execute -c in.yaml", fullPolicy},
		{"hosts", "check -c in.yaml", routedPolicy("match: h%d.example.com/")},
		{"query values", "check -c in.yaml", routedPolicy("match: /cmd, query: {cmd: c%d}")},
		{"routes of eight wildcards", "check -c in.yaml", routedPolicy(`match: "/{a}/{b}/{c}/{d}/r%d/{e}/{f}/{g}/{h...}"`)},
		{"bindings", "import wrangler in.toml --on-failure open", wranglerConfig},
		{"operations", "check --openapi in.yaml", apiDescription},
	} {
		r.Logf("weir %s", c.command)
		args := strings.Fields(c.command)
		file := args[slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "in.") })]
		millis := map[int]float64{}
		for _, n := range []int{10, 1000, 10_000} {
			text, times, peak := c.text(n), make([]time.Duration, min(r.rounds, 3)), int64(0)
			testbed.WriteFile(r, dir, file, text)
			for i := range times {
				times[i], peak = r.timeCommand(testbed.Command(r, dir, args...))
			}
			slices.Sort(times)
			millis[n] = times[len(times)/2].Seconds() * 1000
			r.Logf("  %d %s, %d KiB: %s ms, peak %d MiB", n, c.items, len(text)>>10, figure(millis[n]), peak)
		}
		r.atMost("  10,000 against 1,000", millis[10_000]/millis[1000], 15, "times the time")
	}
}

// timeCommand returns a command's time, and its peak memory in MiB.
func (r *run) timeCommand(cmd *exec.Cmd) (time.Duration, int64) {
	// Linux starts a child's peak at its parent's, so that is brought down first.
	debug.FreeOSMemory()
	r.check(os.WriteFile("/proc/self/clear_refs", []byte("5"), 0))
	start := time.Now()
	r.check(cmd.Run())
	return time.Since(start), cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
}
