package server

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestOnlyLargeBodiesTakeTurns(t *testing.T) {
	for size, want := range map[int]int64{smallBody: 20, 1 << 20: largeBodies} {
		synctest.Test(t, func(t *testing.T) {
			var read atomic.Int64
			release := make(chan struct{})
			h := rationed(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if n, _ := io.Copy(io.Discard, r.Body); n == int64(size) {
					read.Add(1)
				}
				<-release
			}))
			for range 20 {
				unsized := io.MultiReader(strings.NewReader(strings.Repeat("x", size)))
				go h.ServeHTTP(nil, httptest.NewRequest(http.MethodPost, "/", unsized))
			}
			synctest.Wait()
			atOnce := read.Load()
			close(release)
			if synctest.Wait(); atOnce != want || read.Load() != 20 {
				t.Errorf("of 20 bodies of %d bytes, %d were read at once and %d in all", size, atOnce, read.Load())
			}
		})
	}
}
