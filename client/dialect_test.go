package client

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/reply"
)

const ms = time.Millisecond

// canned builds a response. Headers are separated by |, and the body is JSON unless they say otherwise.
func canned(status int, headers, body string) *http.Response {
	h := http.Header{}
	for line := range strings.SplitSeq(headers, "|") {
		if name, value, ok := strings.Cut(line, ": "); ok {
			h.Add(name, value)
		}
	}
	if h.Get("Content-Type") == "" {
		h.Set("Content-Type", "application/json; charset=utf-8")
	}
	return &http.Response{StatusCode: status, Header: h, Body: io.NopCloser(strings.NewReader(body)), ContentLength: int64(len(body))}
}

// The server's clock in these samples is 27 years ahead of the one that synctest starts with.
const dated = "Date: Sat, 02 Jan 2027 15:00:00 GMT|" // 1798902000

var samples = []struct {
	name          string
	status        int
	headers, body string
	kind          Kind
	wait          time.Duration
}{
	{"http/seconds", 429, "Retry-After: 7", "", CountLimited, 7 * time.Second},
	{"http/date", 503, dated + "Retry-After: Sat, 02 Jan 2027 15:00:09 GMT", "", ServerBusy, 9 * time.Second},
	{"http/RFC 850 date", 503, dated + "Retry-After: Saturday, 02-Jan-27 15:00:09 GMT", "", ServerBusy, 9 * time.Second},
	{"http/asctime date", 503, dated + "Retry-After: Sat Jan  2 15:00:09 2027", "", ServerBusy, 9 * time.Second},
	{"http/date with no Date", 429, "Retry-After: Sat, 01 Jan 2000 00:00:04 GMT", "", CountLimited, 4 * time.Second},
	{"http/date in the past", 429, dated + "Retry-After: Sat, 02 Jan 2027 14:00:00 GMT", "", CountLimited, 0},
	{"http/repeated", 429, "Retry-After: 2|Retry-After: 5", "", CountLimited, 5 * time.Second},
	{"http/negative", 429, "Retry-After: -5", "", CountLimited, 0},
	{"http/garbage", 429, "Retry-After: soon", "", CountLimited, 0},
	{"http/NaN", 429, "Retry-After: NaN", "", CountLimited, 0},
	{"http/huge", 429, "Retry-After: " + strings.Repeat("9", 40), "", CountLimited, forever},
	{"http/not found", 404, "X-RateLimit-Remaining: 0", `{"message":"Not Found"}`, 0, 0},
	{"http/ordinary 403", 403, "X-RateLimit-Remaining: 12", `{"message":"Forbidden"}`, 0, 0},
	{"http/200 that talks of limits", 200, "", `{"code":"rate_limited","retryable":false,"errors":[]}`, 0, 0},
	{"http/202 with Retry-After", 202, "Retry-After: 5", `{}`, 0, 0},

	{"ietf/r and t", 429, `RateLimit: "day";r=9;t=900, "a,b;c";r=0;t=30`, "", CountLimited, 30 * time.Second},
	{"ietf/spaces and lines", 429, `RateLimit: "day"; r=9; t=900|RateLimit: "burst"; r=0; t=3`, "", CountLimited, 3 * time.Second},
	{"ietf/a and w", 429, `RateLimit: "burst";a=0;w=45`, "", CountLimited, 45 * time.Second},
	{"ietf/window from the policy", 429, `RateLimit: "b";r=0|RateLimit-Policy: "a";q=1;w=5,"b";q=9;w=60`, "", CountLimited, time.Minute},
	{"ietf/dictionary", 429, "RateLimit: limit=100, remaining=0, reset=5", "", CountLimited, 5 * time.Second},
	{"ietf/three headers", 429, "RateLimit-Limit: 10, 10;w=1, 50;w=60|RateLimit-Remaining: 0|RateLimit-Reset: 30", "", CountLimited, 30 * time.Second},
	{"ietf/Retry-After wins", 429, `Retry-After: 2|RateLimit: "b";r=0;t=30`, "", CountLimited, 2 * time.Second},
	{"ietf/cached", 429, `Age: 20|RateLimit: "b";r=0;t=30`, "", CountLimited, 0},
	{"ietf/problem type", 503, "", `{"type":"https://iana.org/assignments/http-problem-types#temporary-reduced-capacity"}`, ServerBusy, 0},
	{"envoy", 429, `X-RateLimit-Limit: 10, 10;w=1;name="per-ip"|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1`, "", CountLimited, time.Second},

	{"buzz/time inside a 200", 200, "Retry-After: 3|X-Provisioned-Ms: 1000|X-Provisioned-Ms-Remaining: -2400", `{"response":{"code":"TimeLimit"}}`, TimeLimited, 3 * time.Second},
	{"buzz/debt with no hint", 200, "X-Provisioned-Ms: 1000|X-Provisioned-Ms-Remaining: -2400", `{"response":{"code":"timelimit"}}`, TimeLimited, 2500 * ms},
	{"buzz/time by headers", 429, "Retry-After: 3|X-Provisioned-Ms: 1000|X-Provisioned-Ms-Remaining: -2400", "", TimeLimited, 3 * time.Second},
	{"buzz/count", 429, "Retry-After: 8|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 284", `{"response":{"code":"RateLimit"}}`, CountLimited, 8 * time.Second},
	{"buzz/XML with a BOM", 200, "Content-Type: text/xml", "\ufeff<?xml version=\"1.0\"?>\n<response code=\"RetryLater\"/>", CountLimited, 0},
	{"buzz/busy", 503, "Content-Type: text/xml|Retry-After: 30", `<response code="ServerOverwhelmed"/>`, ServerBusy, 30 * time.Second},
	{"buzz/shed", 200, "", `{"response":{"code":"Service Unavailable"}}`, ServerBusy, 0},
	{"buzz/OK", 200, "", `{"response":{"code":"OK","responses":{"response":[{"code":"OK"},{"code":"AccessDenied"}]}}}`, 0, 0},
	{"buzz/token endpoint", 503, "Retry-After: 4", `{"error":"temporarily_unavailable"}`, ServerBusy, 4 * time.Second},

	{"praxa/problem", 429, "Content-Type: application/problem+json", `{"code":"rate_limited","retryable":true,"retryAfterMs":1500}`, CountLimited, 1500 * ms},
	{"praxa/not retryable", 429, "Retry-After: 1", `{"code":"rate_limited","retryable":false}`, Final, 0},
	{"praxa/conflict", 409, "", `{"code":"conflict"}`, Final, 0},
	{"praxa/retryable failure", 502, "", `{"code":"provider_failed","retryable":true}`, ServerBusy, 0},
	{"praxa/bare", 429, "", `{"error":"slow down"}`, CountLimited, 0},

	{"github/primary", 403, dated + "x-ratelimit-remaining: 0|x-ratelimit-reset: 1798902090", `{"message":"API rate limit exceeded for 203.0.113.7."}`, CountLimited, 90 * time.Second},
	{"github/primary with no body", 403, dated + "x-ratelimit-remaining: 0|x-ratelimit-reset: 1798902090", "", CountLimited, 90 * time.Second},
	{"github/secondary", 403, "retry-after: 5|x-ratelimit-remaining: 4210", `{"documentation_url":"https://docs.example/#about-secondary-rate-limits"}`, CountLimited, 5 * time.Second},
	{"github/secondary with no hint", 403, dated + "x-ratelimit-remaining: 4210|x-ratelimit-reset: 1798902005", `{"message":"You have exceeded a secondary rate limit."}`, CountLimited, time.Minute},
	{"stripe/rate", 429, "Stripe-Rate-Limited-Reason: global-rate", `{"error":{"code":"rate_limit"}}`, CountLimited, 0},
	{"stripe/lock", 429, "", `{"error":{"code":"lock_timeout"}}`, ServerBusy, 0},
	{"stripe/key in use", 409, "", `{"error":{"type":"idempotency_error","code":"idempotency_key_in_use"}}`, ServerBusy, 0},
	{"stripe/key mismatch", 400, "", `{"error":{"type":"idempotency_error"}}`, Final, 0},
	{"stripe/should not", 500, "Stripe-Should-Retry: false", "", Final, 0},
	{"stripe/should", 409, "Stripe-Should-Retry: true", "", ServerBusy, 0},
	{"openai/ms", 429, "retry-after-ms: 1400.5", `{"error":{"code":"rate_limit_exceeded"}}`, CountLimited, 1400500 * time.Microsecond},
	{"openai/reset", 429, "x-ratelimit-limit-tokens: 900|x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: 6m0s", "", CountLimited, 6 * time.Minute},
	{"openai/billing", 429, "", `{"error":{"type":"insufficient_quota","code":null}}`, Final, 0},
	{"openai/spend limit", 429, "", `{"error":{"code":"project_spend_limit_exceeded"}}`, Final, 0},
	{"openai/overloaded", 503, "", `{"error":{"code":"server_is_overloaded"}}`, ServerBusy, 0},
	{"openai/should not", 429, "x-should-retry: false", "", Final, 0},
	{"anthropic/rate", 429, dated + "retry-after: 12|anthropic-ratelimit-requests-limit: 50|anthropic-ratelimit-requests-remaining: 0|anthropic-ratelimit-requests-reset: 2027-01-02T15:01:00Z", `{"error":{"type":"rate_limit_error"}}`, CountLimited, 12 * time.Second},
	{"anthropic/reset", 429, dated + "anthropic-ratelimit-requests-limit: 50|anthropic-ratelimit-requests-remaining: 0|anthropic-ratelimit-requests-reset: 2027-01-02T15:01:00Z", "", CountLimited, time.Minute},
	{"anthropic/529", 529, "", `{"error":{"type":"overloaded_error"}}`, ServerBusy, 0},
	{"anthropic/spend cap", 429, "", `{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`, Final, 0},
	{"discord/user", 429, "Retry-After: 65|X-RateLimit-Scope: user", `{"retry_after":64.57}`, CountLimited, 65 * time.Second},
	{"discord/body", 429, "", `{"retry_after":0.25}`, CountLimited, 250 * ms},
	{"discord/shared", 429, "Retry-After: 1337|X-RateLimit-Remaining: 9|X-RateLimit-Reset-After: 64.57|X-RateLimit-Scope: shared", "", CountLimited, 1337 * time.Second},
	{"discord/float epoch", 429, dated + "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1798902003.125", "", CountLimited, 3125 * ms},
	{"epoch in ms", 429, dated + "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1798902003500", "", CountLimited, 3500 * ms},
	{"shopify/REST", 429, "Retry-After: 2.0|X-Shopify-Shop-Api-Call-Limit: 40/40", `{"errors":"Exceeded"}`, CountLimited, 2 * time.Second},
	{"shopify/GraphQL", 200, "", `{"errors":[{"extensions":{"code":"THROTTLED"}}],"extensions":{"cost":{"requestedQueryCost":752,"throttleStatus":{"currentlyAvailable":666,"restoreRate":50.0}}}}`, CountLimited, 1720 * ms},
	{"x/rate", 429, dated + "x-rate-limit-remaining: 0|x-rate-limit-reset: 1798902300", `{"errors":[{"code":88}]}`, CountLimited, 5 * time.Minute},
	{"x/cap", 429, "x-rate-limit-remaining: 39999", `{"title":"UsageCapExceeded"}`, Final, 0},
	{"atlassian/ISO", 429, dated + "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 2027-01-02T15:00:20Z|RateLimit-Reason: jira-burst-based", "", CountLimited, 20 * time.Second},
	{"atlassian/no seconds", 429, dated + "X-Beta-Ratelimit-Remaining: 0|X-Beta-Ratelimit-Reset: 2027-01-02T15:02Z", "", CountLimited, 2 * time.Minute},
	{"atlassian/beta", 429, `Beta-Ratelimit: "tenant-app-quota";r=0;t=278`, "", CountLimited, 278 * time.Second},
	{"slack", 429, "Retry-After: 30", `{"ok":false,"error":"ratelimited"}`, CountLimited, 30 * time.Second},
	{"azure/fraction", 429, "Retry-After: 2.128", `{"error":{"code":"TooManyRequests"}}`, CountLimited, 2128 * ms},
	{"azure/ms", 503, "x-ms-retry-after-ms: 350", "", ServerBusy, 350 * ms},
	{"google/array", 429, "", `[{"error":{"status":"RESOURCE_EXHAUSTED","details":[{},{"retryDelay":"31.5s"}]}}]`, CountLimited, 31500 * ms},
	{"google/403", 403, "", `{"error":{"errors":[{"reason":"userRateLimitExceeded"}]}}`, CountLimited, 0},
	{"google/daily", 429, "", `{"error":{"details":[{"violations":[{"quotaId":"RequestsPerDayPerProject"}]},{"retryDelay":"3s"}]}}`, Final, 0},
	{"aws/400", 400, "Content-Type: application/x-amz-json-1.0", `{"__type":"com.amazonaws.dynamodb.v20120810#ProvisionedThroughputExceededException"}`, CountLimited, 0},
	{"aws/other 400", 400, "Content-Type: application/x-amz-json-1.0", `{"__type":"com.amazonaws.dynamodb.v20120810#ValidationException"}`, 0, 0},
	{"aws/XML", 503, "Content-Type: application/xml", `<Error><Code>SlowDown</Code></Error>`, CountLimited, 0},
	{"aws/header", 400, "x-amzn-ErrorType: ThrottlingException:http://docs.example/|x-amz-retry-after: 1500", "", CountLimited, 1500 * ms},
}

