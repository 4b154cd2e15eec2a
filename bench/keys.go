package main

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/sqlstore"
)

func init() {
	rows["keys-sqlite"] = func(r *run) { storedKeys(r, "sqlite", "sqlite") }
	rows["keys-postgres"] = func(r *run) { storedKeys(r, "PostgreSQL", testbed.StartPostgres(r).URL) }
}

const (
	keysStored   = 1_000_000
	secretLength = len("weir_sk_") + 64
	floodCallers = 1000
)

// countedStore counts a node's reads of the database.
type countedStore struct {
	records.Store
	reads atomic.Int64
}

func (c *countedStore) Changes(ctx context.Context, from records.Position, s func(*records.Secret), o func(*records.Override)) (records.Position, error) {
	c.reads.Add(1)
	return c.Store.Changes(ctx, from, s, o)
}

// A keyedNode is a gate, and an operator with a connection of its own.
type keyedNode struct {
	*run
	gate     *gate.Gate
	store    countedStore
	operator *admin.Operator
}

func storedKeys(r *run, database, where string) {
	fmt.Printf("\n1,000,000 API keys on %s\n", database)
	p, err := policy.Parse(fmt.Appendf(nil, "{records: %q, data_dir: %q, routes: [{match: /, auth: key, limits: []}]}", where, r.TempDir()), "")
	r.check(err)
	store, err := sqlstore.Open(p, nil)
	r.check(err)
	defer store.Close()
	n := &keyedNode{run: r, operator: &admin.Operator{Policy: p, Records: func(bool) (records.Store, error) { return store, nil }}}
	secrets := n.fill()

	before, start := liveHeap(), time.Now()
	n.gate, err = gate.New(p, gate.Options{Records: func(p *policy.Policy, log *slog.Logger) (_ records.Store, err error) {
		n.store.Store, err = sqlstore.Open(p, log)
		return &n.store, err
	}})
	r.check(err)
	defer n.gate.Close()
	r.Logf("a node starts in %.1f s, and holds %.0f B a key", time.Since(start).Seconds(), (liveHeap()-before)/keysStored)
	n.known(secrets)
	n.flood()
}

// fill imports the keys, and returns their secrets end to end.
func (n *keyedNode) fill() string {
	var secrets strings.Builder
	file := []byte("sha256,tenant,scopes\n")
	for i := range keysStored {
		secret := keys.NewSecret("weir_sk_")
		secrets.WriteString(secret)
		file = fmt.Appendf(file, "%x,tenant-%d,read write\n", keys.Hash(secret), i/10)
	}
	start := time.Now()
	_, err := n.operator.ImportCSV(context.Background(), "keys.csv", file)
	n.check(err)
	n.Logf("imported in %.1f s", time.Since(start).Seconds())
	return secrets.String()
}

// known goes through every key in turn, so that none of them stays in the processor's caches.
func (n *keyedNode) known(secrets string) {
	ctx, m, next := context.Background(), n.gate.Mirror(), 0
	start, reads := time.Now(), n.store.reads.Load()
	var turns []float64
	for range n.rounds {
		turns = append(turns, n.nanosPerOp(func(count int) {
			for range count {
				e, err := m.Check(ctx, secrets[next:next+secretLength])
				if err != nil || e.Scopes() == "" || e.Tenant()[0] != 't' {
					n.Fatalf("a known key got %v", err)
				}
				next = (next + secretLength) % len(secrets)
			}
		}))
	}
	slices.Sort(turns)
	n.atMost("checking a known key, with its hash and the clock", turns[len(turns)/2], 1000, "ns")
	n.atMost("queries meanwhile, which an idle node makes too", float64(n.store.reads.Load()-reads)/time.Since(start).Seconds(), 5, "a second")
}

// flood sends random keys through the middleware, while the operator makes and revokes real ones.
func (n *keyedNode) flood() {
	handler := n.gate.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	status := func(secret string) int {
		w, req := httptest.NewRecorder(), &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/"}, RemoteAddr: "192.0.2.1:1", Header: http.Header{"X-Api-Key": {secret}}}
		handler.ServeHTTP(w, req)
		return w.Code
	}
	before, start, reads := liveHeap(), time.Now(), n.store.reads.Load()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var callers sync.WaitGroup
	var sent atomic.Int64
	for range floodCallers {
		callers.Go(func() {
			for ; ctx.Err() == nil; sent.Add(1) {
				status(keys.NewSecret("weir_sk_"))
			}
		})
	}
	var slowestWrite, slowestUse, slowestRevocation time.Duration
	timed := func(slowest *time.Duration, f func()) {
		start := time.Now()
		f()
		*slowest = max(*slowest, time.Since(start))
	}
	change := func() {
		var k admin.Key
		var err error
		timed(&slowestWrite, func() { k, err = n.operator.CreateKey(context.Background(), admin.NewKey{Tenant: "new"}) })
		n.check(err)
		timed(&slowestUse, func() {
			if got := status(k.Secret); got != http.StatusOK {
				n.Fatalf("a new key got %d", got)
			}
		})
		_, err = n.operator.RevokeKey(context.Background(), k.ID, admin.Revocation{})
		n.check(err)
		timed(&slowestRevocation, func() {
			for status(k.Secret) == http.StatusOK {
				time.Sleep(time.Millisecond)
			}
		})
	}
	for time.Since(start) < time.Duration(n.rounds)*n.turn {
		change()
	}
	stop()
	callers.Wait()
	took := time.Since(start).Seconds()
	n.Logf("a flood from %d callers: %d random keys, %.0f a second", floodCallers, sent.Load(), float64(sent.Load())/took)
	n.atMost("queries meanwhile", float64(n.store.reads.Load()-reads)/took, 100, "a second")
	n.atMost("heap that it left", max(0, liveHeap()-before)/1e6, 2, "MB")
	n.Logf("at worst meanwhile, a key took %v to make and %v to work", slowestWrite.Round(time.Millisecond), slowestUse.Round(time.Millisecond))
	for range 4 { // with no flood to hurry the rounds
		change()
	}
	n.atMost("slowest revocation", float64(slowestRevocation.Milliseconds()), 2000, "ms")
}
