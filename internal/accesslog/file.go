package accesslog

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/logs"
	"github.com/weir/weir/internal/policy"
)

// gather is how long lines wait for others to share a write.
const gather = 20 * time.Millisecond

// A File takes entries and never makes a request wait. The price is that it
// drops lines, and counts them, when its disk or pipe cannot keep up.
type File struct {
	spool *logs.Spool
	out   output
}

// An output is a file that can be rotated. Only the spool writes to it.
type output struct {
	path   string
	log    *slog.Logger
	file   io.WriteCloser
	reopen atomic.Bool
	// torn says that the file ends in part of a line, which must not spoil the next.
	torn bool
}

// Open appends to the file at path, or writes to standard output for [policy.Stdout].
func Open(path string, log *slog.Logger) (*File, error) {
	f := &File{out: output{path: path, log: log}}
	if err := f.out.open(); err != nil {
		return nil, fmt.Errorf("observe.access_log: %w", err)
	}
	f.spool = logs.NewSpool(&f.out, gather, func(lines uint64, err error) {
		if err != nil {
			log.Error("the access log cannot be written", "dropped", lines, "error", err)
		} else {
			log.Error("the access log cannot keep up", "dropped", lines)
		}
	})
	return f, nil
}

func (o *output) open() error {
	if o.path == policy.Stdout {
		o.file = os.Stdout
		return nil
	}
	next, err := os.OpenFile(o.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	o.close()
	o.file, o.torn = next, endsMidLine(o.path)
	return nil
}

func endsMidLine(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	var last [1]byte
	_, err = file.ReadAt(last[:], info.Size()-1)
	return err == nil && last[0] != '\n'
}

func (o *output) close() {
	if o.file != nil && o.file != os.Stdout {
		o.file.Close()
	}
}

func (o *output) Write(lines []byte) (int, error) {
	if o.reopen.Swap(false) {
		if err := o.open(); err != nil {
			o.log.Error("the access log cannot be reopened, and stays where it was", "error", err)
		}
	}
	if o.torn {
		if _, err := io.WriteString(o.file, "\n"); err != nil {
			return 0, err
		}
	}
	n, err := o.file.Write(lines)
	o.torn = n > 0 && lines[n-1] != '\n'
	return n, err
}

// Write queues an entry.
func (f *File) Write(e *Entry) { _ = json.NewEncoder(f.spool).Encode(e) } // it is plain data

// Reopen makes later lines go to whatever is now at the path, as after a rotation.
func (f *File) Reopen() {
	f.out.reopen.Store(true)
	f.spool.Wake()
}

// Dropped counts the lines that were lost.
func (f *File) Dropped() uint64 { return f.spool.Dropped() }

// Close writes the lines that are waiting, unless that takes too long.
func (f *File) Close() {
	if f.spool.Close() {
		f.out.close()
	}
}
