package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

// sizesPolicy has the default sizes, but for a tenant's share, which one reply of the largest size fills.
const sizesPolicy = `
sizes: {stored_per_tenant: 32MiB}
attributes: {tenant: {header: X-Tenant, trust: client}, account: {json: account}}
limits: {calls: {per: [account], bucket: {rate: 1000/s}, on_failure: closed}}
routes:
  - {match: /account, limits: [calls]}
  - {match: /, limits: [], idempotency: {per: [tenant]}}
`

func TestEachStatedSizeIsTakenAndOneMoreIsRefused(t *testing.T) {
	t.Parallel()
	g := startGateway(t, sizesPolicy, func(w http.ResponseWriter, r *http.Request) {
		got, _ := io.Copy(io.Discard, r.Body)
		size, _ := strconv.Atoi(r.URL.Query().Get("reply"))
		w.Header().Set("X-Got", fmt.Sprint(got))
		_, _ = w.Write(make([]byte, size))
	})
	describe := func(resp *http.Response) string {
		defer resp.Body.Close()
		var refusal bytes.Buffer
		if resp.StatusCode != http.StatusOK {
			_, _ = io.Copy(&refusal, resp.Body)
			return fmt.Sprint(resp.StatusCode, " ", resp.Header.Get("Weir-Refused"), " ", &refusal)
		}
		n, err := io.Copy(io.Discard, resp.Body)
		return fmt.Sprintf("200 in=%s out=%d err=%v replayed=%s", resp.Header.Get("X-Got"), n, err, resp.Header.Get("Idempotent-Replayed"))
	}
	// post declares no length, so Weir has to count.
	post := func(target, body string, headers ...string) string {
		return describe(g.open("POST "+target, io.MultiReader(strings.NewReader(body)), headers...))
	}
	keyed := func(tenant, key, target, body string, headers ...string) string {
		return post(target, body, append(headers, "X-Tenant: "+tenant, "Idempotency-Key: "+key)...)
	}
	check := func(policy string) string {
		_, stderr, exit := testbed.Run(t, checkDir(t, policy), "check")
		return fmt.Sprint("exit ", exit, " ", stderr)
	}
	padded := func(text string, n int) string { return text + strings.Repeat(" ", n-len(text)) }
	nested := func(depth int) string {
		return `{"account":"a","b":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}

	for _, c := range []struct {
		name string
		most int
		try  func(n int) string
		// at and past are patterns.
		at, past string
	}{
		{"policy", 8 << 20, func(n int) string {
			return check(padded(gatewayUnlimited+"#", n))
		}, "^exit 0", "^exit 1 .*larger than 8.0 MiB; set WEIR_MAX_POLICY_SIZE"},
		{"routes", 10_000, func(n int) string {
			policy := bytes.NewBufferString("routes:\n")
			for i := range n {
				fmt.Fprintf(policy, "  - {match: /%d, limits: []}\n", i)
			}
			return check(policy.String())
		}, "^exit 0", "^exit 1 .*the most is 10000; raise sizes.routes"},
		{"headers", 64 << 10, func(n int) string {
			const start, end = "GET / HTTP/1.1\r\nHost: h\r\nX-Big: ", "\r\n\r\n"
			_, r := g.raw(start + strings.Repeat("x", n-len(start+end)) + end)
			resp, err := http.ReadResponse(r, nil)
			if err != nil {
				return err.Error()
			}
			return describe(resp)
		}, "^200", "^431 invalid_request .*over 65536 bytes"},
		{"attribute_body", 1 << 20, func(n int) string {
			return post("/account", padded(nested(2), n))
		}, "^200 in=1048576 ", "^413 invalid_request .*over the 1048576 bytes"},
		{"keyed_body", 32 << 20, func(n int) string {
			return keyed("a", fmt.Sprint(n), "/", padded("", n), "Content-Type: application/octet-stream")
		}, "^200 in=33554432 ", "^413 invalid_request .*32 MiB at most"},
		{"stored_reply", 32 << 20, func(n int) string {
			ask := func() string { return keyed(fmt.Sprint(n), "k", fmt.Sprint("/?reply=", n), "") }
			return ask() + ", then " + ask()
		}, "out=33554432 err=<nil> .*then 200 .*out=33554432 err=<nil> replayed=true", "out=33554433 err=<nil> .*then 409 reply_not_stored"},
		{"stored_per_tenant", 0, func(n int) string {
			return keyed([]string{"empty", fmt.Sprint(32 << 20)}[n], "new", "/", "") // the last row filled the second
		}, "^200", "^429 rate_limited .*stored for this tenant"},
		{"idempotency_key", 255, func(n int) string {
			return keyed("a", strings.Repeat("k", n), "/", "")
		}, "^200", "^400 invalid_request .*longer than 255 bytes"},
		{"json_depth for an attribute", 200, func(n int) string {
			return post("/account", nested(n))
		}, "^200", "^400 invalid_request .*more than 200 deep"},
		{"json_depth under a key", 200, func(n int) string {
			return keyed("a", fmt.Sprint(n), "/", nested(n))
		}, "^200", "^400 invalid_request .*more than 200 deep"},
	} {
		for over, want := range []string{c.at, c.past} {
			if got := c.try(c.most + over); !regexp.MustCompile(want).MatchString(got) {
				t.Errorf("%s at %d: got %s, want %s", c.name, c.most+over, got, want)
			}
		}
	}
}
