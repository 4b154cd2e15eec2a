package server

import (
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/logs"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/prom"
	"github.com/weir/weir/internal/tracing"
)

// observers tell the operator what the gate does. Each is nil unless the policy asks for it, but for the first two.
type observers struct {
	sampler *logs.Sampler
	scribe  accesslog.Scribe
	monitor *monitor.Monitor
	access  *accesslog.File
	tracer  *tracing.Tracer
}

// open starts those that p asks for, and hooks them into the gate's options.
func (o *observers) open(p *policy.Policy, options *gate.Options) (err error) {
	o.scribe.Salt = alias.NewSalt(p.Observe.Salt)
	if p.Admin != nil {
		o.monitor = monitor.New(true)
	}
	options.Monitor, options.Report = o.monitor, o.report
	if p.Observe.AccessLog != "" {
		if o.access, err = accesslog.Open(p.Observe.AccessLog, options.Logger); err != nil {
			return err
		}
	}
	if p.Observe.Traces != "" {
		o.tracer, err = tracing.New(&p.Observe, options.Logger)
	}
	return err
}

func (o *observers) traced(next http.Handler) http.Handler {
	if o.tracer == nil {
		return next
	}
	return o.tracer.Handler(next)
}

func (o *observers) report(r *gate.Report) {
	var log *slog.Logger
	if f := r.Refusal; f != nil {
		log = o.sampler.Allow(slog.LevelInfo, logs.Kind{Message: "refused", Code: string(f.Code), Limit: f.Limit})
	}
	traced := o.tracer != nil && tracing.Open(r.Request)
	if log == nil && o.access == nil && !traced {
		return
	}
	e := o.scribe.Entry(r)
	if log != nil {
		var caller []any
		for _, a := range r.Policy.Attributes {
			if value, ok := e.Attributes[a.Name]; ok {
				caller = append(caller, a.Name, value)
			}
		}
		log.Info("refused", "code", e.Outcome, "limit", e.Limit, "route", e.Route, "ip", e.IP, slog.Group("caller", caller...), "request_id", e.RequestID)
	}
	if o.access != nil {
		o.access.Write(e)
	}
	if traced {
		tracing.End(r.Request, e)
	}
}

// reloaded is told of each attempt.
func (o *observers) reloaded(ok bool) {
	if o.monitor != nil {
		o.monitor.Reloaded(ok)
	}
	if o.access != nil {
		o.access.Reopen()
	}
}

func (o *observers) metrics(g *gate.Gate) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prom.Collector{Gate: g}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if o.access != nil {
		registry.MustRegister(prometheus.NewCounterFunc(
			prometheus.CounterOpts{Name: "weir_access_log_dropped_total", Help: "Lines of the access log that could not be written."},
			func() float64 { return float64(o.access.Dropped()) }))
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

func (o *observers) close() {
	if o.tracer != nil {
		o.tracer.Close()
	}
	if o.access != nil {
		o.access.Close()
	}
	o.sampler.Flush()
}
