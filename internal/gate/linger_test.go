package gate_test

import (
	"context"
	"net/http"
	"testing"
	"time"
)

func TestHangingUpFreesNoConcurrencyUntilTheUpstreamAnswers(t *testing.T) {
	t.Parallel()
	leaving, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	answer, stop := context.WithCancel(t.Context())
	defer stop()
	front, ended := gateway(t, "concurrency: {limit: 1}", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/long" {
			hangUp()
			<-answer.Done()
			w.(http.Flusher).Flush()
			<-r.Context().Done() // only the hang-up can end the call now
		}
	})
	status := func(ctx context.Context, path string) int {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, front.URL+path, nil)
		resp, err := front.Client().Do(req)
		if err != nil {
			return 0
		}
		resp.Body.Close()
		<-ended
		return resp.StatusCode
	}
	status(leaving, "/long")
	time.Sleep(300 * time.Millisecond) // for the proxy to see that its caller has gone
	if got := status(t.Context(), "/"); got != http.StatusTooManyRequests {
		t.Fatalf("while the upstream was working, another call got %d", got)
	}
	stop()
	<-ended
	if got := status(t.Context(), "/"); got != http.StatusOK {
		t.Errorf("once it had answered, another call got %d", got)
	}
}
