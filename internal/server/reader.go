package server

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/weir/weir/internal/socket"
)

// hangUpLag is how much later a caller who hangs up may be noticed.
const hangUpLag = 20 * time.Millisecond

// A reader is the reading half of a connection, made cheap for the way net/http
// uses it. For each request, that moves the deadline six times, and starts a
// one-byte read to watch for a hang-up, which it then interrupts. Here a deadline
// reaches the socket only when a read could overrun it, and the watch begins late,
// so that a quick request pays for neither.
type reader struct {
	conn net.Conn
	wake chan struct{} // ends the lag of a watch; it has room for one

	mu sync.Mutex
	// deadline is the one that was asked for. armed is the socket's, which may be earlier.
	deadline, armed          time.Time
	reading, lagging, timing bool
}

func (r *reader) setDeadline(t time.Time) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deadline = t
	r.wakeLocked()
	if r.reading {
		return r.armLocked()
	}
	return nil
}

func (r *reader) armLocked() error {
	if r.deadline.IsZero() || !r.armed.IsZero() && !r.deadline.Before(r.armed) {
		return nil
	}
	r.armed = r.deadline
	return r.conn.SetReadDeadline(r.armed)
}

func (r *reader) read(b []byte) (int, error) {
	if len(b) > 1 {
		socket.TakeTurn()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(b) == 1 && r.deadline.IsZero() {
		r.lagLocked()
	}
	if !r.deadline.IsZero() && r.deadline.Unix() <= longAgo.Unix() { // how net/http interrupts
		return 0, os.ErrDeadlineExceeded
	}
	for {
		_ = r.armLocked() // on a closed connection, the read fails too
		r.reading = true
		r.mu.Unlock()
		n, err := r.conn.Read(b)
		r.mu.Lock()
		r.reading = false
		if n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) || !r.deadline.IsZero() && !time.Now().Before(r.deadline) {
			return n, err
		}
		r.armed = r.deadline
		_ = r.conn.SetReadDeadline(r.armed)
	}
}

// lagLocked waits until the deadline is moved, or for hangUpLag at most. It
// shares the timer of earlier waits while that runs, so it may end sooner.
func (r *reader) lagLocked() {
	if r.lagging = true; !r.timing {
		r.timing = true
		time.AfterFunc(hangUpLag, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.timing = false
			r.wakeLocked()
		})
	}
	r.mu.Unlock()
	<-r.wake
	r.mu.Lock()
}

func (r *reader) wakeLocked() {
	if r.lagging {
		r.lagging = false
		r.wake <- struct{}{}
	}
}
