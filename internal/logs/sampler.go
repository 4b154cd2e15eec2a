// Package logs keeps a flood of requests from becoming a flood of log lines, and
// a log that cannot be written from holding up requests.
package logs

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// Burst is how many lines of one kind are written in a Period.
	Burst = 10
	// Period begins with the first line after the last one ended.
	Period = 10 * time.Second
	// mostKinds caps the table. Kinds beyond it share one allowance.
	mostKinds = 256
)

// A Kind is the lines that share an allowance: those with one message and, for a refusal, one code and limit.
type Kind struct{ Message, Code, Limit string }

// A Sampler lets through the first lines of each kind in a period, and then
// says how many it dropped. So a rare line is never lost among common ones.
type Sampler struct {
	out *slog.Logger

	mu    sync.Mutex
	seen  map[Kind]*tally
	timer *time.Timer
}

type tally struct {
	lines int
	level slog.Level
}

// NewSampler returns a sampler for the lines that go to out. Flush it when done.
func NewSampler(out *slog.Logger) *Sampler { return &Sampler{out: out} }

// Logger returns a logger whose lines are sampled by their message. Debug lines are all kept.
func (s *Sampler) Logger() *slog.Logger { return slog.New(handler{s.out.Handler(), s}) }

// Allow counts a line, and returns the logger to write it to, or nil if it is to
// be dropped. It spares a caller the work of building such a line.
func (s *Sampler) Allow(level slog.Level, kind Kind) *slog.Logger {
	if !s.out.Enabled(context.Background(), level) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen == nil {
		s.seen, s.timer = map[Kind]*tally{}, time.AfterFunc(Period, s.Flush)
	}
	t := s.seen[kind]
	if t == nil && len(s.seen) >= mostKinds {
		kind = Kind{Message: "(others)"}
		t = s.seen[kind]
	}
	if t == nil {
		t = &tally{level: level}
		s.seen[kind] = t
	}
	if t.lines++; t.lines > Burst {
		return nil
	}
	return s.out
}

// Flush ends the period now.
func (s *Sampler) Flush() {
	s.mu.Lock()
	seen := s.seen
	if s.seen = nil; seen != nil {
		s.timer.Stop()
	}
	s.mu.Unlock()
	for kind, t := range seen {
		if t.lines <= Burst {
			continue
		}
		args := []any{"dropped", t.lines - Burst, "like", kind.Message}
		if kind.Code != "" {
			args = append(args, "code", kind.Code, "limit", kind.Limit)
		}
		s.out.Log(context.Background(), t.level, "log lines were dropped", args...)
	}
}

type handler struct {
	slog.Handler
	sampler *Sampler
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level > slog.LevelDebug && h.sampler.Allow(r.Level, Kind{Message: r.Message}) == nil {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.sampler}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.sampler}
}
