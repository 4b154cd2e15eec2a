//go:build linux

package main

import (
	_ "embed"
	"strings"
	"text/template"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

const (
	capacity  = 16
	slots     = 3
	openCalls = 40
	// tokenHold is the most that a call costs, so even a settlement that is lost forgives nothing.
	tokenHold = 100
	lease     = 10 * time.Second
	// storeTimeout is wide, so that a busy machine does not pass for an outage.
	storeTimeout = 500 * time.Millisecond
	// replyTTL is short enough for replies to be swept in a soak, and much longer than a caller keeps a key.
	replyTTL = 3 * time.Minute
)

var (
	apiKeyLimit = history.Allowance{Kind: history.APIKey, Size: 12, Rate: 2}
	bucketLimit = history.Allowance{Kind: history.Bucket, Size: 30, Rate: 5}
	windowLimit = history.Allowance{Kind: history.Window, Size: 20, Period: 4 * time.Second}
	quotaLimit  = history.Allowance{Kind: history.Quota, Size: 15}
	tokenLimit  = history.Allowance{Kind: history.Tokens, Size: 1500}
	timeLimit   = history.Allowance{Kind: history.Time, Size: 2000, Rate: 300}

	rules = history.Rules{
		Allowances: []history.Allowance{apiKeyLimit, bucketLimit, windowLimit, quotaLimit, tokenLimit, timeLimit},
		Ceilings:   []history.Ceiling{{Kind: history.Slots, Slots: slots}, {Kind: history.Crowd, Slots: capacity, PerNode: true}},
		Lease:      lease,
	}
)

//go:embed weir.yaml
var policyText string

var policyTemplate = template.Must(template.New("").Option("missingkey=error").Parse(policyText))

// policy is a node's file in one edition. Each edition has a route of its own, and every other one has other numbers.
func (f *fleet) policy(n *node, edition int) string {
	var text strings.Builder
	f.must(policyTemplate.Execute(&text, map[string]any{
		"Listen": n.addr, "Admin": n.admin, "Disk": n.disk.dir, "Edition": edition, "Lean": edition%2 == 1,
		"Upstream": f.upstream, "Scarce": f.scarce, "Redis": f.redis.URL, "Postgres": f.postgres.URL,
		"Capacity": capacity, "Slots": slots, "OpenCalls": openCalls, "Hold": tokenHold, "Lease": lease, "TTL": replyTTL, "Timeout": storeTimeout,
		"APIKey": apiKeyLimit, "Bucket": bucketLimit, "Window": windowLimit, "Quota": quotaLimit, "Tokens": tokenLimit, "Time": timeLimit,
	}))
	return text.String()
}
