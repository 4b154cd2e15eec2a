package proxy

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/policy"
)

// A Call says where and how to forward one request.
type Call struct {
	// Upstream has the scheme http, https or h2c, and no path.
	Upstream *url.URL
	// OwnHost sends the upstream's host as the Host, in place of the caller's.
	OwnHost bool
	// Timeout bounds the wait for the head of the reply, and each silence in a body of
	// declared length. Waiting for the caller does not count. Zero means the policy's.
	Timeout time.Duration
	// Trusted says that the peer is a trusted proxy, whose forwarding headers are
	// extended. Anyone else's are replaced.
	Trusted bool
	// Header is set on the upstream's request, in place of any spelling of the same
	// names from the caller. A name with no values only removes. It may be nil.
	Header http.Header
}

// A Failure says why a call did not finish.
type Failure struct {
	// Err may name internal addresses: it is for the log, not for the caller.
	Err error
	// Sent reports that the upstream may have seen the request.
	Sent    bool
	Timeout bool
	// Started reports that the head of the reply was already written. The caller can
	// then only be told by aborting the reply, with panic(http.ErrAbortHandler).
	Started bool
	// Caller reports that the caller's side broke, or that its request cannot be forwarded.
	Caller bool
}

// A Proxy keeps the connections to a policy's upstreams. It is safe for concurrent use.
type Proxy struct {
	log *slog.Logger

	mu        sync.Mutex
	settings  *settings
	upstreams map[origin]*upstream
}

type origin struct{ scheme, host string }

type settings struct {
	timeouts       policy.Timeouts
	roots          *x509.CertPool // nil for the system's
	clientIPHeader string
}

// New returns a proxy for the upstreams of p. It dials nothing yet.
func New(p *policy.Policy, log *slog.Logger) (*Proxy, error) {
	px := &Proxy{log: log}
	if err := px.Reload(p); err != nil {
		return nil, err
	}
	return px, nil
}

// Reload applies p to later calls, which dial afresh. Running calls finish as they began.
func (px *Proxy) Reload(p *policy.Policy) error {
	s := &settings{timeouts: p.Timeouts, clientIPHeader: p.ClientIPHeader}
	if p.UpstreamCA != "" {
		var err error
		if s.roots, err = access.Roots("upstream_ca", p.UpstreamCA); err != nil {
			return err
		}
	}
	px.mu.Lock()
	px.settings = s
	px.mu.Unlock()
	px.Close()
	return nil
}

// Close closes idle connections, and each busy one when its call ends.
func (px *Proxy) Close() {
	px.mu.Lock()
	old := px.upstreams
	px.upstreams = map[origin]*upstream{}
	px.mu.Unlock()
	for _, u := range old {
		u.close()
	}
}

func (px *Proxy) upstream(target *url.URL) *upstream {
	key := origin{target.Scheme, target.Host}
	px.mu.Lock()
	defer px.mu.Unlock()
	u := px.upstreams[key]
	if u == nil {
		u = newUpstream(target, px.settings)
		px.upstreams[key] = u
	}
	return u
}

// Forward sends r to the upstream and relays the reply to w, or returns why it
// could not. It writes no error reply of its own. It obeys ctx, not r.Context().
//
// Informational replies are passed to w.WriteHeader before the final one. Trailers
// are left in w.Header() under http.TrailerPrefix. For an upgrade, the reply's
// headers are put in w.Header() before Hijack and written from there after it.
func (px *Proxy) Forward(ctx context.Context, w http.ResponseWriter, r *http.Request, call Call) *Failure {
	x := exchanges.Get().(*exchange)
	x.ctx, x.w, x.r, x.call, x.up = ctx, w, r, call, px.upstream(call.Upstream)
	if x.call.Timeout == 0 {
		x.call.Timeout = x.up.timeouts.Upstream
	}
	var failure *Failure
	if err := x.run(); err != nil {
		var caller callerError
		var netErr net.Error
		failure = &Failure{
			Err:     err,
			Sent:    x.sent,
			Timeout: errors.As(err, &netErr) && netErr.Timeout(),
			Started: x.started,
			Caller:  errors.As(err, &caller),
		}
		if !failure.Caller && ctx.Err() == nil {
			x.up.complaints.Do(func() {
				px.log.Warn("upstream failed", "upstream", x.up.addr, "sent", failure.Sent, "error", err)
			})
		}
	}
	x.release()
	return failure
}

// A callerError is a fault on the caller's side.
type callerError struct{ error }

func (e callerError) Unwrap() error { return e.error }

var errNoReply = fmt.Errorf("no reply in time: %w", os.ErrDeadlineExceeded)
