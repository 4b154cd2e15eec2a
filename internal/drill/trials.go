package drill

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A duty is what a trial asks of the client.
type duty uint8

const (
	// obey: the call never ran, and may be sent again after the wait that is named.
	obey duty = iota
	// backOff: the call never ran, and no wait is named.
	backOff
	// doubt: the call may have run.
	doubt
	// stop: the call must not be sent again.
	stop
)

// A trial is one way of refusing. In its headers and body, these stand for the
// wait: $s and $ms as a span; $date, $epoch and $iso as a time on the drill's clock.
type trial struct {
	dialect, name string
	duty          duty
	// status is zero to drop the connection.
	status  int
	headers string // separated by |
	body    string
}

const problem = "Content-Type: application/problem+json|"

var trials = []trial{
	{"http", "Retry-After in seconds", obey, 429, "Retry-After: $s", ""},
	{"http", "Retry-After as a date", obey, 429, "Retry-After: $date", ""},
	{"http", "429 with no hint", backOff, 429, "", ""},
	{"http", "503 with no hint", doubt, 503, "", ""},
	{"http", "dropped connection", doubt, 0, "", ""},
	{"ietf", "RateLimit", obey, 429, `RateLimit: "drill";r=0;t=$s|RateLimit-Policy: "drill";q=1000;w=$s`, ""},
	{"weir", "count limit", obey, 429, problem + "Weir-Refused: rate_limited|Retry-After: $s", `{"status":429,"code":"rate_limited","retryable":true,"retryAfterMs":$ms}`},
	{"weir", "time budget", obey, 429, problem + "Weir-Refused: time_limited|Retry-After: $s", `{"status":429,"code":"time_limited","retryable":true,"retryAfterMs":$ms}`},
	{"weir", "server busy", obey, 503, problem + "Weir-Refused: overloaded|Retry-After: $s", `{"status":503,"code":"overloaded","retryable":true,"retryAfterMs":$ms}`},
	{"weir", "limiter down", obey, 503, problem + "Weir-Refused: limiter_unavailable|Retry-After: $s", `{"status":503,"code":"limiter_unavailable","retryable":true,"retryAfterMs":$ms}`},
	{"weir", "conflict", stop, 409, problem + "Weir-Refused: idempotency_conflict", `{"status":409,"code":"idempotency_conflict","retryable":false}`},
	{"weir", "outcome unknown", stop, 409, problem, `{"status":409,"code":"outcome_unknown","retryable":false}`},
	{"plain", "count limit", obey, 429, "Weir-Refused: rate_limited|Retry-After: $s", `{"error":"Rate limited"}`},
	{"buzz", "time budget inside a 200", obey, 200, "Retry-After: $s", `{"response":{"code":"TimeLimit"}}`},
	{"buzz", "count limit", obey, 429, "Retry-After: $s", `{"response":{"code":"RateLimit"}}`},
	{"buzz", "server busy, in XML", doubt, 503, "Content-Type: text/xml|Retry-After: $s", `<response code="ServerOverwhelmed"/>`},
	{"praxa", "retryAfterMs", obey, 429, problem, `{"status":429,"code":"rate_limited","retryable":true,"retryAfterMs":$ms}`},
	{"praxa", "429 that is not retryable", stop, 429, problem, `{"status":429,"code":"entitlement_failed","retryable":false}`},
	{"github", "primary limit inside a 403", obey, 403, "X-RateLimit-Limit: 5000|X-RateLimit-Remaining: 0|X-RateLimit-Reset: $epoch", `{"message":"API rate limit exceeded"}`},
	{"github", "secondary limit inside a 403", obey, 403, "Retry-After: $s", `{"message":"You have exceeded a secondary rate limit."}`},
	{"github", "ordinary 403", stop, 403, "", `{"message":"Resource not accessible"}`},
	{"stripe", "429 with no hint", backOff, 429, "Stripe-Rate-Limited-Reason: global-rate", `{"error":{"code":"rate_limit"}}`},
	{"stripe", "500 that should not be retried", stop, 500, "Stripe-Should-Retry: false", `{"error":{"type":"api_error"}}`},
	{"openai", "retry-after-ms", obey, 429, "Retry-After-Ms: $ms", `{"error":{"code":"rate_limit_exceeded"}}`},
	{"openai", "billing 429", stop, 429, "", `{"error":{"type":"insufficient_quota","code":"insufficient_quota"}}`},
	{"anthropic", "count limit", obey, 429, "Retry-After: $s", `{"type":"error","error":{"type":"rate_limit_error"}}`},
	{"anthropic", "529", doubt, 529, "", `{"type":"error","error":{"type":"overloaded_error"}}`},
	{"anthropic", "spending cap", stop, 429, "", `{"type":"error","error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`},
	{"discord", "retry_after", obey, 429, "Retry-After: $s|X-RateLimit-Scope: user", `{"retry_after":$s.0,"global":false}`},
	{"shopify", "Retry-After with a fraction", obey, 429, "Retry-After: $s.0", `{"errors":"Exceeded 2 calls per second"}`},
	{"shopify", "GraphQL throttle inside a 200", obey, 200, "", `{"errors":[{"extensions":{"code":"THROTTLED"}}],"extensions":{"cost":{"requestedQueryCost":$ms,"throttleStatus":{"currentlyAvailable":0,"restoreRate":1000}}}}`},
	{"x", "x-rate-limit-reset", obey, 429, "X-Rate-Limit-Limit: 900|X-Rate-Limit-Remaining: 0|X-Rate-Limit-Reset: $epoch", `{"errors":[{"code":88}]}`},
	{"x", "usage cap", stop, 429, "", `{"title":"UsageCapExceeded"}`},
	{"atlassian", "reset as a timestamp", obey, 429, "X-RateLimit-Limit: 350|X-RateLimit-Remaining: 0|X-RateLimit-Reset: $iso|RateLimit-Reason: jira-burst-based", ""},
	{"slack", "count limit", obey, 429, "Retry-After: $s", `{"ok":false,"error":"ratelimited"}`},
	{"azure", "x-ms-retry-after-ms", obey, 429, "X-Ms-Retry-After-Ms: $ms", `{"error":{"code":"TooManyRequests"}}`},
	{"google", "retryDelay", obey, 429, "", `[{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","details":[{"retryDelay":"$ss"}]}}]`},
	{"google", "limit inside a 403", backOff, 403, "", `{"error":{"code":403,"errors":[{"reason":"userRateLimitExceeded"}]}}`},
	{"aws", "x-amz-retry-after", obey, 429, "X-Amzn-ErrorType: TooManyRequestsException|X-Amz-Retry-After: $ms", ""},
	{"aws", "throttle inside a 400", backOff, 400, "Content-Type: application/x-amz-json-1.0", `{"__type":"com.amazonaws.dynamodb.v20120810#ThrottlingException"}`},
}

