package policy

import (
	"errors"
	"slices"
	"strings"
)

// records leaves Policy.Records empty unless the file names a database or a route needs one.
func (d *decoder) records(top *mapping) {
	v := top.get("records")
	d.p.Records = read(v, "", parseRecords)
	first := slices.IndexFunc(d.p.Routes, func(r *Route) bool { return r.Auth == AuthKey || r.Idempotency != nil || r.Runs })
	if v.set() || first < 0 {
		return
	}
	d.p.Records = "sqlite"
	if r := d.p.Routes[first]; d.p.Counters.URL != "" {
		d.failf(r.Line, "route %.100q needs records, and with shared counters the policy must say where: "+
			"records: postgres://… for a fleet, or records: sqlite if all nodes share one data_dir", r.Name)
	}
}

func parseRecords(text string) (string, error) {
	if strings.EqualFold(text, "sqlite") {
		return "sqlite", nil
	}
	if url, ok := withScheme(text, "postgres", "postgresql"); ok {
		return url, nil
	}
	return "", errors.New("must be sqlite or a postgres:// URL")
}