func TestEachDialectIsReadAndObeyed(t *testing.T) {
	for _, s := range samples {
		t.Run(s.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				resp := canned(s.status, s.headers, s.body)
				var got Refusal
				if f := Inspect(resp); f != nil {
					got = *f
				}
				if got.Kind != s.kind || got.Wait != s.wait {
					t.Errorf("read as %v with a wait of %v, want %v and %v", got.Kind, got.Wait, s.kind, s.wait)
				}
				if body, _ := io.ReadAll(resp.Body); string(body) != s.body {
					t.Errorf("the body became %q", body)
				}

				api := script(canned(s.status, s.headers, s.body))
				do(t, &Transport{Base: api}, request("GET", "/", ""))
				retry := s.kind != 0 && s.kind != Final && s.wait <= defaultMaxWait
				switch {
				case retry != (len(api.seen) == 2):
					t.Errorf("%d attempts", len(api.seen))
				case retry && (api.seen[1].at < max(s.wait, 250*ms) || api.seen[1].at > s.wait+2*time.Second):
					t.Errorf("retried after %v", api.seen[1].at)
				}
			})
		})
	}
}

func TestWeirsOwnRefusalsAreToldApartInEveryDialect(t *testing.T) {
	kinds := map[reply.Code]Kind{
		reply.RateLimited: CountLimited, reply.ConcurrencyLimited: CountLimited, reply.TimeLimited: TimeLimited,
		reply.Overloaded: ServerBusy, reply.LimiterUnavailable: LimiterDown, reply.IdempotencyInProgress: ServerBusy,
		reply.UpstreamFailed: ServerBusy, reply.CostTooLarge: Final, reply.IdempotencyConflict: Final,
		reply.OutcomeUnknown: Final, reply.ReplyNotStored: Final, reply.AuthenticationFailed: Final,
	}
	for _, dialect := range []reply.Dialect{reply.Standard, reply.Buzz, reply.Plain} {
		for _, accept := range []string{"application/json", "application/xml"} {
			for code, kind := range kinds {
				w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
				r.Header.Set("Accept", accept)
				(&reply.Style{Dialect: dialect}).Write(w, r, &reply.Refusal{Code: code, RetryAfter: 2500 * ms})
				f := Inspect(w.Result())
				if f == nil || f.Kind != kind || f.Code != string(code) || !f.NeverRan || kind != Final && f.Wait != 3*time.Second {
					t.Errorf("%s in %s for %s: got %#v", code, dialect, accept, f)
				}
			}
		}
	}
}

