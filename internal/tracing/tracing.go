// Package tracing gives the gateway's requests OpenTelemetry spans.
package tracing

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/weir/weir/internal/accesslog"
	"github.com/weir/weir/internal/policy"
)

// closing bounds the wait for the collector to take the last spans.
const closing = 2 * time.Second

// A Tracer sends spans in batches, and drops them rather than make a request wait.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
}

// New returns a tracer for o.Traces. It succeeds while the collector is down. Close it when done.
func New(o *policy.Observe, log *slog.Logger) (*Tracer, error) {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("spans were not sent", "error", err) }))
	ctx := context.Background()
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "weir")), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(o.Traces))
	if err != nil {
		return nil, fmt.Errorf("observe.traces: %w", err)
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(service), sdk.WithSampler(sdk.ParentBased(sdk.TraceIDRatioBased(o.Sample))))
	return &Tracer{provider, provider.Tracer("github.com/weir/weir")}, nil
}

// Handler starts a span for each sampled request, and makes it the upstream's
// parent. Any other request goes on as it came. Whoever sees it end calls [End].
func (t *Tracer) Handler(next http.Handler) http.Handler {
	var w3c propagation.TraceContext
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := propagation.HeaderCarrier(r.Header)
		ctx, span := t.tracer.Start(w3c.Extract(r.Context(), header), "HTTP", trace.WithSpanKind(trace.SpanKindServer))
		if span.IsRecording() {
			w3c.Inject(ctx, header)
			r = r.WithContext(ctx)
		}
		next.ServeHTTP(w, r)
	})
}

// Open reports whether a request has a span to end.
func Open(r *http.Request) bool { return trace.SpanFromContext(r.Context()).IsRecording() }

// End finishes a request's span, from an entry that holds no secret.
func End(r *http.Request, e *accesslog.Entry) {
	span := trace.SpanFromContext(r.Context())
	if e.Route != "" {
		span.SetName(e.Route)
	}
	text := func(key, value string) {
		if value != "" {
			span.SetAttributes(attribute.String(key, value))
		}
	}
	text("http.request.method", e.Method)
	text("url.path", e.Path)
	text("client.address", e.IP)
	text("weir.outcome", e.Outcome)
	text("weir.limit", e.Limit)
	for name, value := range e.Attributes {
		text("weir.caller."+name, value)
	}
	for unit, cost := range e.Cost {
		span.SetAttributes(attribute.Float64("weir.cost."+unit, cost))
	}
	if e.Shadow != nil {
		span.SetAttributes(attribute.StringSlice("weir.shadow", e.Shadow))
	}
	if span.SetAttributes(attribute.Int("http.response.status_code", e.Status)); e.Status >= http.StatusInternalServerError {
		span.SetStatus(codes.Error, e.Outcome)
	}
	span.End()
}

// Close sends the spans that are waiting, unless that takes too long.
func (t *Tracer) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closing)
	defer cancel()
	if err := t.provider.Shutdown(ctx); err != nil {
		otel.Handle(err)
	}
}
