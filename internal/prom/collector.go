// Package prom shows a gate's figures to Prometheus. It keeps none of its own,
// and reads them only when it is scraped. Every label's value comes from the
// policy or from a fixed list, so no caller can add a series.
package prom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
)

type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

var families []*prometheus.Desc

func declare(kind prometheus.ValueType, name, help string, labels ...string) family {
	desc := prometheus.NewDesc("weir_"+name, help, labels, nil)
	families = append(families, desc)
	return family{desc, kind}
}

const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue

var (
	requests = declare(counter, "requests_total", "Requests that have ended: admitted, replayed, or the code of their refusal.", "outcome")

	decisions = declare(counter, "decisions_total", "What each limit made of the requests that it met.", "limit", "outcome")
	seconds   = declare(counter, "charged_seconds_total", "Upstream time charged to a limit on time.", "limit")
	charged   = declare(counter, "charged_total", "Units charged to a limit on anything but time.", "limit", "unit")
	unread    = declare(counter, "cost_unread_total", "Calls whose cost could not be read, so that an estimate was charged.", "limit")
	postures  = declare(counter, "posture_decisions_total", "Decisions left to on_failure because the limit could not be counted.", "limit", "posture")
	inForce   = declare(gauge, "posture_in_force", "1 if on_failure has decided for the limit in the last minute.", "limit", "posture")

	keys      = declare(gauge, "memory_keys", "Callers that a limit holds in this node's memory.", "limit")
	maxKeys   = declare(gauge, "memory_max_keys", "The limit's max_keys.", "limit")
	evictions = declare(counter, "memory_evictions_total", "Callers forgotten, while they still owed something, to make room.", "limit")
	overflows = declare(counter, "memory_overflows_total", "Requests of new callers for whom there was no room.", "limit")

	storeWait = declare(0, "store_wait_seconds", "How long decisions waited for the shared counter store.")

	slots      = declare(gauge, "capacity_slots", "Calls that an upstream is given at once.", "upstream")
	running    = declare(gauge, "capacity_running", "Calls that hold a slot.", "upstream")
	saturation = declare(gauge, "capacity_saturation", "Slot time wanted lately, as a multiple of the slot time that there was.", "upstream")
	waiting    = declare(gauge, "queue_waiting", "Calls that are waiting for a slot.", "upstream")
	queued     = declare(counter, "queue_calls_total", "Calls that asked for a slot: admitted, shed, or abandoned by their caller.", "upstream", "outcome")

	reloads = declare(counter, "reloads_total", "Attempts to change the policy.", "result")
	stale   = declare(gauge, "policy_stale", "1 if the last reload failed, so that an older policy is in force.")
)

// A Collector is a prometheus.Collector for a gate that has a monitor.
type Collector struct{ Gate *gate.Gate }

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range families {
		out <- desc
	}
}

type sink chan<- prometheus.Metric

func (out sink) put(f family, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(f.desc, f.kind, value, labels...)
}

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

// Collect implements prometheus.Collector. Each series is there from the start, at zero, so that its first rise is seen.
func (c Collector) Collect(metrics chan<- prometheus.Metric) {
	m, out := c.Gate.Monitor(), sink(metrics)
	for outcome, n := range m.Requests() {
		out.put(requests, float64(n), outcome)
	}
	for _, f := range m.Limits() {
		c.limit(out, &f)
	}
	if c.Gate.Policy().Counters.URL != "" {
		latency, buckets := m.Latency(), map[float64]uint64{}
		for i, bound := range monitor.LatencyBounds {
			buckets[bound.Seconds()] = latency.Within[i]
		}
		out <- prometheus.MustNewConstHistogram(storeWait.desc, latency.Count, latency.Sum.Seconds(), buckets)
	}
	for _, q := range c.Gate.Capacity().Upstreams {
		out.put(slots, float64(q.Slots), q.Upstream)
		out.put(running, float64(q.Running), q.Upstream)
		out.put(saturation, q.Saturation, q.Upstream)
		out.put(waiting, float64(q.Waiting), q.Upstream)
		out.put(queued, float64(q.Admitted), q.Upstream, "admitted")
		out.put(queued, float64(q.Shed), q.Upstream, "shed")
		out.put(queued, float64(q.Abandoned), q.Upstream, "abandoned")
	}
	r := m.Reloads()
	out.put(reloads, float64(r.Succeeded), "succeeded")
	out.put(reloads, float64(r.Failed), "failed")
	out.put(stale, flag(r.Stale))
}

func (c Collector) limit(out sink, f *monitor.Figures) {
	l := f.Limit
	for outcome, n := range f.Decisions {
		out.put(decisions, float64(n), l.Name, monitor.Outcome(outcome).String())
	}
	switch {
	case l.Shape == meter.Random:
		return
	case l.Shape == meter.Concurrency:
	case l.Unit == policy.UnitTime:
		out.put(seconds, float64(f.Charged)/1e6, l.Name)
	default:
		out.put(charged, float64(f.Charged), l.Name, l.Unit)
		out.put(unread, float64(f.Unread), l.Name)
	}
	for i, posture := range monitor.Postures {
		out.put(postures, float64(f.Failures[i]), l.Name, string(posture))
		out.put(inForce, flag(f.InForce[i]), l.Name, string(posture))
	}
	usage := c.Gate.Engine().Usage(l)
	out.put(keys, float64(usage.Keys), l.Name)
	out.put(maxKeys, float64(l.MaxKeys), l.Name)
	out.put(evictions, float64(usage.Evicted), l.Name)
	out.put(overflows, float64(usage.Overflowed), l.Name)
}
