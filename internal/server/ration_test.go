package server

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/weir/weir/internal/reply"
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

func TestBodiesThatStallHoldNoTurnAndBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var whole, refused atomic.Int64
		h := rationed(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if _, err := io.ReadAll(r.Body); err == nil {
				whole.Add(1)
			} else if errors.Is(err, reply.ErrNoRoom) {
				refused.Add(1)
			}
		}))
		text := strings.Repeat("x", 1<<20)
		send := func(n int, end io.Reader) {
			for range n {
				go h.ServeHTTP(nil, httptest.NewRequest(http.MethodPost, "/", io.MultiReader(strings.NewReader(text), end)))
				synctest.Wait()
			}
		}
		stall, stalled := io.Pipe()
		send(2*largeBodies, stall)
		if send(1, http.NoBody); whole.Load() != 1 {
			t.Error("a whole body waited for others that had stalled")
		}
		if send(140, stall); refused.Load() < 10 || refused.Load() > 20 {
			t.Errorf("of 148 stalled bodies of 1 MiB, %d were refused", refused.Load())
		}
		stalled.CloseWithError(io.ErrUnexpectedEOF)
		synctest.Wait()
		if send(1, http.NoBody); whole.Load() != 2 {
			t.Error("the room did not come back")
		}
	})
}
