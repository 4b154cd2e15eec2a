package server

import (
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
)

func TestAnUnfinishedUploadLingersAndCanBeSpared(t *testing.T) {
	for name, answer := range map[string]http.HandlerFunc{
		"unread": func(http.ResponseWriter, *http.Request) {},
		"interrupted, as when the upstream answers early": func(w http.ResponseWriter, r *http.Request) {
			ended := make(chan struct{})
			go func() {
				_, _ = io.Copy(io.Discard, r.Body)
				close(ended)
			}()
			for {
				select {
				case <-ended:
					w.Header().Set("Connection", "close")
					return
				case <-time.After(time.Millisecond):
					_ = http.NewResponseController(w).SetReadDeadline(longAgo)
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &Server{openFiles: 100}
			s.policy.Store(&policy.Policy{
				Timeouts: policy.Timeouts{Body: time.Minute, Write: time.Minute}, Sizes: policy.Sizes{Headers: 1 << 10, Connections: 10},
			})
			l, err := s.listen("proxy", "listen", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			defer l.abort()
			closed := make(chan struct{})
			l.http.Handler = s.guarded(answer)
			l.http.ConnState = func(nc net.Conn, state http.ConnState) {
				if noteIdleness(nc, state); state == http.StateClosed {
					close(closed)
				}
			}
			go func() { _ = l.serve() }()
			caller, err := net.Dial("tcp", l.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			defer caller.Close()
			_, _ = io.WriteString(caller, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 10000000\r\n\r\n")
			<-closed
			for end := time.Now().Add(5 * spareAfter); l.longestIdle() == nil; time.Sleep(10 * time.Millisecond) {
				if _, err := caller.Write([]byte("x")); err != nil || time.Now().After(end) {
					t.Fatalf("%d connections linger, and none can be spared; a write gave %v", l.open(), err)
				}
			}
		})
	}
}
