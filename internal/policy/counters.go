package policy

import (
	"slices"
	"strings"
	"time"
)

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

func (d *decoder) counters(top *mapping) {
	url := read(top.get("counters"), "", parseCounters)
	m := top.get("store").mapping()
	defer m.close()
	d.p.Counters = Counters{
		URL:              url,
		Timeout:          m.get("timeout").duration(100*time.Millisecond, time.Millisecond),
		Lease:            m.get("lease").duration(10*time.Second, 100*time.Millisecond),
		RememberRefusals: m.get("remember_refusals").boolean(true),
		CA:               m.get("ca").file(),
		TLS:              m.get("tls").certificate(),
	}
}

func parseCounters(text string) (string, error) {
	if strings.EqualFold(text, "memory") {
		return "", nil
	}
	url, _ := withScheme(text) // for the lower case
	_, err := ParseRedis(url)
	return url, err
}

// withScheme reports whether a URL has one of the schemes, and returns it with its scheme in lower case.
func withScheme(url string, schemes ...string) (string, bool) {
	scheme, rest, _ := strings.Cut(url, "://")
	scheme = strings.ToLower(scheme)
	return scheme + "://" + rest, rest != "" && slices.Contains(schemes, scheme)
}
