// Package policy reads and validates a policy file. A loaded Policy has every
// default filled in, every path made absolute, and never changes.
package policy

import (
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/weir/weir/internal/reply"
)

// A Policy is the validated contents of one file.
type Policy struct {
	// File is the path that it was read from, or empty.
	File string

	Listen string
	TLS    *TLS
	// Upstream is nil where the file names none. Its scheme is http, https or h2c.
	Upstream *url.URL
	// UpstreamHost is the Host that requests are forwarded with, unless a route chooses.
	UpstreamHost Host
	// UpstreamCA is a PEM file of the roots that https upstreams are checked against, in place of the system's.
	UpstreamCA string
	Admin      *Admin
	Decide     *Decide
	DataDir    string
	Namespace  string
	Timeouts   Timeouts
	Sizes      Sizes

	Counters Counters
	// Records is "sqlite" or a postgres:// URL, which may hold a password. It is empty if the policy needs no records.
	Records string

	TrustedProxies []netip.Prefix
	// ClientIPHeader is in canonical form.
	ClientIPHeader string
	Style          reply.Style
	// OtherHosts lets through a request for a host that no route names.
	OtherHosts bool

	// Attributes is indexed by Attr: the built-in ones, then those that the file declares.
	Attributes []*Attribute
	// Limits and Routes are in file order.
	Limits []*Limit
	Routes []*Route
	// Tiers names every declared tier.
	Tiers []string

	Capacity *Capacity
	Keys     Keys
	JWT      *JWT
	// RunsPrefix is the path under which runs are served, with no trailing slash.
	RunsPrefix string

	Observe Observe

	plans *planner

	// Warnings are things that load but are probably slips, in file order.
	Warnings []Problem

	limits     map[string]*Limit
	attributes map[string]*Attribute
}

// Limit returns the limit of that name, or nil.
func (p *Policy) Limit(name string) *Limit { return p.limits[name] }

// Attribute returns the attribute of that name, in any letter case, or nil.
func (p *Policy) Attribute(name string) *Attribute { return p.attributes[strings.ToLower(name)] }

// A Host says whose Host header an upstream is sent.
type Host string

// The choices of host.
const (
	HostOfCaller   Host = "caller"
	HostOfUpstream Host = "upstream"
)

// TLS names a certificate and its key, as PEM files.
type TLS struct{ Cert, Key string }

// Admin is the operator's listener.
type Admin struct {
	Listen string
	Token  string
	TLS    *TLS
	// Plaintext lets the token come from beyond loopback with no TLS.
	Plaintext bool
}

// Timeouts bound how long the proxy waits for each side.
type Timeouts struct {
	// Header is for a caller's whole request head.
	Header time.Duration
	// Body is for a caller that stops sending its body, and Write for one that stops reading the reply.
	Body, Write time.Duration
	// Idle closes a caller's connection between requests.
	Idle time.Duration
	// Connect is for reaching the upstream, and Upstream for the head of its reply once it has the request.
	Connect, Upstream time.Duration
	// Drain is how long running calls get at shutdown.
	Drain time.Duration
}

// Sizes are the stated limits, in bytes unless they count something else.
type Sizes struct {
	Routes          int64
	Connections     int64
	Headers         int64
	AttributeBody   int64
	AttributeBodies int64
	KeyedBody       int64
	StoredReply     int64
	StoredPerTenant int64
	IdempotencyKey  int64
	JSONDepth       int64
}
