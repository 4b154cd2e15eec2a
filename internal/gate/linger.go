package gate

import (
	"context"
	"sync"
	"time"
)

// A lingering context outlasts its caller's until the reply's head has come. An
// upstream works on whether or not its caller has left, so only by waiting can
// Weir know what the call cost and when its slots are really free.
//
// The proxy asks a quick call's context only for Err, so the real one is made
// when something first needs more.
type lingering struct {
	caller context.Context

	mu     sync.Mutex
	headed bool
	real   context.Context
	// cancel is nil unless real was made before the head.
	cancel  context.CancelFunc
	unwatch func() bool
}

func (l *lingering) Deadline() (_ time.Time, ok bool) { return }
func (l *lingering) Done() <-chan struct{}            { return l.context().Done() }
func (l *lingering) Value(key any) any                { return l.context().Value(key) }

func (l *lingering) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.real != nil:
		return l.real.Err()
	case l.headed:
		return l.caller.Err()
	}
	return nil
}

func (l *lingering) context() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.real != nil:
	case l.headed:
		l.real = l.caller
	default:
		l.real, l.cancel = context.WithCancel(context.WithoutCancel(l.caller))
	}
	return l.real
}

// head ties the context to its caller's again.
func (l *lingering) head() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.headed = true; l.cancel != nil {
		l.unwatch = context.AfterFunc(l.caller, l.cancel)
	}
}

func (l *lingering) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unwatch != nil {
		l.unwatch()
	}
	if l.cancel != nil {
		l.cancel()
	}
}
