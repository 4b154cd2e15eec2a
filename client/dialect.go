package client

import (
	"net/http"
	"time"
)

// This file is all that the package knows about particular APIs. A place is
// "status", "header:Name", "xml" (the code of an XML body) or a gjson path into a JSON
// body. Header names are in Go's canonical form.

// A sign is one way in which an answer says that it is a refusal.
type sign struct {
	dialect string
	// status is the only status that the sign goes with. Zero stands for any from 400 up.
	status int
	place  string
	// codes are matched in any letter case. A leading or trailing * matches any text.
	codes []string
	kind  Kind
	// assume is the wait that the API documents for when it names none.
	assume time.Duration
	// own marks a refusal of this one request, which says nothing about other calls.
	own bool
}

const (
	anyStatus   = -1
	weirRefused = "header:Weir-Refused"
	buzzCode    = "response.code"
)

var (
	weirFinal = []string{"cost_too_large", "authentication_failed", "authorization_failed", "invalid_request", "no_route",
		"idempotency_conflict", "outcome_unknown", "reply_not_stored"}
	buzzFinal = []string{"CostTooLarge", "IdempotencyConflict", "OutcomeUnknown", "ReplyNotStored"}
	buzzCount = []string{"RateLimit", "RetryLater", "LimitExceeded", "TooManyRequests"}
	buzzBusy  = []string{"ServerOverwhelmed", "BackendPressure", "Service Unavailable", "ServiceUnavailable"}
	openAIEnd = []string{"insufficient_quota", "credit_balance_exhausted", "organization_spend_limit_exceeded",
		"project_spend_limit_exceeded", "organization_usage_limit_exceeded"}
	awsCount = []string{"Throttling", "ThrottlingException", "ThrottledException", "RequestThrottledException",
		"TooManyRequestsException", "ProvisionedThroughputExceededException", "TransactionInProgressException",
		"RequestLimitExceeded", "BandwidthLimitExceeded", "LimitExceededException", "RequestThrottled", "SlowDown",
		"PriorRequestNotComplete", "EC2ThrottledException"}
)