// Dialects lists the dialects that the drill speaks.
func Dialects() (names []string) {
	for _, t := range trials {
		names = append(names, t.dialect)
	}
	return slices.Compact(names)
}

func (t *trial) String() string { return t.dialect + ": " + t.name }

func (t *trial) hinted() bool { return strings.Contains(t.headers+t.body, "$") }

// absolute reports whether the wait is named as a time, which is rounded to a second.
func (t *trial) absolute() bool {
	return strings.Contains(t.headers, "$date") || strings.Contains(t.headers, "$epoch") || strings.Contains(t.headers, "$iso")
}

// write answers with the trial. until is wait after the drill's clock, or up to a second more.
func (t *trial) write(w http.ResponseWriter, wait time.Duration, until time.Time) {
	if t.status == 0 {
		panic(http.ErrAbortHandler)
	}
	fill := strings.NewReplacer("$s", strconv.Itoa(int(wait/time.Second)), "$ms", fmt.Sprint(wait.Milliseconds()),
		"$date", until.Format(http.TimeFormat), "$epoch", fmt.Sprint(until.Unix()), "$iso", until.Format(time.RFC3339))
	if t.body != "" {
		w.Header().Set("Content-Type", "application/json")
	}
	for header := range strings.SplitSeq(t.headers, "|") {
		if name, value, ok := strings.Cut(header, ": "); ok {
			w.Header().Set(name, fill.Replace(value))
		}
	}
	w.WriteHeader(t.status)
	_, _ = fill.WriteString(w, t.body)
}
