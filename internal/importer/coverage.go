package importer

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// anyValue fills a path's parameters. No route spells it out, so only a wildcard or a subtree matches it.
const anyValue = "any-value-of-the-parameter"

// CheckOpenAPI finds the operations that meet no limit of p and that no route
// exempts, under each of their servers. A server, if given, replaces those.
func CheckOpenAPI(p *policy.Policy, path, server string) (*Report, error) {
	operations, err := readOperations(path)
	if err != nil {
		return nil, err
	}
	r, limited, exempt := &Report{File: path, Faults: []string{}}, 0, 0
	for _, op := range operations {
		if server != "" {
			op.servers = []string{server}
		}
		switch free, fault := op.cover(p); {
		case fault != "":
			r.faultf("%s %s %s", op.method, op.path, fault)
		case free:
			exempt++
		default:
			limited++
		}
	}
	r.Summary = fmt.Sprintf("of %d operations, %d meet a limit and %d are exempt", len(operations), limited, exempt)
	return r, nil
}

// cover reports whether an operation is exempt under some server, or else why it is not covered.
func (op operation) cover(p *policy.Policy) (exempt bool, fault string) {
	enforced := func(pl policy.PlanLimit) bool { return !pl.Limit.Shadow && pl.Limit.Shape != meter.Random }
	for _, server := range op.servers {
		base, err := url.Parse(server)
		if err != nil || base.Opaque != "" {
			return false, fmt.Sprintf("is under %q, which is not a URL; name one with --server", server)
		}
		host, path := cmp.Or(base.Host, "localhost"), strings.TrimRight("/"+strings.Trim(strings.TrimPrefix(base.Path, "."), "/"), "/")
		at := " at " + host + path
		// Some descriptions tell operations apart by a query or a fragment on the path.
		target, _, _ := strings.Cut(placeholder.ReplaceAllString(op.path, anyValue), "#")
		target, query, _ := strings.Cut(target, "?")
		plan, refusal := p.Match(&http.Request{Method: op.method, Host: host, URL: &url.URL{Path: path + target, RawQuery: query}})
		switch {
		case refusal != nil:
			return false, "matches no route" + at + ": add one, with limits: [] if it needs none"
		case len(plan.Limits) == 0:
			exempt = true
		case !slices.ContainsFunc(plan.Limits, enforced):
			return false, "meets only shadow or random limits" + at
		}
	}
	return exempt, ""
}
