package dashboard

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/redisstore"
)

func TestLookingAtABalanceChangesNothing(t *testing.T) {
	for name, counters := range map[string]string{"memory": "memory", "redis": testbed.StartRedis(t).URL + "\nstore: {timeout: 5s}"} {
		t.Run(name, func(t *testing.T) {
			p, err := policy.Parse([]byte("counters: "+counters+`
attributes: {tenant: {header: X-Tenant, trust: client}, tier: {header: X-Tier, trust: client}}
limits:
  calls: {per: [tenant], bucket: {rate: 1000000/s, burst: 5}, tiers: {slow: {rate: 1/1d, burst: 9}}, on_failure: closed}
  daily: {per: [tenant], window: {limit: 7, period: 1d}, on_failure: closed}
  by-ip: {per: [ip], concurrency: {limit: 2}, on_failure: closed}
routes: [{match: /, limits: [calls, daily, by-ip]}]`), "")
			if err != nil {
				t.Fatal(err)
			}
			g, err := gate.New(p, gate.Options{Monitor: monitor.New(true), Counters: redisstore.Open, Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				t.Fatal(err)
			}
			defer g.Close()
			d, r := New(g, alias.NewSalt("")), httptest.NewRequest(http.MethodGet, "/", nil)
			look := func(caller map[string]string) []balance {
				answer, err := d.balances(&admin.Operator{Policy: p}, r, inquiry{caller})
				if err != nil {
					t.Fatal(err)
				}
				return answer.Balances
			}
			slow := map[string]string{"tenant": "acme", "tier": "slow"}
			if b := look(slow); len(b) != 2 || b[0].Remaining != 9 || b[1].Remaining != 7 || b[1].FullIn != 0 {
				t.Errorf("before any call: %+v", b)
			}
			r.Header = http.Header{"X-Tenant": {"acme"}, "X-Tier": {"slow"}}
			g.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				if b := look(map[string]string{"ip": "192.0.2.1"}); len(b) != 3 || !b[0].ByAddress || b[2].Remaining != 1 {
					t.Errorf("during the call: %+v", b)
				}
			})).ServeHTTP(httptest.NewRecorder(), r)
			for range 50 { // under these numbers the bucket would refill at once
				look(map[string]string{"tenant": "acme"})
			}
			if b := look(slow); !b[0].Known || b[0].Remaining != 8 || b[1].Remaining != 6 {
				t.Errorf("after one call: %+v", b)
			}
			if top := d.overview().Limits[0].Heaviest.Callers; len(top) != 1 || top[0].Tier != "slow" || top[0].Amount != 1 {
				t.Errorf("the ranking is %+v", top)
			}
		})
	}
}
