// Package metrics gives a [weir.Gate] the Prometheus metrics of weir serve. It is
// a package of its own so that a program which wants none links no Prometheus.
package metrics

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/prom"
)

// Register is an option for [weir.New] that registers the gate's metrics with r,
// until the gate is closed. They cover its middleware, Admit and limiters.
//
// For two gates to share a registry, give each a label of its own with
// [prometheus.WrapRegistererWith].
func Register(r prometheus.Registerer) weir.Option {
	return func(o *gate.Options) {
		o.Monitor = monitor.New(false)
		o.Attach = func(g *gate.Gate) (func(), error) {
			collector := prom.Collector{Gate: g}
			if err := r.Register(collector); err != nil {
				return nil, fmt.Errorf("metrics: %w; give each gate a label of its own with prometheus.WrapRegistererWith", err)
			}
			return func() { r.Unregister(collector) }, nil
		}
	}
}
