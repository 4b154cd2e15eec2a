package policy

import (
	"fmt"
	"slices"
)

// CheckProxy reports what keeps the policy from running as a reverse proxy,
// though it would do for middleware. Its error is an *Error.
func (p *Policy) CheckProxy() error {
	var faults Error
	for _, a := range p.Attributes {
		if a.Source == FromApp && !p.askersSupply(a) {
			faults.add(p.File, a.Line, fmt.Sprintf("attribute %q: only a Go program that embeds Weir can supply app: true; give it another source", a.Name))
		}
	}
	proxies := p.Proxies()
	hasUpstream := func(r *Route) bool { return r.Upstream != nil }
	for _, r := range p.Routes {
		if proxies && p.Upstream == nil && r.Upstream == nil && !slices.ContainsFunc(p.Covering(r), hasUpstream) {
			faults.add(p.File, r.Line, fmt.Sprintf("route %.100q: upstream is required (such as http://127.0.0.1:3000), here or at the top of the file", r.Name))
		}
	}
	return faults.orNil()
}
