package policy

import "fmt"

// CheckProxy reports what keeps the policy from running as a reverse proxy,
// though it would do for middleware. Its error is an *Error.
func (p *Policy) CheckProxy() error {
	var faults Error
	for _, a := range p.Attributes {
		if a.Source == FromApp && !p.askersSupply(a) {
			faults.add(p.File, a.Line, fmt.Sprintf("attribute %q: only a Go program that embeds Weir can supply app: true; give it another source", a.Name))
		}
	}
	if p.Proxies() && p.Upstream == nil {
		for r, plan := range p.covers(p.outline) {
			if r.Upstream == nil && plan.Upstream == nil {
				faults.add(p.File, r.Line, fmt.Sprintf("route %.100q: upstream is required (such as http://127.0.0.1:3000), here or at the top of the file", r.Name))
			}
		}
	}
	return faults.orNil()
}
