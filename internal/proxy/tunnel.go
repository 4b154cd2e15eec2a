package proxy

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

// halfOpenLife is how long an upstream may go on sending after the caller has finished.
const halfOpenLife = 10 * time.Second

// tunnel completes an upgrade, then copies both ways until either side is done.
func (x *exchange) tunnel(c *conn, h head) error {
	at := slices.IndexFunc(h.fields, func(f field) bool { return f.name == "Upgrade" })
	if x.upgrade == "" || at < 0 || !strings.EqualFold(h.fields[at].value, x.upgrade) {
		return errors.New("the upstream switched to a protocol that was not asked for")
	}
	h.length = -1
	header := x.copyFields(h)
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", h.fields[at].value)
	caller, buffered, err := http.NewResponseController(x.w).Hijack()
	x.started = true
	if err != nil {
		return callerError{err}
	}
	defer caller.Close()
	_, _ = buffered.WriteString("HTTP/1.1 101 Switching Protocols\r\n") // Flush returns the first error
	_ = header.Write(buffered)
	_, _ = buffered.WriteString("\r\n")
	if err := buffered.Flush(); err != nil {
		return callerError{err}
	}

	c.watch()
	inbound := make(chan struct{})
	go func() {
		defer close(inbound)
		if err := pump(c.net, buffered.Reader); err != nil {
			c.close()
		} else if half, ok := c.net.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite()
			_ = c.net.SetReadDeadline(time.Now().Add(halfOpenLife))
		}
	}()
	_ = pump(caller, c.reader) // however a tunnel ends, its call succeeded
	caller.Close()
	c.close()
	<-inbound
	return nil
}

// pump copies through the reader's own buffer, so that an idle tunnel holds no other.
func pump(to io.Writer, from *bufio.Reader) error {
	for {
		if _, err := from.Peek(1); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		b, _ := from.Peek(from.Buffered())
		if _, err := to.Write(b); err != nil {
			return err
		}
		_, _ = from.Discard(len(b))
	}
}
