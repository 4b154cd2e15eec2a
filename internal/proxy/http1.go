package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"os"
	"time"

	"github.com/weir/weir/internal/socket"
)

func (x *exchange) overHTTP1() error {
	x.encode()
	for fresh := false; ; {
		c, now, err := x.connect(fresh)
		if err != nil {
			return err
		}
		reusable, err := x.converse(c, now)
		again := errors.Is(err, errStale) && c.idleSince != 0
		if !again && err != nil && c.idleSince != 0 && !c.heard && x.safe() && !errors.Is(err, os.ErrDeadlineExceeded) {
			again, fresh = true, true
		}
		if c.end() && reusable && c.reader.Buffered() == 0 {
			x.up.put(c)
		} else {
			c.close()
		}
		if !again || x.ctx.Err() != nil {
			return err
		}
	}
}

// connect returns an idle connection that suits the request, or else a new one, and the time.
func (x *exchange) connect(fresh bool) (*conn, time.Time, error) {
	if !fresh {
		if c := x.up.take(); c != nil {
			age := time.Since(epoch)
			if x.safe() || age-c.idleSince < freshLife {
				return c, epoch.Add(age), nil
			}
			c.close()
		}
	}
	nc, http2, err := x.up.dial(x.ctx, x.upgrade == "")
	if err != nil {
		return nil, time.Time{}, err
	}
	if http2 {
		nc.Close()
		return nil, time.Time{}, errOtherProtocol
	}
	c, err := newConn(nc)
	return c, time.Now(), err
}

// converse runs the call on c, and reports whether it left c ready for another.
func (x *exchange) converse(c *conn, now time.Time) (reusable bool, err error) {
	timeout := x.call.Timeout
	if x.upload != nil {
		timeout = 0 // the upload keeps the time
		x.upload.clock.run()
	}
	c.start(x.ctx, now, timeout)
	socket.TakeTurn()
	// A new connection is not checked: TLS session tickets may be waiting on it.
	c.check = c.idleSince != 0 && (c.bodiless || !x.safe() || now.Sub(epoch)-c.idleSince > justUsed)
	if err = c.send(x.wire, x.upload == nil); errors.Is(err, errStale) {
		return false, err
	}
	x.sent = true
	if err != nil {
		return false, err
	}
	if x.upload != nil {
		c.watch()
		x.upload.sendTo(c.net)
	}

	h, err := x.readHead(c)
	if err != nil {
		return false, err
	}
	c.answered()
	if h.status == http.StatusSwitchingProtocols {
		return false, x.tunnel(c, h)
	}
	x.begin(h)
	if c.bodiless = x.bodiless(h); !c.bodiless {
		if err := x.readBody(c, h); err != nil {
			return false, err
		}
		h.close = h.close || h.length < 0 && !h.chunked
	}
	return !h.close && (x.upload == nil || x.upload.delivered()), nil
}

// readHead relays informational replies, and returns the head of the final one.
func (x *exchange) readHead(c *conn) (head, error) {
	for range maxHints {
		block, err := readBlock(c.reader)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return head{}, errNoReply
		case errors.Is(err, io.EOF):
			return head{}, fmt.Errorf("the upstream closed the connection without a reply: %w", err)
		case err != nil:
			return head{}, err
		}
		h, err := parseHead(block, x.reply[:0])
		x.reply = h.fields
		if err != nil || h.status >= 200 || h.status == http.StatusSwitchingProtocols {
			return h, err
		}
		x.hint(h)
	}
	return head{}, errTooManyHints
}

func (x *exchange) readBody(c *conn, h head) error {
	switch buffered := int64(c.reader.Buffered()); {
	case h.length == 0:
		return nil
	case h.length > 0 && h.length <= buffered:
		body, _ := c.reader.Peek(int(h.length))
		_, _ = c.reader.Discard(len(body))
		return x.write(body)
	case buffered == 0:
		if err := x.flush(); err != nil {
			return err
		}
	}
	if h.length > 0 {
		return x.relaySized(&sizedBody{c.reader, h.length}, c.close)
	}
	bulky := c.reader.Buffered() > 0
	if !h.chunked {
		return x.relay(c.reader, bulky)
	}
	if err := x.relay(httputil.NewChunkedReader(c.reader), bulky); err != nil {
		return err
	}
	block, err := readBlock(c.reader)
	if err != nil {
		return err
	}
	trailers, err := parseFields(block, nil)
	if err != nil {
		return err
	}
	return x.finish(trailers)
}
