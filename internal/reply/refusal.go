// Package reply writes what Weir itself tells a caller: limit headers, refusals
// in each dialect, and CORS.
package reply

import (
	"errors"
	"maps"
	"net/http"
	"os"
	"slices"
	"time"
)

// A Code says why Weir answered in place of the upstream.
type Code string

// The codes.
const (
	RateLimited           Code = "rate_limited"
	ConcurrencyLimited    Code = "concurrency_limited"
	TimeLimited           Code = "time_limited"
	Overloaded            Code = "overloaded"
	LimiterUnavailable    Code = "limiter_unavailable"
	CostTooLarge          Code = "cost_too_large"
	AuthenticationFailed  Code = "authentication_failed"
	AuthorizationFailed   Code = "authorization_failed"
	InvalidRequest        Code = "invalid_request"
	NoRoute               Code = "no_route"
	IdempotencyConflict   Code = "idempotency_conflict"
	IdempotencyInProgress Code = "idempotency_in_progress"
	OutcomeUnknown        Code = "outcome_unknown"
	ReplyNotStored        Code = "reply_not_stored"
	UpstreamFailed        Code = "upstream_failed"
)

type kind struct {
	status    int
	retryable bool
	title     string
	buzz      string
}

var kinds = map[Code]kind{
	RateLimited:           {http.StatusTooManyRequests, true, "Rate limited", "RateLimit"},
	ConcurrencyLimited:    {http.StatusTooManyRequests, true, "Too many calls at once", "RateLimit"},
	TimeLimited:           {http.StatusTooManyRequests, true, "Time budget spent", "TimeLimit"},
	Overloaded:            {http.StatusServiceUnavailable, true, "Overloaded", "ServerOverwhelmed"},
	LimiterUnavailable:    {http.StatusServiceUnavailable, true, "Limiter unavailable", "ServerOverwhelmed"},
	CostTooLarge:          {http.StatusBadRequest, false, "Cost too large", "CostTooLarge"},
	AuthenticationFailed:  {http.StatusUnauthorized, false, "Authentication failed", "AuthenticationFailed"},
	AuthorizationFailed:   {http.StatusForbidden, false, "Authorization failed", "AuthorizationFailed"},
	InvalidRequest:        {http.StatusBadRequest, false, "Invalid request", "InvalidRequest"},
	NoRoute:               {http.StatusNotFound, false, "No route", "NoRoute"},
	IdempotencyConflict:   {http.StatusConflict, false, "Idempotency conflict", "IdempotencyConflict"},
	IdempotencyInProgress: {http.StatusServiceUnavailable, true, "Request in progress", "IdempotencyInProgress"},
	OutcomeUnknown:        {http.StatusConflict, false, "Outcome unknown", "OutcomeUnknown"},
	ReplyNotStored:        {http.StatusConflict, false, "Reply not stored", "ReplyNotStored"},
	UpstreamFailed:        {http.StatusBadGateway, true, "Upstream failed", "UpstreamFailed"},
}

// Codes lists every code.
func Codes() []Code { return slices.Sorted(maps.Keys(kinds)) }

// A Refusal is Weir's own answer to a request.
type Refusal struct {
	Code Code
	// Status replaces the code's usual status, if it is not zero.
	Status int
	// Detail is a sentence for the caller. It holds no secret and no internal address.
	Detail string
	// Limit names the limit that refused, if one did.
	Limit string
	// RetryAfter is the wait. A retryable refusal tells the caller a second at least.
	RetryAfter time.Duration
	// Sent reports that the upstream may have seen the request.
	Sent bool
}

// Invalid refuses a request that is malformed.
func Invalid(detail string) *Refusal { return &Refusal{Code: InvalidRequest, Detail: detail} }

// TooLarge refuses a request that is past a stated limit of size.
func TooLarge(detail string) *Refusal {
	return &Refusal{Code: InvalidRequest, Status: http.StatusRequestEntityTooLarge, Detail: detail}
}

// ErrNoRoom ends the reading of a body for which there is no memory to spare.
var ErrNoRoom = errors.New("too many large bodies are waiting")

// Unread refuses a request whose body failed with err. One that stalled gets 408, which clients retry.
func Unread(err error) *Refusal {
	if errors.Is(err, ErrNoRoom) {
		return &Refusal{Code: Overloaded, Detail: "Too many large bodies are waiting."}
	}
	refusal := Invalid("The request's body did not arrive whole.")
	if errors.Is(err, os.ErrDeadlineExceeded) {
		refusal.Status = http.StatusRequestTimeout
	}
	return refusal
}

// HTTPStatus is the status that the refusal is sent with.
func (f *Refusal) HTTPStatus() int {
	if f.Status != 0 {
		return f.Status
	}
	return kinds[f.Code].status
}

// Retryable reports whether the same request may succeed later, and is safe to send again.
func (f *Refusal) Retryable() bool { return kinds[f.Code].retryable && !f.Sent }

// A Dialect is the form of a refusal's body.
type Dialect string

// The dialects.
const (
	Standard Dialect = "standard"
	Buzz     Dialect = "buzz"
	Plain    Dialect = "plain"
)

// Style is how a policy wants its answers written.
type Style struct {
	Dialect Dialect
	// IETF and XRateLimit choose the families of limit headers. With neither,
	// the X-Provisioned-Ms headers are hidden too.
	IETF, XRateLimit bool
	// CORS is nil unless Weir answers for browsers.
	CORS *CORS
}
