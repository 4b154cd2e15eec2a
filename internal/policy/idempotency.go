package policy

import "time"

// Idempotency makes a route's retries safe.
type Idempotency struct {
	Required bool
	// Per is the scope that the file names, if any.
	Per       []*Attribute
	TTL, Wait time.Duration
	// IETFStatuses answers a conflict with 422 and a call in progress with 409.
	IETFStatuses bool
	// Rerun calls the upstream again where the first outcome is unknown.
	Rerun bool
}
