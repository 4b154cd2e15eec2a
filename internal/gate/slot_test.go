package gate_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

func TestAKeyedWaiterWhoHangsUpLeavesTheQueueAndFreesItsKey(t *testing.T) {
	t.Parallel()
	for _, proxy := range []bool{true, false} {
		open := make(chan struct{})
		f := keyedSetup{records: "sqlite", proxy: proxy}.start(t, 1, `
capacity: {concurrency: 1, queue: {wait: 1m}}
limits: {calls: {per: [], window: {limit: 10, period: 1h}, on_failure: closed}}
routes: [{match: /, limits: [calls], idempotency: {per: [tenant], wait: 1m}}]`, func(http.ResponseWriter, *http.Request) { <-open })
		func() {
			defer close(open)
			ctx, hangUp := context.WithCancel(t.Context())
			defer hangUp()
			for waiting, key := range []string{"running", "waiting"} {
				go func() {
					if resp, err := f.client.Do(f.request(0, http.MethodPost, "/", strings.NewReader("order"), "Idempotency-Key", key).WithContext(ctx)); err == nil {
						resp.Body.Close()
					}
				}()
				testbed.Eventually(t, "a call to be "+key, func() bool {
					return f.calls.Load() == 1 && f.gates[0].Capacity().Upstreams[0].Waiting == waiting
				})
			}
			hangUp()
			testbed.Eventually(t, "the waiter to leave", func() bool { return f.gates[0].Capacity().Upstreams[0].Abandoned == 1 })
		}()
		if left := f.post(0, "/", "waiting", "order").expect(200, "").Header.Get("X-RateLimit-Remaining"); left != "8" {
			t.Errorf("%s calls remain, want 8", left)
		}
		f.post(0, "/", "running", "order").expect(200, "replayed")
		f.expectCalls(2)
	}
}
