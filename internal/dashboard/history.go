package dashboard

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/reply"
)

const (
	sampleEvery = time.Second
	samples     = 300
	// The rankings go back from one to two of these.
	turnEvery = time.Minute
)

// A reading is the node at one moment, by the name of each series. Its totals only grow.
type reading struct {
	at             time.Time
	totals, levels map[string]float64
}

// seriesOf sorts an outcome by whose doing it is: the caller's, the node's, or neither's.
func seriesOf(outcome string) string {
	switch reply.Code(outcome) {
	case monitor.Served, monitor.Replayed:
		return "admitted"
	case reply.RateLimited, reply.TimeLimited, reply.ConcurrencyLimited, reply.CostTooLarge, reply.AuthorizationFailed:
		return "refused"
	case reply.Overloaded, reply.LimiterUnavailable:
		return "shed"
	}
	return "other"
}

func (d *Dashboard) read() reading {
	r := reading{time.Now(), map[string]float64{}, map[string]float64{"running": 0, "waiting": 0, "slots": 0}}
	for outcome, n := range d.gate.Monitor().Requests() {
		r.totals[seriesOf(outcome)] += float64(n)
	}
	for _, q := range d.gate.Capacity().Upstreams {
		r.levels["running"] += float64(q.Running)
		r.levels["waiting"] += float64(q.Waiting)
		r.levels["slots"] += float64(q.Slots)
	}
	return r
}

// A history is the last five minutes, a sample a second. Totals are kept as rates.
type history struct {
	// End is the time of the last sample, and Step the time between two, in milliseconds.
	End    int64                `json:"end"`
	Step   int64                `json:"step"`
	Series map[string][]float64 `json:"series"`
}

func (h *history) add(before, now reading) {
	next := map[string][]float64{} // a reader may still hold the old one
	add := func(name string, value float64) {
		old := h.Series[name]
		next[name] = append(slices.Clone(old[max(0, len(old)-samples+1):]), value)
	}
	for name, total := range now.totals {
		add(name, math.Round(10*(total-before.totals[name])/max(now.at.Sub(before.at), time.Millisecond).Seconds())/10)
	}
	for name, level := range now.levels {
		add(name, level)
	}
	*h = history{now.at.UnixMilli(), sampleEvery.Milliseconds(), next}
}
