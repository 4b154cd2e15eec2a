package server

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/internal/reply"
)

// lull is how long the gateway must have been idle before it closes the connections that remain.
const lull = 250 * time.Millisecond

// counted caps the requests that are running, lets drain see them, and asks their callers to leave once it has begun.
func (s *Server) counted(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		running := s.started.Add(1) - s.finished.Load()
		defer s.finished.Add(1)
		if running > s.room() {
			s.turnAway(w, r, &reply.Refusal{Code: reply.Overloaded, Detail: "The gateway is running as many requests as it may."})
			return
		}
		if s.closing.Load() {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Server) running() int64 {
	finished := s.finished.Load()
	return s.started.Load() - finished
}

// drain lets running calls finish, for the policy's drain time at most.
//
// http.Server.Shutdown alone would lose requests: it closes a connection that is
// between two of them, and drops one that it has just read. So open connections
// are served on, each reply telling its caller to close, and Shutdown waits for a lull.
func (s *Server) drain() {
	timeout := s.policy.Load().Timeouts.Drain
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	s.ready.Store(false)
	s.log.Info("draining", "running", s.running(), "timeout", timeout)
	s.tellSystemdStopping(timeout)
	s.eachFront((*listener).retire)
	s.closing.Store(true)

	var runs sync.WaitGroup
	runs.Go(func() { _ = s.gate.Drain(ctx) }) // which also ends the requests that follow a run's events
	runs.Go(s.decider.drain)
	s.awaitLull(ctx)
	s.eachFront(func(l *listener) { _ = l.http.Shutdown(ctx) })
	runs.Wait()
	_ = s.gate.Drain(ctx) // for runs that began meanwhile
	if n := s.running(); n > 0 {
		s.log.Warn("cutting off the calls that outlasted timeouts.drain", "running", n)
		s.eachFront((*listener).abort)
		ctx, cancel := context.WithTimeout(context.Background(), time.Second) // for them to settle
		defer cancel()
		s.awaitLull(ctx)
	}
}

func (s *Server) eachFront(f func(*listener)) {
	var all sync.WaitGroup
	for _, l := range s.front {
		all.Go(func() { f(l) })
	}
	all.Wait()
}

// awaitLull returns when no call is running and none is likely to come.
func (s *Server) awaitLull(ctx context.Context) {
	const step = 10 * time.Millisecond
	for calm := time.Duration(0); calm < lull && ctx.Err() == nil; {
		open := 0
		for _, l := range s.front {
			open += l.open()
		}
		if open == 0 && s.running() == 0 {
			return
		}
		finished := s.finished.Load()
		time.Sleep(step)
		if calm += step; s.started.Load() != finished {
			calm = 0
		}
	}
}
