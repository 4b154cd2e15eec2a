package accesslog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/policy"
)

const (
	// backlog is how much may wait for a slow disk or pipe. Lines beyond it are dropped.
	backlog = 8 << 20
	// gather is how long lines wait for others to share a write.
	gather = 20 * time.Millisecond
	// closing bounds the wait for the last lines.
	closing = 2 * time.Second
)

// A File takes entries and never makes a request wait. The price is that it
// drops lines, and counts them, when its disk or pipe cannot keep up.
type File struct {
	path       string
	log        *slog.Logger
	wake, done chan struct{}
	dropped    atomic.Uint64

	mu             sync.Mutex
	pending        []byte
	reopen, closed bool
}

// Open appends to the file at path, or writes to standard output for [policy.Stdout].
func Open(path string, log *slog.Logger) (*File, error) {
	f := &File{path: path, log: log, wake: make(chan struct{}, 1), done: make(chan struct{})}
	out, err := f.open()
	if err != nil {
		return nil, fmt.Errorf("observe.access_log: %w", err)
	}
	go f.drain(out)
	return f, nil
}

func (f *File) open() (*os.File, error) {
	if f.path == policy.Stdout {
		return os.Stdout, nil
	}
	return os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
}

// Write queues an entry.
func (f *File) Write(e *Entry) {
	line, _ := json.Marshal(e) // it is plain data
	f.update(func() {
		if f.closed || len(f.pending)+len(line) > backlog {
			f.dropped.Add(1)
			return
		}
		f.pending = append(append(f.pending, line...), '\n')
	})
}

// Reopen makes later lines go to whatever is now at the path, as after a rotation.
func (f *File) Reopen() { f.update(func() { f.reopen = f.path != policy.Stdout }) }

// Dropped counts the lines that were lost.
func (f *File) Dropped() uint64 { return f.dropped.Load() }

// Close writes the lines that are waiting, unless that takes too long.
func (f *File) Close() {
	f.update(func() { f.closed = true })
	select {
	case <-f.done:
	case <-time.After(closing):
	}
}

func (f *File) update(change func()) {
	f.mu.Lock()
	change()
	f.mu.Unlock()
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *File) drain(out *os.File) {
	defer close(f.done)
	var lines []byte
	for reopen, closed := false, false; !closed; {
		<-f.wake
		time.Sleep(gather)
		f.mu.Lock()
		lines, f.pending = f.pending, lines[:0]
		reopen, closed, f.reopen = f.reopen, f.closed, false
		f.mu.Unlock()
		if reopen {
			if next, err := f.open(); err != nil {
				f.log.Error("the access log cannot be reopened, and stays where it was", "error", err)
			} else {
				out.Close()
				out = next
			}
		}
		if n, err := out.Write(lines); err != nil {
			f.dropped.Add(uint64(bytes.Count(lines[n:], []byte{'\n'})))
			f.log.Error("the access log cannot be written", "error", err)
		}
	}
	if out != os.Stdout {
		out.Close()
	}
}
