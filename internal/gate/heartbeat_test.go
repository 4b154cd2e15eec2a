package gate_test

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/sqlstore"
)

// A flushLog notes when each heartbeat was flushed.
type flushLog struct {
	*httptest.ResponseRecorder
	start time.Time
	beats []time.Duration
}

func (w *flushLog) Flush() {
	if strings.Count(w.Body.String(), "\n: heartbeat\n") > len(w.beats) {
		w.beats = append(w.beats, time.Since(w.start))
	}
}

func TestASilentRunSendsItsFollowerHeartbeats(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		p, err := policy.Parse([]byte("attributes: {tenant: {header: X-Tenant, trust: client}}\n"+plainRuns), filepath.Join(t.TempDir(), "weir.yaml"))
		if err != nil {
			t.Fatal(err)
		}
		g, err := gate.New(p, gate.Options{Records: sqlstore.Open})
		if err != nil {
			t.Fatal(err)
		}
		defer g.Close()
		handler := g.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(25 * time.Second) }))
		send := func(method, path, body string) *flushLog {
			w, r := &flushLog{ResponseRecorder: httptest.NewRecorder(), start: time.Now()}, httptest.NewRequest(method, path, strings.NewReader(body))
			r.Header.Set("X-Tenant", "acme")
			handler.ServeHTTP(w, r)
			return w
		}
		run := send(http.MethodPost, "/v1/execute", taskBody).Header().Get("Location")
		got := send(http.MethodGet, run+"/events", "")
		if len(got.beats) != 2 || got.beats[0] != 10*time.Second || !strings.Contains(got.Body.String(), "id: 2\nevent: run.completed") {
			t.Errorf("heartbeats at %v, in:\n%s", got.beats, got.Body)
		}
	})
}
