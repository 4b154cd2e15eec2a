package server

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/policy"
)

// piped runs a test on a caller's connection, whose write timeout is 40 seconds, and its other end.
func piped(t *testing.T, name string, test func(t *testing.T, c *conn, caller net.Conn)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := new(Server)
			s.policy.Store(&policy.Policy{Timeouts: policy.Timeouts{Write: 40 * time.Second}})
			near, far := net.Pipe()
			defer near.Close()
			test(t, newConn(near, &listener{server: s}), far)
			time.Sleep(hangUpLag)
		})
	})
}

// ends checks that op fails with want after exactly d.
func ends(t *testing.T, op func([]byte) (int, error), size int, d time.Duration, want error) {
	t.Helper()
	start := time.Now()
	if _, err := op(make([]byte, size)); !errors.Is(err, want) || time.Since(start) != d {
		t.Errorf("got %v after %v, want %v after %v", err, time.Since(start), want, d)
	}
}

func TestReadDeadlineMeansWhatItUsuallyDoes(t *testing.T) {
	in := func(d time.Duration) time.Time { return time.Now().Add(d) }
	piped(t, "moved later", func(t *testing.T, c *conn, _ net.Conn) {
		_ = c.SetReadDeadline(in(time.Second))
		time.AfterFunc(time.Second/2, func() { _ = c.SetReadDeadline(in(time.Minute)) })
		ends(t, c.Read, 10, time.Minute+time.Second/2, os.ErrDeadlineExceeded)
	})
	piped(t, "moved earlier", func(t *testing.T, c *conn, _ net.Conn) {
		_ = c.SetReadDeadline(in(time.Minute))
		time.AfterFunc(time.Second, func() { _ = c.SetReadDeadline(in(time.Second)) })
		ends(t, c.Read, 10, 2*time.Second, os.ErrDeadlineExceeded)
	})
	piped(t, "lifted", func(t *testing.T, c *conn, caller net.Conn) {
		_ = c.SetReadDeadline(in(time.Second))
		ends(t, c.Read, 10, time.Second, os.ErrDeadlineExceeded)
		_ = c.SetReadDeadline(time.Time{})
		time.AfterFunc(time.Hour, func() { caller.Close() })
		ends(t, c.Read, 10, time.Hour, io.EOF)
	})
	piped(t, "a watch is interrupted early or late", func(t *testing.T, c *conn, _ net.Conn) {
		for _, d := range []time.Duration{time.Millisecond, time.Minute, time.Millisecond} {
			_ = c.SetReadDeadline(time.Time{})
			time.AfterFunc(d, func() { _ = c.SetReadDeadline(longAgo) })
			ends(t, c.Read, 1, d, os.ErrDeadlineExceeded)
		}
	})
	piped(t, "a watch sees a hang-up", func(t *testing.T, c *conn, caller net.Conn) {
		caller.Close()
		ends(t, c.Read, 1, hangUpLag, io.EOF)
	})
}

func TestOnlyAStalledWriteTimesOut(t *testing.T) {
	piped(t, "stalled", func(t *testing.T, c *conn, _ net.Conn) {
		ends(t, c.Write, 10, 40*time.Second, os.ErrDeadlineExceeded)
	})
	piped(t, "slow", func(t *testing.T, c *conn, caller net.Conn) {
		go func() {
			for range 10 {
				time.Sleep(39 * time.Second)
				_, _ = caller.Read(make([]byte, 1))
			}
		}()
		ends(t, c.Write, 10, 390*time.Second, nil)
	})
	piped(t, "with a deadline of its own", func(t *testing.T, c *conn, _ net.Conn) {
		_ = c.SetWriteDeadline(time.Now().Add(time.Second))
		ends(t, c.Write, 10, time.Second, os.ErrDeadlineExceeded)
		_ = c.SetWriteDeadline(time.Time{})
		ends(t, c.Write, 10, 40*time.Second, os.ErrDeadlineExceeded)
	})
}

func TestAdminTokenStaysUntilItsListenerHasMoved(t *testing.T) {
	old := &policy.Policy{Admin: &policy.Admin{Listen: ":9090", Token: "old"}}
	for admin, want := range map[*policy.Admin]string{nil: "old", {Listen: "127.0.0.1:9090"}: "old", {Listen: ":9090", Token: "new"}: "new"} {
		next := &policy.Policy{Admin: admin}
		if waiting := keepFixedSettings(old, next); next.Admin.Token != want || (len(waiting) == 1) != (want == "old") {
			t.Errorf("%+v: token %q, waiting %v", admin, next.Admin.Token, waiting)
		}
	}
}
