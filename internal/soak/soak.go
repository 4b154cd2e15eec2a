//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/weir/weir/internal/soak/history"
	"github.com/weir/weir/internal/testbed"
)

var errChecksFailed = errors.New("a check failed")

func soak(s *scope, o options) {
	s.Logf("Soaking for %v with seed %d.", o.length, o.seed)
	if !o.isolate {
		s.Logf("A limit on the size of a process's files will stand in for a full disk.")
	}
	j := &journal{history: history.History{Rules: rules}}
	f := startFleet(s, j, o)
	h := &j.history
	go j.noteStalls(s)
	var ok bool
	if h.Before, ok = f.nodes[steady].sample(); !ok {
		s.Fatalf("node %d has no metrics of its memory, goroutines and files", steady)
	}

	load, stop := context.WithCancel(s)
	together(
		func() { f.applyLoad(load, o.seed) },
		func() { f.watch(load) },
		func() {
			defer stop()
			end := time.Now().Add(o.length)
			f.inflict(schedule(o.seed, o.length))
			sleep(s, max(time.Until(end), time.Second))
		})
	s.must(s.Err())

	f.probeSlots()
	transport.CloseIdleConnections()
	await(s, notice, func() (ok bool) {
		h.After, ok = f.nodes[steady].sample()
		return ok && h.Rested(h.After)
	})
	for _, n := range f.nodes {
		n.end(syscall.SIGTERM)
		log, err := os.ReadFile(filepath.Join(n.disk.dir, "access.log"))
		s.must(err)
		h.AccessLogs = append(h.AccessLogs, string(log))
	}
	s.must(s.Err())
	j.note(func(h *history.History) { f.report(h, o) })
}

// watch samples the steady node.
func (f *fleet) watch(load context.Context) {
	for sleep(load, time.Second) {
		if s, ok := f.nodes[steady].sample(); ok {
			f.journal.note(func(h *history.History) { h.Samples = append(h.Samples, s) })
		}
	}
}

func (f *fleet) report(h *history.History, o options) {
	if o.logs != "" {
		f.must(os.MkdirAll(o.logs, 0o755))
		for i, life := range h.Lives {
			testbed.WriteFile(f, o.logs, fmt.Sprintf("node-%d.%03d.log", life.Node, i), life.Log)
		}
		var calls strings.Builder
		for _, c := range h.Calls {
			fmt.Fprintf(&calls, "%v caller=%s key=%s visits=%d\n", c, c.Caller, c.Key, len(c.Visits))
		}
		testbed.WriteFile(f, o.logs, "calls.log", calls.String())
	}
	failed := false
	for _, v := range h.Judge() {
		f.Logf("\n%v", v)
		failed = failed || len(v.Failures) > 0
	}
	if failed {
		f.Logf("\nFAILED. The same faults again, with logs: scripts/soak -time %v -seed %d -logs FOLDER", o.length, o.seed)
		f.must(errChecksFailed)
	}
	f.Logf("\nPassed, with seed %d.", o.seed)
}