// signs is read in order, and the first match decides. Final signs come first.
var signs = []sign{
	{dialect: "weir", place: weirRefused, codes: weirFinal, kind: Final},
	{dialect: "problem", place: "code", codes: weirFinal, kind: Final},
	{dialect: "problem", place: "code", codes: []string{"conflict", "run_outcome_unknown"}, kind: Final},
	{dialect: "problem", place: "retryable", codes: []string{"false"}, kind: Final},
	{dialect: "buzz", place: buzzCode, codes: buzzFinal, kind: Final},
	{dialect: "buzz", place: "xml", codes: buzzFinal, kind: Final},
	{dialect: "stripe", place: "error.type", codes: []string{"idempotency_error"}, kind: Final, status: http.StatusBadRequest},
	{dialect: "stripe", place: "header:Stripe-Should-Retry", codes: []string{"false"}, kind: Final},
	{dialect: "openai", place: "error.code", codes: openAIEnd, kind: Final},
	{dialect: "openai", place: "error.type", codes: openAIEnd, kind: Final},
	{dialect: "anthropic", place: "error.details.error_code", codes: []string{"enforced_spend_limit_reached"}, kind: Final},
	{dialect: "openai", place: "header:X-Should-Retry", codes: []string{"false"}, kind: Final},
	{dialect: "x", place: "title", codes: []string{"UsageCapExceeded"}, kind: Final},
	{dialect: "google", place: "error.details.#.violations.#.quotaId", codes: []string{"*PerDay*"}, kind: Final},

	{dialect: "weir", place: weirRefused, codes: []string{"rate_limited", "concurrency_limited"}, kind: CountLimited},
	{dialect: "weir", place: weirRefused, codes: []string{"time_limited"}, kind: TimeLimited},
	{dialect: "weir", place: weirRefused, codes: []string{"overloaded"}, kind: ServerBusy},
	{dialect: "weir", place: weirRefused, codes: []string{"limiter_unavailable"}, kind: LimiterDown},
	{dialect: "weir", place: weirRefused, codes: []string{"idempotency_in_progress", "upstream_failed"}, kind: ServerBusy, own: true},
	{dialect: "problem", place: "code", codes: []string{"rate_limited", "concurrency_limited"}, kind: CountLimited},
	{dialect: "problem", place: "code", codes: []string{"time_limited"}, kind: TimeLimited},
	{dialect: "problem", place: "code", codes: []string{"limiter_unavailable"}, kind: LimiterDown},
	{dialect: "problem", place: "code", codes: []string{"idempotency_in_progress"}, kind: ServerBusy, own: true},
	{dialect: "ietf", place: "type", codes: []string{"*#quota-exceeded", "*#abnormal-usage-detected"}, kind: CountLimited},
	{dialect: "ietf", place: "type", codes: []string{"*#temporary-reduced-capacity"}, kind: ServerBusy},

	{dialect: "buzz", place: buzzCode, codes: []string{"IdempotencyInProgress"}, kind: ServerBusy, own: true},
	{dialect: "buzz", place: "xml", codes: []string{"IdempotencyInProgress"}, kind: ServerBusy, own: true},
	{dialect: "buzz", place: buzzCode, codes: []string{"TimeLimit"}, kind: TimeLimited, status: anyStatus},
	{dialect: "buzz", place: buzzCode, codes: buzzCount, kind: CountLimited, status: anyStatus},
	{dialect: "buzz", place: buzzCode, codes: buzzBusy, kind: ServerBusy, status: anyStatus},
	{dialect: "buzz", place: "xml", codes: []string{"TimeLimit"}, kind: TimeLimited, status: anyStatus},
	{dialect: "buzz", place: "xml", codes: buzzCount, kind: CountLimited, status: anyStatus},
	{dialect: "buzz", place: "xml", codes: buzzBusy, kind: ServerBusy, status: anyStatus},

	{dialect: "shopify", place: "errors.#.extensions.code", codes: []string{"THROTTLED"}, kind: CountLimited, status: anyStatus},
	{dialect: "github", place: "documentation_url", codes: []string{"*secondary-rate-limits", "*#abuse-rate-limits"}, kind: CountLimited, assume: time.Minute},
	{dialect: "github", place: "message", codes: []string{"*secondary rate limit*"}, kind: CountLimited, assume: time.Minute},
	{dialect: "github", place: "message", codes: []string{"API rate limit exceeded*"}, kind: CountLimited},
	{dialect: "google", place: "error.errors.#.reason", codes: []string{"userRateLimitExceeded", "rateLimitExceeded"}, kind: CountLimited},
	{dialect: "google", place: "error.status", codes: []string{"RESOURCE_EXHAUSTED"}, kind: CountLimited},
	{dialect: "aws", place: "header:X-Amzn-Errortype", codes: awsCount, kind: CountLimited},
	{dialect: "aws", place: "__type", codes: awsCount, kind: CountLimited},
	{dialect: "aws", place: "xml", codes: awsCount, kind: CountLimited},
	{dialect: "anthropic", place: "error.type", codes: []string{"rate_limit_error"}, kind: CountLimited},
	{dialect: "anthropic", place: "error.type", codes: []string{"overloaded_error"}, kind: ServerBusy},
	{dialect: "openai", place: "error.code", codes: []string{"rate_limit_exceeded"}, kind: CountLimited},
	{dialect: "openai", place: "error.code", codes: []string{"slow_down", "server_is_overloaded"}, kind: ServerBusy},
	{dialect: "stripe", place: "header:Stripe-Rate-Limited-Reason", codes: []string{"*"}, kind: CountLimited},
	{dialect: "stripe", place: "error.code", codes: []string{"lock_timeout", "idempotency_key_in_use"}, kind: ServerBusy, own: true},
	{dialect: "discord", place: "header:X-Ratelimit-Scope", codes: []string{"*"}, kind: CountLimited, status: http.StatusTooManyRequests},
	{dialect: "atlassian", place: "header:Ratelimit-Reason", codes: []string{"*"}, kind: CountLimited},
	{dialect: "slack", place: "error", codes: []string{"ratelimited"}, kind: CountLimited},
	{dialect: "azure", place: "error.code", codes: []string{"TooManyRequests"}, kind: CountLimited},
	{dialect: "x", place: "errors.#.code", codes: []string{"88"}, kind: CountLimited, status: http.StatusTooManyRequests},

	// With no code to go by, a spent balance tells which limit it was.
	{dialect: "buzz", place: "header:X-Provisioned-Ms-Remaining", codes: []string{"-*", "0"}, kind: TimeLimited, status: http.StatusTooManyRequests},
	{dialect: "http", place: "status", codes: []string{"429"}, kind: CountLimited},
	{dialect: "http", place: "status", codes: []string{"503", "529"}, kind: ServerBusy},
	{dialect: "github", place: "header:X-Ratelimit-Remaining", codes: []string{"0"}, kind: CountLimited, status: http.StatusForbidden},

	{dialect: "problem", place: "retryable", codes: []string{"true"}, kind: ServerBusy, own: true},
	{dialect: "stripe", place: "header:Stripe-Should-Retry", codes: []string{"true"}, kind: ServerBusy, own: true},
	{dialect: "openai", place: "header:X-Should-Retry", codes: []string{"true"}, kind: ServerBusy, own: true},
}

