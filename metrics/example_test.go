package metrics_test

import (
	"context"
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/metrics"
)

func ExampleRegister() {
	policy, err := weir.ParsePolicy([]byte(`
limits: {calls: {per: [ip], window: {limit: 1, period: 1h}, on_failure: closed}}
routes: [{match: /, limits: [calls]}]`))
	if err != nil {
		log.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	gate, err := weir.New(policy, metrics.Register(registry))
	if err != nil {
		log.Fatal(err)
	}
	defer gate.Close()

	calls, _ := gate.Limiter("calls")
	for range 3 {
		calls.Allow(context.Background(), "192.0.2.1")
	}
	fmt.Println(gather(registry)["weir_decisions_total calls refused"])
	// Output: 2
}
