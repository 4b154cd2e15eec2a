package policy

import (
	"time"

	"github.com/weir/weir/internal/meter"
)

// The units that Weir measures by itself. Time counts in microseconds.
const (
	UnitRequests = "requests"
	UnitTime     = "time"
)

// A Posture is what a limit does when it cannot be counted.
type Posture string

// The postures.
const (
	Open   Posture = "open"
	Closed Posture = "closed"
	Local  Posture = "local"
)

// Missing is what a limit does with a request that lacks one of its attributes.
type Missing string

// The choices for a missing attribute.
const (
	MissingIP     Missing = "ip"
	MissingSkip   Missing = "skip"
	MissingRefuse Missing = "refuse"
)

// A Limit is a named allowance.
type Limit struct {
	Name string
	// Index is its place in Policy.Limits.
	Index int
	// Identity joins its name, shape, unit and the names in Per. Balances outlive
	// a reload or a restart for as long as it stays the same.
	Identity string
	Per      []*Attribute
	Unit     string
	Shape    meter.Shape
	// Rule and Tiers are nil for the random shape. Tier names are in lower case.
	Rule  *meter.Rule
	Tiers map[string]*meter.Rule
	// Hold is the estimate charged at admission: 1 by default, and for time the first estimate, 100 ms.
	Hold int64
	// Random is set for the random shape.
	Random    Random
	OnFailure Posture
	OnMissing Missing
	Shadow    bool
	MaxKeys   int
	// LocalShare is the part of the limit that the local posture allows, or 0 to divide it among the nodes.
	LocalShare float64
}

// Random refuses a share of requests, for testing a client's backoff.
type Random struct {
	Refuse     float64
	RetryAfter time.Duration
}
