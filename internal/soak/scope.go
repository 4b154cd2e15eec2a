//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"
)

// A scope is the soak's testbed.T. It ends at Ctrl-C, or when any goroutine calls Fatalf.
type scope struct {
	context.Context
	fail context.CancelCauseFunc
	// root holds all of the soak's files.
	root string

	mu       sync.Mutex
	cleanups []func()
}

// within runs f and then the cleanups, and returns the first failure.
func within(ctx context.Context, f func(*scope)) error {
	root, err := os.MkdirTemp("", "weir-soak-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(root)
	if err := os.Chmod(root, 0o711); err != nil { // for PostgreSQL's user
		return err
	}
	s := &scope{root: root}
	s.Context, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	together(func() { f(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
	return context.Cause(s)
}

func (s *scope) Helper() {}

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// Logf ends the scope if nobody is reading any more.
func (s *scope) Logf(format string, args ...any) {
	if _, err := fmt.Printf(format+"\n", args...); err != nil {
		s.fail(err)
	}
}

func (s *scope) Fatalf(format string, args ...any) { s.must(fmt.Errorf(format, args...)) }

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp(s.root, "")
	s.must(err)
	return dir
}

// must ends the scope, and the calling goroutine, if err is not nil.
func (s *scope) must(err error) {
	if err != nil {
		s.fail(err)
		runtime.Goexit()
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// await reports whether done came true within d.
func await(ctx context.Context, d time.Duration, done func() bool) bool {
	for end := time.Now().Add(d); !done(); {
		if time.Now().After(end) || !sleep(ctx, 100*time.Millisecond) {
			return false
		}
	}
	return true
}

// together runs each function in a goroutine, and waits for them all.
func together(fs ...func()) {
	var all sync.WaitGroup
	for _, f := range fs {
		all.Go(f)
	}
	all.Wait()
}
