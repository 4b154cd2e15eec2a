package policy

import (
	"net/url"
	"time"
)

// A Route says which requests pay which limits. A setting that the file leaves
// out has its zero value, so that a later route can supply it.
type Route struct {
	// Name is the file's name for it, or else its Match.
	Name string
	// Index is its place in Policy.Routes, and Line its place in the file.
	Index, Line int
	// Match is the pattern as written, which route.Parse accepts.
	Match string
	// Query lists the values that the request's query must have.
	Query map[string]string
	Final bool

	Limits []*Limit
	// Costs is keyed by unit.
	Costs map[string]Cost
	// FailClosed tightens the posture of the route's limits.
	FailClosed bool

	Upstream *url.URL
	// Timeout bounds the wait for the head of the reply.
	Timeout  time.Duration
	Priority Priority

	Auth        Auth
	Scopes      []string
	Idempotency *Idempotency
	Runs        bool
}

// A Cost says what a call really costs in one unit. At most one of JSON and
// Preset is set; with neither, the cost is Fixed.
type Cost struct {
	Fixed int64
	// JSON is a dotted path to a number in the reply, or in its events.
	JSON string
	// Preset is "openai" or "anthropic".
	Preset string
}

// IsFixed reports whether the cost is known before the call.
func (c Cost) IsFixed() bool { return c.JSON == "" && c.Preset == "" }
