package policy

import "time"

// A Priority is a route's class when the upstream is full.
type Priority string

// The priorities.
const (
	Critical    Priority = "critical"
	Interactive Priority = "interactive"
	Background  Priority = "background"
)

// Capacity bounds the calls that each upstream gets at once from this node.
type Capacity struct {
	// Concurrency is the number of slots, or 0 for auto.
	Concurrency int
	FairBy      *Attribute
	// Weights is keyed by tier. A tier that it lacks weighs 1.
	Weights   map[string]float64
	QueueWait time.Duration
	QueueSize int
}