// hints are the spellings of a wait, each with the unit of a bare number. Where
// an answer has several, the longest counts, so that no reading of it is early.
var hints = []struct {
	place string
	unit  time.Duration
}{
	{"header:Retry-After", time.Second},
	{"header:Retry-After-Ms", time.Millisecond},
	{"header:X-Ms-Retry-After-Ms", time.Millisecond},
	{"header:X-Amz-Retry-After", time.Millisecond},
	{"retryAfterMs", time.Millisecond},
	{"retry_after", time.Second},
	{"error.details.#.retryDelay", time.Second},
}

// A shape is the way in which a limit refills.
type shape uint8

const (
	window     shape = iota // all at once, at its reset
	bucket                  // evenly
	tokens                  // evenly, and calls cost amounts that must be learned
	timeBudget              // likewise, and each answer reports its cost
)

// A family is a set of headers that reports one limit.
type family struct {
	limit, remaining string
	// reset lists headers in order of preference. For a bucket it is the time until full.
	reset []string
	// name tells apart limits that share the headers.
	name  []string
	shape shape
}

// plainFamilies are spellings of the same limit, so the first one present is
// read, and only where the RateLimit header is absent.
var plainFamilies = []family{
	{limit: "X-Ratelimit-Limit", remaining: "X-Ratelimit-Remaining", reset: []string{"X-Ratelimit-Reset-After", "X-Ratelimit-Reset"},
		name: []string{"X-Ratelimit-Resource", "X-Ratelimit-Bucket"}},
	{limit: "Ratelimit-Limit", remaining: "Ratelimit-Remaining", reset: []string{"Ratelimit-Reset"}},
	{limit: "X-Rate-Limit-Limit", remaining: "X-Rate-Limit-Remaining", reset: []string{"X-Rate-Limit-Reset"}},
}

// vendorFamilies apply side by side.
var vendorFamilies = []family{
	openAI("Requests", bucket), openAI("Tokens", tokens),
	anthropic("Requests", bucket), anthropic("Tokens", tokens), anthropic("Input-Tokens", tokens), anthropic("Output-Tokens", tokens),
}

func openAI(unit string, s shape) family {
	return family{limit: "X-Ratelimit-Limit-" + unit, remaining: "X-Ratelimit-Remaining-" + unit, reset: []string{"X-Ratelimit-Reset-" + unit}, shape: s}
}

func anthropic(unit string, s shape) family {
	prefix := "Anthropic-Ratelimit-" + unit
	return family{limit: prefix + "-Limit", remaining: prefix + "-Remaining", reset: []string{prefix + "-Reset"}, shape: s}
}

// shopifyDrain is the time in which a Shopify REST bucket of any size empties.
const shopifyDrain = 20 * time.Second

// graphQLFields are those that a GraphQL call can begin with.
var graphQLFields = []string{`"query"`, `"operationName"`, `"variables"`, `"extensions"`}

// Where callers are named. Cookie counts only if none of these is present.
var (
	credentialHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Shopify-Access-Token", "Private-Token", "X-Auth-Token"}
	credentialParams  = []string{"key", "api_key", "apikey", "access_token", "token", "_token"}
)
