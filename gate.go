package weir

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

// A Gate enforces a policy. It is safe for concurrent use.
type Gate struct {
	inner   *gate.Gate
	options gate.Options

	mu       sync.Mutex
	limiters map[string]*Limiter
}

// An Option adjusts [New].
type Option func(*gate.Options)

// WithAttribute has the middleware call read for an attribute that the policy
// declares with {app: true}, such as a tenant that your own authentication
// found. An empty value is an absent one.
func WithAttribute(name string, read func(*http.Request) string) Option {
	return func(o *gate.Options) {
		if o.Attributes == nil {
			o.Attributes = map[string]func(*http.Request) string{}
		}
		o.Attributes[strings.ToLower(name)] = read
	}
}

// WithCounters lets the policy name shared counters. Pass it redisstore.Open.
func WithCounters(open counter.Opener) Option { return func(o *gate.Options) { o.Counters = open } }

// WithRecords lets the policy use API keys, overrides, idempotency and runs.
// Pass it sqlstore.Open. A policy that needs no records still opens no database,
// until `weir override` makes one in its data_dir.
func WithRecords(open records.Opener) Option { return func(o *gate.Options) { o.Records = open } }

// WithSavedCounters keeps memory counters in the policy's data_dir, as weir serve
// does, so that a restart hands out no new quota. Without it they end with the process.
func WithSavedCounters() Option { return func(o *gate.Options) { o.SaveCounters = true } }

// WithLogger replaces slog.Default().
func WithLogger(log *slog.Logger) Option { return func(o *gate.Options) { o.Logger = log } }

// New returns a gate for p, and logs what in p is probably a slip. Close it when done.
func New(p *Policy, options ...Option) (*Gate, error) {
	g := &Gate{limiters: map[string]*Limiter{}}
	for _, apply := range options {
		apply(&g.options)
	}
	if err := g.fits(p.p); err != nil {
		return nil, err
	}
	var err error
	if g.inner, err = gate.New(p.p, g.options); err != nil {
		return nil, err
	}
	g.warn(p.p)
	return g, nil
}

// fits reports where p lacks something that the program relies on.
func (g *Gate) fits(p *policy.Policy) error {
	for name := range g.options.Attributes {
		if a := p.Attribute(name); a == nil || a.Source != policy.FromApp {
			return fmt.Errorf("WithAttribute(%q): the policy must declare it, as %s: {app: true}", name, name)
		}
	}
	for name := range g.limiters {
		if _, err := plainLimit(p, name); err != nil {
			return fmt.Errorf("the program has a Limiter that the new policy breaks: %w", err)
		}
	}
	return nil
}

func (g *Gate) warn(p *policy.Policy) {
	for _, warning := range p.Warnings {
		if !warning.Unrouted {
			cmp.Or(g.options.Logger, slog.Default()).Warn(warning.String())
		}
	}
}

// Handler returns middleware that answers refused requests itself and passes the rest to next.
func (g *Gate) Handler(next http.Handler) http.Handler { return g.inner.Handler(next) }

// Reload puts a new policy in force. What callers have spent is kept, by limit
// name. On an error, such as for a policy that drops a limit that has a
// [Limiter] or an attribute that the program supplies, the old policy stays.
func (g *Gate) Reload(p *Policy) (err error) {
	defer func() {
		if m := g.inner.Monitor(); m != nil {
			m.Reloaded(err == nil)
		}
		if err == nil {
			g.warn(p.p)
		}
	}()
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.fits(p.p); err != nil {
		return err
	}
	if err := g.inner.Reload(p.p); err != nil {
		return err
	}
	for name, l := range g.limiters {
		l.limit.Store(p.p.Limit(name))
	}
	return nil
}

// Saturation is a figure for an autoscaler: the work on offer over the last
// five seconds or so, shed requests included, as a multiple of the policy's
// capacity. 1 is full. It is 0 if the policy sets no capacity.
func (g *Gate) Saturation() float64 { return g.inner.Capacity().Saturation }

// Close releases the gate's stores. Stop serving first.
func (g *Gate) Close() error { return g.inner.Close() }
