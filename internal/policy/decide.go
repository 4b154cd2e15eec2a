package policy

import (
	"net"
	"slices"
	"time"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/meter"
)

// Decide is the decision service, which other proxies and services ask.
type Decide struct {
	// GRPCListen is empty if there is no gRPC listener.
	Listen, GRPCListen string
	Token              string
	// TLS is for both listeners. ClientCA, if set, is a PEM file of the roots that callers' certificates must chain to.
	TLS      *TLS
	ClientCA string
	// Plaintext lets the token come from beyond loopback with no TLS.
	Plaintext bool

	ForwardAuth bool

	// TicketTTL is how long a ticket can be settled, and MaxTickets how many a node keeps in its own memory.
	TicketTTL  time.Duration
	MaxTickets int

	Envoy Envoy
}

// Proxies reports whether weir serve runs the gateway, which it does unless the policy is only for deciding.
func (p *Policy) Proxies() bool {
	return p.Decide == nil || p.Upstream != nil || slices.ContainsFunc(p.Routes, func(r *Route) bool { return r.Upstream != nil })
}

// ReadsRequests reports whether Weir gets attributes from HTTP requests, and not only from those who ask it to decide.
func (p *Policy) ReadsRequests() bool { return p.Proxies() || p.Decide.ForwardAuth }

func (d *decoder) decide(top *mapping) {
	m := top.get("decide").mapping()
	m.secret = true
	listen, grpcListen, clientCA := m.get("listen"), m.get("grpc_listen"), m.get("client_ca")
	s := &Decide{
		Listen:      read(listen, "127.0.0.1:8081", ParseListen),
		GRPCListen:  read(grpcListen, "", ParseListen),
		Token:       m.get("token").text(""),
		TLS:         m.get("tls").certificate(),
		ClientCA:    clientCA.file(),
		Plaintext:   m.get("plaintext").boolean(false),
		ForwardAuth: m.get("forward_auth").boolean(false),
		TicketTTL:   m.get("ticket_ttl").duration(5*time.Minute, time.Second).Truncate(time.Millisecond),
		MaxTickets:  int(m.get("max_tickets").integer(100_000, 1, 100_000_000)),
	}
	d.envoy(&s.Envoy, m)
	m.close()
	if !m.set() {
		return
	}
	d.p.Decide = s
	if s.ClientCA != "" && s.TLS == nil {
		clientCA.failf("needs tls beside it, with the listener's own cert and key")
	}
	d.finally(func() {
		taken := map[string]string{}
		if d.p.Proxies() {
			taken[d.p.Listen] = "the gateway's"
		}
		if d.p.Admin != nil {
			taken[d.p.Admin.Listen] = "the admin listener's"
		}
		for i, addr := range []string{s.Listen, s.GRPCListen} {
			host, port, err := net.SplitHostPort(addr)
			if err == nil && s.Token == "" && s.ClientCA == "" && !access.Loopback(host) {
				m.failf("token is required when it listens beyond loopback (such as token: ${WEIR_DECIDE_TOKEN})")
			}
			if err == nil && s.TLS == nil && !s.Plaintext && !access.Loopback(host) {
				[]*value{listen, grpcListen}[i].warnf("other machines are refused until it has tls, or on a private network plaintext: true")
			}
			if whose := taken[addr]; whose != "" && port != "0" {
				[]*value{listen, grpcListen}[i].failf("is also %s address; give it another port", whose)
			}
			taken[addr] = "the decision listener's"
		}
		if s.ForwardAuth {
			d.forwardAuth(top)
		}
	})
}

// forwardAuth refuses all that needs more than a request's head, which is all that a proxy asks about.
func (d *decoder) forwardAuth(top *mapping) {
	const fix = "remove it, or run Weir as the proxy or the middleware"
	if d.p.Capacity != nil {
		top.get("capacity").failf("forward_auth never sees a request end, so it cannot keep slots; %s", fix)
	}
	if d.p.Style.CORS != nil {
		top.get("cors").warnf("with forward_auth it covers only Weir's refusals; your proxy or API must answer preflights and allow its own replies")
	}
	for _, r := range d.p.Routes {
		needs := func(what, blind string) {
			d.failf(r.Line, "route %.100q: %s needs the request's %s, which forward_auth never sees; %s", r.Name, what, blind, fix)
		}
		for _, l := range r.Limits {
			cost, costed := r.Costs[l.Unit]
			switch {
			case l.Shape == meter.Concurrency:
				needs(`the concurrency limit "`+l.Name+`"`, "end")
			case l.Unit != UnitRequests && (!costed || !cost.IsFixed()):
				needs(`the limit "`+l.Name+`" on `+l.Unit, "end")
			}
			for _, a := range slices.Concat(l.Per, d.tierOf(l)) {
				if a.Source == FromJSON || a.Source == FromForm {
					needs(`the attribute "`+a.Name+`" of the limit "`+l.Name+`"`, "body")
				}
			}
		}
		for unit, cost := range r.Costs {
			if !cost.IsFixed() && !slices.ContainsFunc(r.Limits, func(l *Limit) bool { return l.Unit == unit }) {
				needs("its cost in "+unit, "end")
			}
		}
		if r.Runs {
			needs("runs", "end")
		} else if r.Idempotency != nil {
			needs("idempotency", "end")
		}
		if r.Timeout != 0 {
			needs("timeout", "end")
		}
	}
}

// tierOf lists the tier attribute if l's numbers depend on it.
func (d *decoder) tierOf(l *Limit) []*Attribute {
	if len(l.Tiers) == 0 {
		return nil
	}
	return d.p.Attributes[AttrTier : AttrTier+1]
}

// askersSupply reports whether an attribute with app: true is needed only where those who ask for a decision can give it.
func (p *Policy) askersSupply(a *Attribute) bool {
	needs := func(l *Limit) bool { return slices.Contains(l.Per, a) || a.Index == AttrTier && len(l.Tiers) > 0 }
	return p.Decide != nil && (!p.ReadsRequests() || !slices.ContainsFunc(p.Routes, func(r *Route) bool {
		return slices.ContainsFunc(r.Limits, needs) || r.Idempotency != nil && slices.Contains(r.Idempotency.Per, a)
	}))
}