func TestAPartlyRefusedBatchIsReportedAndNotSentAgain(t *testing.T) {
	for media, body := range map[string]string{
		"application/json":       `{"response":{"code":"OK","responses":{"response":[{"code":"OK","responses":{"response":{"code":"TimeLimit"}}}]}}}`,
		"text/xml":               `<response code="OK"><responses><response code="OK"/><response code="TimeLimit"/></responses></response>`,
		"application/graph+json": `{"errors":[{"extensions":{"code":"THROTTLED"}}],"data":{"a":1}}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			api := script(canned(200, "Retry-After: 5|Content-Type: "+media, body))
			tr := &Transport{Base: api}
			if f := Inspect(do(t, tr, request("PUT", "/", "x"))); f == nil || !f.Partial || f.NeverRan || len(api.seen) != 1 {
				t.Fatalf("%s: got %#v after %d attempts", media, f, len(api.seen))
			}
			if do(t, tr, request("GET", "/", "")); api.seen[1].at != 5*time.Second {
				t.Errorf("%s: the next call left after %v", media, api.seen[1].at)
			}
		})
	}
}

func TestACompressedRefusalIsRead(t *testing.T) {
	var z bytes.Buffer
	w := gzip.NewWriter(&z)
	_, _ = io.WriteString(w, `{"error":{"code":"insufficient_quota"}}`)
	w.Close()
	resp := canned(429, "Content-Encoding: gzip", z.String())
	if f := Inspect(resp); f == nil || f.Kind != Final {
		t.Errorf("got %v", f)
	}
	if body, _ := io.ReadAll(resp.Body); !bytes.Equal(body, z.Bytes()) {
		t.Error("the body changed")
	}
}

func TestLookingIntoABodyIsBoundedAndHoldsUpNoStream(t *testing.T) {
	for _, c := range []struct {
		name, path, headers, start string
		status                     int
		delay                      time.Duration
		refused                    bool
	}{
		{"events", "/graphql", "Content-Type: text/event-stream|Retry-After: 1", "", 200, 0, false},
		{"JSON lines", "/graphql", "Content-Type: application/x-ndjson", "", 200, 0, false},
		{"a JSON watch", "/pods", "", "", 200, 0, false},
		{"GraphQL data", "/graphql", "", `{"data":{"items":[`, 200, 0, false},
		{"a refusal as events", "/", "Content-Type: text/event-stream", "", 429, 0, true},
		{"a refusal that stalls", "/", "", `{"error":`, 429, peekPatience, true},
		{"an endless refusal", "/", "", strings.Repeat("x", 3*maxPeek), 429, 0, true},
		{"a throttle of unknown length", "/admin/graphql.json", "", `{"errors":[{"extensions":{"code":"THROTTLED"}}]}`, 200, peekPatience, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, w := io.Pipe()
				go func() {
					_, _ = io.WriteString(w, c.start)
					time.Sleep(time.Hour)
					_, _ = io.WriteString(w, " ")
					w.Close()
				}()
				resp, start := canned(c.status, c.headers, ""), time.Now()
				resp.Body, resp.ContentLength, resp.Request = r, -1, request("POST", c.path, "")
				if f := Inspect(resp); (f != nil) != c.refused || time.Since(start) != c.delay {
					t.Errorf("got %v after %v", f, time.Since(start))
				}
				if b, ok := resp.Body.(*peeked); ok && len(b.head) > maxPeek {
					t.Errorf("read %d bytes ahead", len(b.head))
				}
				if body, err := io.ReadAll(resp.Body); string(body) != c.start+" " || err != nil {
					t.Errorf("read %d bytes, %v", len(body), err)
				}
			})
		})
	}
}

// No answer, however odd, may crash the client, change the body or yield a wait out of bounds.
func FuzzAnswer(f *testing.F) {
	for _, s := range samples {
		f.Add(s.status, s.headers, s.body)
	}
	f.Fuzz(func(t *testing.T, status int, headers, body string) {
		resp := canned(status, headers, body)
		if r := Inspect(resp); r != nil && (r.Wait < 0 || r.Wait > forever || strings.ContainsAny(r.Code, "\x1b\r\n")) {
			t.Errorf("got %#v", r)
		}
		if got, _ := io.ReadAll(resp.Body); string(got) != body {
			t.Errorf("the body became %q", got)
		}
	})
}

func TestAThrottleInsideAGraphQLReplyIsSeenWhateverItsPathAndLength(t *testing.T) {
	body := `{"errors":[{"message":"` + strings.Repeat("x", 2*smallBody) + `","extensions":{"code":"THROTTLED"}}]}`
	for _, length := range []int{-1, len(body)} {
		synctest.Test(t, func(t *testing.T) {
			resp := canned(200, "", body)
			resp.ContentLength = int64(length)
			api := script(resp)
			if do(t, &Transport{Base: api}, request("POST", "/api", `{"query":"{shop{name}}"}`)); len(api.seen) != 2 {
				t.Errorf("with a length of %d, %d attempts", length, len(api.seen))
			}
		})
	}
}

func TestABodyThatStallsNeitherHoldsUpItsHeadNorTimesOutItsAttempt(t *testing.T) {
	const text = `{"id":17,"name":"an item"}`
	for _, c := range []struct {
		name, method         string
		status, length, sent int
		timeout, delay       time.Duration
	}{
		{"a small reply", "GET", 200, len(text), 20, 0, 0},
		{"a small reply that might be a refusal", "GET", 200, len(text), 2, 0, glancePatience},
		{"a small reply with an attempt timeout", "GET", 200, len(text), 0, 10 * ms, glancePatience},
		{"an error with an attempt timeout", "GET", 404, len(text), 2, 10 * ms, peekPatience},
		{"a GraphQL stream", "POST", 200, -1, 20, 0, 0},
		{"a GraphQL stream that has not begun", "POST", 200, -1, 0, 0, glancePatience},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newAPI(func(req *http.Request, _ int) (*http.Response, error) {
					r, w := io.Pipe()
					go func() { w.CloseWithError(clock.Sleep(req.Context(), time.Hour)) }()
					resp := canned(c.status, "", "")
					resp.Body = io.NopCloser(io.MultiReader(strings.NewReader(text[:c.sent]), r, strings.NewReader(text[c.sent:])))
					resp.ContentLength = int64(c.length)
					return resp, nil
				})
				resp := do(t, &Transport{Base: api, AttemptTimeout: c.timeout}, request(c.method, "/", `{"query":"{a}"}`))
				if took := time.Since(api.start); took != c.delay || len(api.seen) != 1 {
					t.Errorf("the head came after %v and %d attempts", took, len(api.seen))
				}
				if body, err := io.ReadAll(resp.Body); string(body) != text || err != nil {
					t.Errorf("read %q, %v", body, err)
				}
			})
		})
	}
}
