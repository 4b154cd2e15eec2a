// Package gate takes an HTTP request through Weir's steps, the same for the
// middleware and the proxy:
//
//	match → identify → stored reply → charge → claim → slot → serve → settle
//
// A refusal at any step refunds the earlier ones.
package gate

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/monitor"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/proxy"
	"github.com/weir/weir/internal/records"
)

// Options configures a Gate.
type Options struct {
	// Counters and Records open the stores that the policy names.
	Counters counter.Opener
	Records  records.Opener
	// Logger is slog.Default() if nil.
	Logger *slog.Logger
	// SaveCounters keeps memory counters in the policy's data_dir across restarts.
	SaveCounters bool
	// Attributes supplies, by name, those that the policy declares with {app: true}.
	Attributes map[string]func(*http.Request) string

	// Monitor, if not nil, counts what the gate does.
	Monitor *monitor.Monitor
	// Report, if not nil, is called as each request to Handler or Proxy ends, and must not wait.
	Report func(*Report)
	// Attach, if not nil, is New's last step, and what it returns is Close's first.
	Attach func(*Gate) (detach func(), _ error)
}

// A Gate enforces a policy. It is safe for concurrent use.
type Gate struct {
	options Options
	log     *slog.Logger
	engine  *engine.Engine
	policy  atomic.Pointer[policy.Policy]
	calls   sync.Pool
	alarms  clock.Alarms
	watched bool

	auth  authenticator
	keyed keeper
	slots slots

	reloading sync.Mutex
	close     func() error
}

// New returns a gate for p. Close it when done.
func New(p *policy.Policy, o Options) (*Gate, error) {
	g := &Gate{options: o, log: cmp.Or(o.Logger, slog.Default()), watched: o.Monitor != nil || o.Report != nil}
	bodies := identity.NewBudget()
	g.calls.New = func() any { return &call{gate: g, caller: identity.Caller{Budget: bodies}} }
	var detach func()
	g.close = sync.OnceValue(func() error {
		if detach != nil {
			detach()
		}
		g.keyed.close()
		return errors.Join(g.auth.close(), g.engine.Close())
	})
	var err error
	if g.engine, err = engine.New(p, engine.Options{Counters: o.Counters, Logger: g.log, SaveCounters: o.SaveCounters, Monitor: o.Monitor}); err != nil {
		return nil, err
	}
	if err = g.install(p); err == nil && o.Attach != nil {
		detach, err = o.Attach(g)
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// Reload puts a new policy in force, keeping what was spent and the calls that
// are running. On an error the old one stays.
func (g *Gate) Reload(p *policy.Policy) error {
	g.reloading.Lock()
	defer g.reloading.Unlock()
	if old := g.Policy(); !reflect.DeepEqual(p.Counters, old.Counters) || p.Namespace != old.Namespace {
		return errors.New("counters, store and namespace cannot change without a restart")
	}
	return g.install(p)
}

// install does all that can fail before it changes anything.
func (g *Gate) install(p *policy.Policy) error {
	commitAuth, err := g.auth.prepare(g, p)
	if err != nil {
		return err
	}
	g.engine.Configure(p.Limits)
	commitAuth()
	g.keyed.configure(g, p)
	g.slots.configure(p)
	g.policy.Store(p)
	return nil
}

// Policy is the policy in force.
func (g *Gate) Policy() *policy.Policy { return g.policy.Load() }

// Engine is the gate's engine, for callers that decide without an HTTP request.
func (g *Gate) Engine() *engine.Engine { return g.engine }

// Close releases the stores, saving memory counters if it was asked to.
func (g *Gate) Close() error { return g.close() }

// Handler is the middleware: it passes admitted requests to next.
func (g *Gate) Handler(next http.Handler) http.Handler {
	for _, a := range g.Policy().Attributes {
		if a.Source == policy.FromApp && g.options.Attributes[a.Name] == nil {
			g.log.Warn("the middleware finds this attribute absent from every request: supply it with weir.WithAttribute", "attribute", a.Name)
		}
	}
	return &target{gate: g, next: next}
}

// Proxy is the gateway: it forwards admitted requests to their upstream.
func (g *Gate) Proxy(p *proxy.Proxy) http.Handler { return &target{gate: g, proxy: p} }

// A target is where admitted requests go: next, or else proxy.
type target struct {
	gate  *Gate
	next  http.Handler
	proxy *proxy.Proxy
}

func (t *target) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := t.gate.calls.Get().(*call)
	c.target, c.policy, c.request = t, t.gate.Policy(), r
	if t.gate.watched {
		c.runWatched(w)
	} else if refusal := c.run(w); refusal != nil {
		c.refuse(w, refusal)
	}
	c.release()
}
