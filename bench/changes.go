package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func init() {
	rows["changes-sqlite"] = func(r *run) { spreadChanges(r, "sqlite") }
	rows["changes-postgres"] = func(r *run) { spreadChanges(r, testbed.StartPostgres(r).URL) }
}

const changesPolicy = `
upstream: %s
records: %q
data_dir: %q
counters: %s
keys: {failures: {limit: 1000000, period: 1h}}
limits: {calls: {per: [key], window: {limit: 1000000, period: 1h}, tiers: {pro: {limit: 2000000}}, on_failure: closed}}
routes: [{match: /, auth: key, limits: [calls]}]
`

// spreadChanges times each change from the start of its command until the last of three gateways obeys it.
func spreadChanges(r *run, database string) {
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	r.Cleanup(upstream.Close)
	text := fmt.Sprintf(changesPolicy, upstream.URL, database, r.TempDir(), testbed.StartRedis(r).URL)
	nodes := []*testbed.Weir{testbed.Serve(r, text), testbed.Serve(r, text), testbed.Serve(r, text)}
	command := func(line string) string {
		stdout, stderr, exit := testbed.Run(r, nodes[0].Dir, strings.Fields(line)...)
		if exit != 0 {
			r.Fatalf("weir %s: %s", line, stderr)
		}
		return stdout
	}
	// await calls each node until its status and limit, as in "200 50", begin with wanted.
	await := func(key, wanted string) {
		for _, node := range nodes {
			testbed.Eventually(r, "the answer "+wanted, func() bool {
				request, _ := http.NewRequest(http.MethodGet, node.URL, nil)
				request.Header.Set("X-Api-Key", key)
				response, err := http.DefaultClient.Do(request)
				r.check(err)
				response.Body.Close()
				return strings.HasPrefix(fmt.Sprint(response.StatusCode, " ", response.Header.Get("X-RateLimit-Limit")), wanted)
			})
		}
	}
	changes := []struct {
		name, command, wanted string
		slowest               time.Duration
	}{
		{name: "tier change", command: "keys update %s --tier pro", wanted: "200 2000000"},
		{name: "override", command: "override set calls key=%s --limit 3000000", wanted: "200 3000000"},
		{name: "block", command: "override block calls key=%s", wanted: "403"},
		{name: "revocation", command: "keys revoke %s", wanted: "401"},
	}
	for range r.rounds {
		var made struct{ ID, Key string }
		r.check(json.Unmarshal([]byte(command("keys create --tenant acme --json")), &made))
		await(made.Key, "200 1000000")
		for i, c := range changes {
			start := time.Now()
			command(fmt.Sprintf(c.command, made.ID))
			await(made.Key, c.wanted)
			changes[i].slowest = max(c.slowest, time.Since(start))
		}
	}
	fmt.Printf("\n%s: from the start of a command until three gateways obey it\n", r.name)
	for _, c := range changes {
		r.atMost("slowest "+c.name, float64(c.slowest.Milliseconds()), 2000, "ms")
	}
}
