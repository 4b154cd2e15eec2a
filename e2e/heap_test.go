package e2e

import (
	"flag"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/sqlstore"
)

var heapCallers = flag.Int64("callers", 2400, "how many callers, each with an idempotency key, the heap test makes")

// It is not parallel, because it measures this process's heap.
func TestHeapLevelsOffUnderEverNewCallersAndIdempotencyKeys(t *testing.T) {
	policy, err := weir.ParsePolicy([]byte("data_dir: " + t.TempDir() + `
sizes: {idempotency_key: 16KiB}
attributes: {tenant: {header: X-Tenant, trust: client}}
limits: {calls: {per: [tenant], bucket: {rate: 5/1h}, max_keys: 100, on_failure: closed}}
routes: [{match: /, limits: [calls], idempotency: {per: [tenant], lease: 1m}}]`))
	if err != nil {
		t.Fatal(err)
	}
	gate, err := weir.New(policy, weir.WithRecords(sqlstore.Open), weir.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	handler := gate.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	var made atomic.Int64
	heapAfter := func(callers int64) int64 {
		var crowd sync.WaitGroup
		for range 64 {
			crowd.Go(func() {
				for n := made.Add(1); n <= callers && !t.Failed(); n = made.Add(1) {
					name := strconv.FormatInt(n, 10)
					if n%10 == 0 {
						name += strings.Repeat("x", 8<<10)
					}
					r, w := httptest.NewRequest(http.MethodPost, "/", nil), httptest.NewRecorder()
					r.Header = http.Header{"X-Tenant": {name}, "Idempotency-Key": {name}}
					if handler.ServeHTTP(w, r); w.Code != http.StatusOK {
						t.Errorf("caller %d got %d %s", n, w.Code, w.Body)
					}
				}
			})
		}
		crowd.Wait()
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	warm := heapAfter(600)
	grown := heapAfter(*heapCallers) - warm
	if t.Logf("the heap grew by %d bytes", grown); grown > 200<<10 {
		t.Error("that is too much for tables that were already full")
	}
}
