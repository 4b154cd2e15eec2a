package gate

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weir/weir/internal/policy"
)

type blankWriter http.Header

func (w blankWriter) Header() http.Header       { return http.Header(w) }
func (blankWriter) WriteHeader(int)             {}
func (blankWriter) Write(p []byte) (int, error) { return len(p), nil }

func BenchmarkMeasuredCall(b *testing.B) {
	const limits = `
limits:
  calls:     {per: [ip], bucket: {rate: 100000000/s, burst: 100000000}, on_failure: closed}
  time:      {per: [ip], unit: time, bucket: {rate: 1000s/s, burst: 8h}, on_failure: closed}
  in-flight: {per: [ip], concurrency: {limit: 1000}, on_failure: closed}
`
	length, body := []string{"5"}, []byte("hello")
	for name, rest := range map[string]string{
		"unmeasured": "routes: [{match: /, limits: [calls]}]",
		"slot":       "routes: [{match: /, limits: [calls]}]\ncapacity: {concurrency: 1000}",
		"everything": "routes: [{match: /, limits: [calls, time, in-flight]}]\ncapacity: {concurrency: 1000}",
	} {
		b.Run(name, func(b *testing.B) {
			p, err := policy.Parse([]byte(limits+rest), "")
			if err != nil {
				b.Fatal(err)
			}
			g, err := New(p, Options{})
			if err != nil {
				b.Fatal(err)
			}
			defer g.Close()
			h := g.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header()["Content-Length"] = length
				_, _ = w.Write(body)
			}))
			w, r := blankWriter{}, httptest.NewRequest(http.MethodGet, "/", nil)
			b.ReportAllocs()
			for b.Loop() {
				clear(w)
				h.ServeHTTP(w, r)
			}
		})
	}
}
