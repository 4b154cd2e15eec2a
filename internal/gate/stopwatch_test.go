package gate_test

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/proxy"
)

// gateway puts a proxy with one limit, l, before an upstream. It reports each call's time when the call ends.
func gateway(t *testing.T, limit string, upstream http.HandlerFunc) (front *httptest.Server, worked chan time.Duration) {
	t.Helper()
	api := httptest.NewServer(upstream)
	t.Cleanup(api.Close)
	p, err := policy.Parse([]byte("upstream: "+api.URL+`
limits: {l: {per: [], `+limit+`, on_failure: closed}}
routes: [{match: /, limits: [l]}]`), "")
	if err != nil {
		t.Fatal(err)
	}
	log, worked := slog.New(slog.DiscardHandler), make(chan time.Duration, 100)
	g, err := gate.New(p, gate.Options{Logger: log, Report: func(r *gate.Report) { worked <- r.Worked }})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	px, err := proxy.New(p, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(px.Close)
	front = httptest.NewServer(g.Proxy(px))
	t.Cleanup(front.Close)
	return front, worked
}

// workedFor sends a body through a timed gateway, and returns the time that the call is charged.
func workedFor(t *testing.T, upstream http.HandlerFunc, send func(body *io.PipeWriter)) time.Duration {
	t.Helper()
	front, worked := gateway(t, "unit: time, bucket: {rate: 1s/s, burst: 1h}", upstream)
	body, sender := io.Pipe()
	defer sender.Close()
	go send(sender)
	resp, err := front.Client().Post(front.URL, "text/plain", body)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	return <-worked
}

func TestUploadThatNeverEndsDoesNotMakeASlowReplyFree(t *testing.T) {
	t.Parallel()
	worked := workedFor(t, func(w http.ResponseWriter, _ *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		_ = control.Flush()
		time.Sleep(2 * time.Second)
		w.Header().Set(http.TrailerPrefix+"Done", "yes")
	}, func(body *io.PipeWriter) { _, _ = io.WriteString(body, "a") })
	if worked < time.Second {
		t.Errorf("two seconds of work were charged as %v", worked)
	}
}

func TestSlowUploadStaysFreeWhenTheUpstreamThenFails(t *testing.T) {
	t.Parallel()
	worked := workedFor(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		panic(http.ErrAbortHandler)
	}, func(body *io.PipeWriter) {
		_, _ = io.WriteString(body, "a")
		time.Sleep(3 * time.Second)
		body.Close()
	})
	if worked > 2*time.Second {
		t.Errorf("a wait of three seconds for the caller was charged as %v", worked)
	}
}
