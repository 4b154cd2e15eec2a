package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxIdle caps the idle connections to one upstream.
	maxIdle = 1024
	// idleLife is how long an idle connection is kept, give or take a half.
	idleLife = 30 * time.Second
	// freshLife is how long it may have been idle to carry a request that cannot be sent again.
	freshLife = time.Second
)

// errOtherProtocol reports that a TLS handshake chose the other version of HTTP. Nothing was sent.
var errOtherProtocol = errors.New("the upstream keeps changing its version of HTTP")

var epoch = time.Now()

// An upstream is one scheme, host and port, and the connections to it.
type upstream struct {
	*settings
	addr        string
	tls         *tls.Config // nil without TLS
	speaksHTTP2 atomic.Bool
	http2       *http.Transport
	complaints  rate.Sometimes

	mu     sync.Mutex
	idle   []*conn // the longest idle first
	reaper *time.Timer
	closed bool
}

func newUpstream(target *url.URL, s *settings) *upstream {
	u := &upstream{settings: s, complaints: rate.Sometimes{Interval: time.Second}}
	port, protocols := "80", new(http.Protocols)
	switch target.Scheme {
	case "https":
		port = "443"
		protocols.SetHTTP2(true)
		u.tls = &tls.Config{ServerName: target.Hostname(), RootCAs: s.roots, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
	case "h2c":
		protocols.SetUnencryptedHTTP2(true)
		u.speaksHTTP2.Store(true)
	}
	u.addr = net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), port))
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		c, http2, err := u.dial(ctx, true)
		if err == nil && u.tls != nil && !http2 {
			c.Close()
			return nil, errOtherProtocol
		}
		return c, err
	}
	u.http2 = &http.Transport{
		Protocols:              protocols,
		DialContext:            dial,
		DialTLSContext:         dial,
		DisableCompression:     true,
		IdleConnTimeout:        idleLife,
		MaxResponseHeaderBytes: maxHead,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: 5 * time.Minute}, // gRPC servers punish more frequent pings
	}
	return u
}

// dial connects, and notes which version of HTTP a TLS upstream prefers.
func (u *upstream) dial(ctx context.Context, offerHTTP2 bool) (c net.Conn, http2 bool, err error) {
	dialer := &net.Dialer{Timeout: u.timeouts.Connect}
	if u.tls == nil {
		c, err = dialer.DialContext(ctx, "tcp", u.addr)
		return c, false, err
	}
	config := u.tls.Clone()
	config.NextProtos = []string{"http/1.1"}
	if offerHTTP2 {
		config.NextProtos = []string{"h2", "http/1.1"}
	}
	if c, err = (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext(ctx, "tcp", u.addr); err != nil {
		return nil, false, err
	}
	if offerHTTP2 {
		http2 = c.(*tls.Conn).ConnectionState().NegotiatedProtocol == "h2"
		u.speaksHTTP2.Store(http2)
	}
	return c, http2, nil
}

// take returns the connection that was last used, or nil.
func (u *upstream) take() *conn {
	u.mu.Lock()
	defer u.mu.Unlock()
	last := len(u.idle) - 1
	if last < 0 {
		return nil
	}
	c := u.idle[last]
	u.idle[last], u.idle = nil, u.idle[:last]
	return c
}

// put keeps a connection for another call.
func (u *upstream) put(c *conn) {
	c.idleSince = time.Since(epoch)
	u.mu.Lock()
	keep := !u.closed && len(u.idle) < maxIdle
	if keep {
		u.idle = append(u.idle, c)
		if u.reaper == nil {
			u.reaper = time.AfterFunc(idleLife/2, func() { u.reap(idleLife) })
		}
	}
	u.mu.Unlock()
	if !keep {
		c.close()
	}
}

// reap closes the connections that have been idle for age or longer.
func (u *upstream) reap(age time.Duration) {
	u.mu.Lock()
	now, n := time.Since(epoch), 0
	for n < len(u.idle) && now-u.idle[n].idleSince >= age {
		n++
	}
	old := slices.Clone(u.idle[:n])
	u.idle = slices.Delete(u.idle, 0, n)
	if len(u.idle) > 0 {
		u.reaper.Reset(idleLife / 2)
	} else if u.reaper != nil {
		u.reaper.Stop()
		u.reaper = nil
	}
	u.mu.Unlock()
	for _, c := range old {
		c.close()
	}
}

func (u *upstream) close() {
	u.mu.Lock()
	u.closed = true
	u.mu.Unlock()
	u.reap(0)
	u.http2.CloseIdleConnections()
}
