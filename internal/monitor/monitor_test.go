package monitor

import (
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/policy"
)

func limits(t *testing.T, header string) []*policy.Limit {
	t.Helper()
	p, err := policy.Parse([]byte(`
attributes: {tenant: {header: `+header+`, trust: client}}
limits: {calls: {per: [tenant], bucket: {rate: 1/s}, on_failure: open}}
routes: [{match: /, limits: [calls]}]`), "")
	if err != nil {
		t.Fatal(err)
	}
	return p.Limits
}

func TestHeavyCallersAreFoundAmongManyAndNeverOverstated(t *testing.T) {
	const calls = 200_000
	var r Ranking
	truth, zipf := map[string]int64{}, rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.2, 1, 1_000_000)
	for range calls {
		key := strconv.FormatUint(zipf.Uint64(), 10)
		truth[key]++
		r.add(key, nil, 1)
	}
	callers, total := r.Top(sets * ways)
	if total != calls || len(truth) < 20*sets*ways {
		t.Fatalf("a total of %d from %d callers", total, len(truth))
	}
	for i, c := range callers {
		if c.Amount > truth[c.Key] || c.Exact && c.Amount != truth[c.Key] {
			t.Errorf("%+v really made %d", c, truth[c.Key])
		}
		if i < 3 && (c.Key != strconv.Itoa(i) || c.Amount < truth[c.Key]*95/100) {
			t.Errorf("place %d went to %+v, and caller %[1]d made %[3]d", i, c, truth[strconv.Itoa(i)])
		}
	}
}

func TestARankingStaysSmallUnderAMillionCallers(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var r Ranking
	long, before := strings.Repeat("x", 8<<10), heap()
	for i := range 1_000_000 {
		key := strconv.Itoa(i)
		if i%100 == 1 {
			key += long
		} else if i%50 == 0 && i > 500_000 {
			key = "latecomer"
		}
		r.add(key, nil, 1)
	}
	if grown := heap() - before; grown > 256<<10 {
		t.Errorf("it took %d bytes", grown)
	}
	if top, _ := r.Top(1); top[0].Key != "latecomer" || top[0].Amount < 9000 || top[0].Exact {
		t.Errorf("got %.100v", top)
	}
}

func TestRankingsCoverTwoPeriodsAndPosturesAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, all := New(true), limits(t, "X-Tenant")
		m.Configure(all)
		m.Decided(&counter.Charge{Limit: all[0], Key: "a"}, Refused)
		m.Failed(all[0], policy.Open)
		for i, want := range []struct {
			total   int64
			inForce bool
		}{{1, true}, {1, true}, {0, false}} {
			f := m.Limits()[0]
			if _, total := f.MostRefused.Top(1); total != want.total || f.InForce[0] != want.inForce || f.Decisions[Refused] != 1 {
				t.Errorf("after %d turns: %d refusals in %+v", i, total, f)
			}
			time.Sleep(40 * time.Second)
			m.Turn()
		}
	})
}

func TestAReloadKeepsFiguresUnlessCallersAreReadFromElsewhere(t *testing.T) {
	m, old := New(true), limits(t, "X-Token")
	m.Configure(old)
	late := &counter.Charge{Limit: old[0], Key: "a secret"}
	m.Charged(late, 5)
	m.Configure(limits(t, "X-Token"))
	if m.Charged(late, 2); m.Limits()[0].Charged != 7 {
		t.Errorf("got %+v", m.Limits())
	}
	if m.Charged(late, -3); m.Limits()[0].Charged != 7 {
		t.Errorf("a counter fell: %+v", m.Limits())
	}
	m.Configure(limits(t, "X-Tenant"))
	if m.Charged(late, 1); m.Limits()[0].Heaviest.Used() {
		t.Error("a token would be shown as a tenant")
	}
}
