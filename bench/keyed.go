package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/sqlstore"
)

func init() {
	for name, database := range map[string]func(*run) string{
		"sqlite":   func(*run) string { return "sqlite" },
		"postgres": func(r *run) string { return testbed.StartPostgres(r).URL },
	} {
		rows["keyed-"+name] = func(r *run) { keyedGrouping(r, database(r)) }
		rows["keyed-million-"+name] = func(r *run) { keyedMillion(r, database(r)) }
		rows["run-events-"+name] = func(r *run) { runEvents(r, database(r)) }
	}
}

const keyedRoutes = `
attributes: {tenant: {header: X-Tenant, trust: client}}
routes: [{match: /, limits: [], idempotency: {per: [tenant]}, runs: true}]
`

func keyedPolicy(r *run, database, namespace string) *policy.Policy {
	p, err := policy.Parse(fmt.Appendf(nil, "records: %q\nnamespace: %s%s", database, namespace, keyedRoutes), filepath.Join(r.TempDir(), "weir.yaml"))
	r.check(err)
	return p
}

func keyedGate(r *run, p *policy.Policy) *gate.Gate {
	g, err := gate.New(p, gate.Options{Records: sqlstore.Open})
	r.check(err)
	r.Cleanup(func() { _ = g.Close() })
	return g
}

// keyedLoad measures new keys through the middleware, in process. Each caller
// is a tenant, so that ungrouped transactions do not queue for one tenant's row.
func keyedLoad(r *run, g *gate.Gate, callers int) func() float64 {
	order := []byte(`{"id":"ord_0001","status":"paid","amount":1999,"currency":"usd","note":"` + strings.Repeat("x", 120) + `"}`)
	handler := g.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(order)
	}))
	measure := func(length time.Duration) float64 {
		var served, wrong atomic.Int64
		var all sync.WaitGroup
		start := time.Now()
		for caller := range callers {
			all.Go(func() {
				for tenant := strconv.Itoa(caller); time.Since(start) < length; served.Add(1) {
					request, _ := http.NewRequest(http.MethodPost, "http://api/orders", strings.NewReader(`{"amount":1999,"currency":"usd"}`))
					request.Header = http.Header{"X-Tenant": {tenant}, "Idempotency-Key": {rand.Text()}, "Content-Type": {"application/json"}}
					w := httptest.NewRecorder()
					if handler.ServeHTTP(w, request); w.Code != http.StatusCreated {
						wrong.Add(1)
					}
				}
			})
		}
		if all.Wait(); wrong.Load() > 0 {
			r.Fatalf("%d requests were refused", wrong.Load())
		}
		return float64(served.Load()) / time.Since(start).Seconds()
	}
	measure(300 * time.Millisecond) // connections and prepared statements
	return func() float64 { return measure(r.turn) }
}

func keyedGrouping(r *run, database string) {
	grouped, single := keyedGate(r, keyedPolicy(r, database, "grouped")), keyedGate(r, keyedPolicy(r, database, "single"))
	single.Ledger().Ungroup()
	for _, c := range []struct {
		callers int
		target  float64
	}{{64, 3}, {1, 0}} {
		r.compare(fmt.Sprintf("keyed requests, fsync on, %d at once", c.callers), perSecond,
			contender{name: "weir", measure: keyedLoad(r, grouped, c.callers)},
			contender{name: "one transaction per step", measure: keyedLoad(r, single, c.callers), target: c.target})
	}
}

func keyedMillion(r *run, database string) {
	full := keyedPolicy(r, database, "million")
	store, err := sqlstore.Open(full, slog.Default())
	r.check(err)
	head := make([]byte, 320) // about what the measured calls store
	_, _ = rand.Read(head)
	batch := make([]records.CallWrite, 20_000)
	for range 1_000_000 / len(batch) {
		for i := range batch {
			batch[i] = records.CallWrite{Fence: 1, Claim: true, State: records.Done, TTL: 24 * time.Hour, Head: head, Quota: 1, Tenant: "0", Route: "/"}
			_, _ = rand.Read(batch[i].ID[:])
		}
		written, err := store.WriteCalls(context.Background(), batch)
		if r.check(err); slices.ContainsFunc(written, func(w records.Written) bool { return !w.OK }) {
			r.Fatalf("a record was not stored")
		}
	}
	r.check(store.Close())
	// The same speed is taken to be within a tenth, which is less than runs differ by.
	r.compare("keyed requests with 1,000,000 records stored, 64 at once", perSecond,
		contender{name: "weir", measure: keyedLoad(r, keyedGate(r, full), 64)},
		contender{name: "weir on a new database", target: 0.9, measure: func() float64 {
			g := keyedGate(r, keyedPolicy(r, database, "n"+strings.ToLower(rand.Text())))
			defer g.Close()
			return keyedLoad(r, g, 64)()
		}})
}

// runEvents times each event from the handler's write to a follower's read.
func runEvents(r *run, database string) {
	const events = 100
	p, following, epoch := keyedPolicy(r, database, "weir"), make(chan struct{}), time.Now()
	var nodes [2]string
	for i := range nodes {
		server := httptest.NewServer(keyedGate(r, p).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			<-following
			for range events {
				time.Sleep(17 * time.Millisecond)
				fmt.Fprintf(w, "data: %d\n\n", time.Since(epoch))
			}
		})))
		r.Cleanup(server.Close)
		nodes[i] = server.URL
	}
	fmt.Printf("\n%s: delay of %d live events\n", r.name, events)
	for i, where := range []string{"the run's node", "another node"} {
		accepted := keyedSend(r, http.MethodPost, nodes[0], strings.NewReader(`{"mode":"task"}`))
		accepted.Body.Close()
		stream := keyedSend(r, http.MethodGet, nodes[i]+accepted.Header.Get("Location")+"/events", nil)
		following <- struct{}{}
		var delays []float64
		for lines := bufio.NewScanner(stream.Body); lines.Scan(); {
			if sent, err := strconv.Atoi(strings.TrimPrefix(lines.Text(), "data: ")); err == nil {
				delays = append(delays, (time.Since(epoch)-time.Duration(sent)).Seconds()*1000)
			}
		}
		if stream.Body.Close(); len(delays) != events {
			r.Fatalf("got %d events", len(delays))
		}
		slices.Sort(delays)
		r.atMost(fmt.Sprintf("on %s, median %s ms, slowest", where, figure(delays[events/2])), delays[events-1], 100, "ms")
	}
}

func keyedSend(r *run, method, url string, body io.Reader) *http.Response {
	request, _ := http.NewRequest(method, url, body)
	request.Header.Set("X-Tenant", "acme")
	response, err := http.DefaultClient.Do(request)
	r.check(err)
	return response
}
