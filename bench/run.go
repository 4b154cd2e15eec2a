package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"
)

// A run is one row being measured. It is a testbed.T, so it can start real servers.
type run struct {
	name   string
	rounds int
	// turn is how long one measurement should last.
	turn time.Duration

	cleanups       []func()
	broken, missed bool
}

func (r *run) do(row func(*run)) {
	done := make(chan struct{})
	go func() { // Fatalf ends this goroutine
		defer close(done)
		defer func() {
			for i := len(r.cleanups) - 1; i >= 0; i-- {
				r.cleanups[i]()
			}
		}()
		row(r)
	}()
	<-done
}

func (r *run) Helper() {}

func (r *run) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }

func (r *run) Logf(format string, args ...any) { fmt.Printf("  "+format+"\n", args...) }

func (r *run) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "\n%s: FAILED: %s\n", r.name, fmt.Sprintf(format, args...))
	r.broken = true
	runtime.Goexit()
}

func (r *run) TempDir() string {
	dir, err := os.MkdirTemp("", "weir-bench-")
	r.check(err)
	r.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// check ends the row if err is not nil.
func (r *run) check(err error) {
	if err != nil {
		r.Fatalf("%v", err)
	}
}

// nanosPerOp calls work(n) with growing n until one call fills a turn, and returns the time of one operation.
func (r *run) nanosPerOp(work func(n int)) float64 {
	for n := 1000; ; {
		start := time.Now()
		work(n)
		took := max(time.Since(start), 1)
		if took >= r.turn*3/4 {
			return float64(took) / float64(n)
		}
		n = int(float64(n) * min(100, float64(r.turn)/float64(took)))
	}
}

// memory reads one of Linux's figures for a process, such as its peak, VmHWM, in MiB.
func (r *run) memory(pid int, figure string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	r.check(err)
	_, rest, _ := strings.Cut(string(status), figure+":")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	r.check(err)
	return kib / 1024
}
