package policy

import "time"

// Counters says where balances are kept.
type Counters struct {
	// URL is empty for memory. It may hold a password.
	URL string
	// Timeout bounds the wait for a shared store.
	Timeout time.Duration
	// Lease is how long a dead node keeps its concurrency slots.
	Lease time.Duration
	// RememberRefusals spares the round trip for a caller who is known to have spent a limit.
	RememberRefusals bool
	// CA is a PEM file of the roots that the store's certificate is checked against.
	CA string
	// TLS is the certificate that Weir presents to the store, if any.
	TLS *TLS
}
