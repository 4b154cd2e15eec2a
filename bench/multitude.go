package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/weir/weir"
)

func init() {
	rows["multitude-kept"] = multitudeKept
	rows["multitude-strangers"] = multitudeStrangers
}

const (
	multitudeSize = 10_000_000
	// A key is a run of this many letters of a random text, so that there is one for each place in it.
	multitudeKeyLength = 16
)

// A multitude is ten million callers of one limit, whose counters are saved as weir serve saves them.
type multitude struct {
	*run
	text, dir string
	policy    *weir.Policy
	gate      *weir.Gate
	limiter   *weir.Limiter
	// longest is the slowest single decision so far.
	longest time.Duration
}

func newMultitude(r *run, maxKeys string) *multitude {
	m := &multitude{run: r, dir: r.TempDir()}
	var text strings.Builder
	for text.Len() < multitudeSize+multitudeKeyLength {
		text.WriteString(rand.Text())
	}
	var err error
	m.text = text.String()
	m.policy, err = weir.ParsePolicy(fmt.Appendf(nil, `
data_dir: %q
attributes: {user: {app: true}}
limits: {calls: {per: [user], bucket: {rate: 1/1h, burst: 100}, on_failure: closed%s}}
routes: [{match: /, limits: [calls]}]`, m.dir, maxKeys))
	r.check(err)
	return m
}

func (m *multitude) open() {
	var err error
	m.gate, err = weir.New(m.policy, weir.WithSavedCounters(), weir.WithLogger(slog.New(slog.DiscardHandler)))
	m.check(err)
	m.limiter, err = m.gate.Limiter("calls")
	m.check(err)
}

// visit has every stride-th caller make a call, and returns the mean nanoseconds of one, with a reading of the clock.
func (m *multitude) visit(stride int, wantLeft int64) float64 {
	start, last := time.Now(), time.Duration(0)
	for i := 0; i < multitudeSize; i += stride {
		if got := m.limiter.Allow(context.Background(), m.text[i:i+multitudeKeyLength]); !got.Allowed || got.Remaining != wantLeft {
			m.Fatalf("caller %d got %+v, want %d left", i, got, wantLeft)
		}
		now := time.Since(start)
		m.longest, last = max(m.longest, now-last), now
	}
	return float64(last) / float64(multitudeSize/stride)
}

func timeOf(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start).Round(time.Millisecond)
}

func multitudeKept(r *run) {
	m := newMultitude(r, ", max_keys: 12000000")
	fmt.Printf("\n%s: 10,000,000 callers, with max_keys raised\n", r.name)
	before, opened := liveHeap(), time.Now()
	m.open()
	r.Logf("a newcomer: %s ns; the slowest, while the table grows and is saved: %v", figure(m.visit(1, 99)), m.longest.Round(time.Microsecond))
	m.longest = 0
	var known float64
	left := int64(98)
	for ; left == 98 || time.Since(opened) < 11*time.Second; left-- { // the first sweep comes after ten seconds
		known = m.visit(3, left)
	}
	r.Logf("a known caller: %s ns; the slowest, while it is swept and saved: %v", figure(known), m.longest.Round(time.Microsecond))
	saving := timeOf(func() { r.check(m.gate.Close()) })
	file, err := os.Stat(filepath.Join(m.dir, "weir.counters"))
	r.check(err)
	r.Logf("saving %d MB: %v; loading them: %v", file.Size()/1e6, saving, timeOf(m.open))
	defer m.gate.Close()
	time.Sleep(time.Second) // a busy store is held by its clock for two seconds after it is closed
	m.visit(999, left)
	r.atMost("heap a key", (liveHeap()-before)/multitudeSize, 30, "B")
	runtime.KeepAlive(m)
}

func multitudeStrangers(r *run) {
	m := newMultitude(r, "")
	fmt.Printf("\n%s: 10,000,000 strangers, with the default max_keys of 2,000,000\n", r.name)
	before := liveHeap()
	m.open()
	defer m.gate.Close()
	for allowed := true; allowed; {
		allowed = m.limiter.Allow(context.Background(), "offender").Allowed
	}
	r.Logf("a stranger: %s ns; the slowest: %v", figure(m.visit(1, 99)), m.longest.Round(time.Microsecond))
	if m.limiter.Allow(context.Background(), "offender").Allowed {
		r.Fatalf("the flood forgave an offender")
	}
	r.atMost("heap", (liveHeap()-before)/1e6, 60, "MB")
	runtime.KeepAlive(m)
}
