package weir_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

const perAddress = "limits: {l: {per: [ip], bucket: {rate: 2/1h}, on_failure: closed}}\nroutes: [{match: /, limits: [l]}]\n"

func TestForgedForwardingHeaderBuysNoNewBucket(t *testing.T) {
	const trusting = "trusted_proxies: [192.0.2.1/32]\n" + perAddress
	for policy, headers := range map[string]func(i int) []string{
		perAddress: func(i int) []string { return []string{fmt.Sprint("X-Forwarded-For: 198.51.100.", i)} },
		trusting:   func(i int) []string { return []string{fmt.Sprint("X-Forwarded-For: 198.51.100.", i, ", 203.0.113.7")} },
		trusting + "#lines": func(i int) []string {
			return []string{fmt.Sprint("X-Forwarded-For: junk", i), "X-Forwarded-For: 203.0.113.7"}
		},
		trusting + "#v6": func(i int) []string { return []string{fmt.Sprint("X-Forwarded-For: 2001:db8::", i+1)} },
	} {
		withRig(t, policy, func(r *rig) {
			for i, status := range []int{200, 200, 429} {
				r.want(status, "/", headers(i)...)
			}
			if policy != perAddress {
				r.want(200, "/", "X-Forwarded-For: 203.0.113.8")
			}
		})
	}
}

func TestMissingAttributeIsNeverUnlimitedByDefault(t *testing.T) {
	for setting, want := range map[string]int{"": 2, ", on_missing: skip": 10, ", on_missing: refuse": 0} {
		withRig(t, oneLimit("bucket: {rate: 2/1h}"+setting), func(r *rig) {
			r.equal("admitted"+setting, r.crowd(5, "/")+r.crowd(5, "/", "X-Tenant: "), want)
			r.want(200, "/", "X-Tenant: 192.0.2.1") // a tenant named like the address is another caller
		})
	}
}

func TestValuesOfSeveralAttributesDoNotRunTogether(t *testing.T) {
	withRig(t, strings.Replace(oneLimit("bucket: {rate: 1/1h}"), "[tenant]", "[tenant, user]", 1), func(r *rig) {
		r.want(200, "/", "X-Tenant: ab", "X-User: c")
		r.want(200, "/", "X-Tenant: a", "X-User: bc")
		r.want(429, "/", "X-Tenant: a", "X-User: bc")
	})
}

func TestRefusalsDoNotDrainTheSharedLimit(t *testing.T) {
	for _, order := range []string{"user, org", "org, user"} {
		withRig(t, tenantHeaders+`
limits:
  user: {per: [user], bucket: {rate: 5/1h}, on_failure: closed}
  org:  {per: [tenant], window: {limit: 10, period: 1h}, on_failure: closed}
routes: [{match: /, limits: [`+order+`]}]`, func(r *rig) {
			r.equal("admitted for A", r.crowd(50, "/", "X-Tenant: t", "X-User: a"), 5)
			r.equal("admitted for B", r.crowd(5, "/", "X-Tenant: t", "X-User: b"), 5)
			r.equal("refusing limit", r.want(429, "/", "X-Tenant: t", "X-User: c").problem()["limit"], "org")
		})
	}
}

func TestNoDoubleBurstAtTheEdgeOfAMinute(t *testing.T) {
	for _, shape := range []string{"bucket: {rate: 10/1m}", "window: {limit: 10, period: 1m}"} {
		withRig(t, oneLimit(shape), func(r *rig) {
			time.Sleep(59900 * time.Millisecond)
			before := r.crowd(10, "/")
			time.Sleep(200 * time.Millisecond)
			r.equal(shape, before+r.crowd(10, "/"), 10)
		})
	}
}

func TestCalendarMonthResetsOnTheFirst(t *testing.T) {
	withRig(t, oneLimit("window: {limit: 3, period: month, align: calendar}"), func(r *rig) {
		time.Sleep(time.Until(time.Date(2000, 1, 31, 23, 59, 0, 0, time.UTC)))
		r.equal("admitted in January", r.crowd(5, "/"), 3)
		r.has(r.want(429, "/"), "Retry-After: 60")
		time.Sleep(time.Minute)
		r.equal("admitted in February", r.crowd(5, "/"), 3)
		time.Sleep(28 * 24 * time.Hour)
		r.has(r.want(429, "/"), "Retry-After: 86400")
		time.Sleep(24 * time.Hour)
		r.want(200, "/")
	})
}

func TestLimitOnTwoRoutesIsOneCounter(t *testing.T) {
	withRig(t, `
limits: {l: {per: [], bucket: {rate: 3/1h}, on_failure: closed}}
routes: [{match: /a, limits: [l]}, {match: /b, limits: [l]}, {match: GET /b, limits: [l]}]`, func(r *rig) {
		for i, status := range []int{200, 200, 200, 429, 429, 429} {
			r.want(status, []string{"/a", "/b"}[i%2])
		}
		r.has(r.want(404, "/c"), "Weir-Refused: no_route")
	})
}

func TestReloadRefillsNothing(t *testing.T) {
	const calls, slot = "  calls: {per: [ip], bucket: {rate: 2/1h}, on_failure: closed}\n", "  slot: {per: [ip], concurrency: {limit: 1}, on_failure: closed}\n"
	const routes = "routes: [{match: /calls, limits: [calls]}, {match: /slot, limits: [slot]}]\nlimits:\n"
	withRig(t, routes+calls+slot, func(r *rig) {
		r.crowd(2, "/calls")
		r.begin("/slot?sleep=10s")
		for _, policy := range []string{routes + calls + slot, routes + slot + calls} {
			r.reload(policy)
			r.want(429, "/calls")
			r.has(r.want(429, "/slot"), "Weir-Refused: concurrency_limited")
		}
		time.Sleep(11 * time.Second)
		r.equal("calls let in at once", r.crowd(5, "/slot?sleep=1s"), 1)

		r.reload(routes + slot + strings.Replace(calls, "2/1h", "5/1h", 1))
		r.equal("admitted under higher numbers", r.crowd(9, "/calls"), 3)
		r.reload(routes + slot + strings.Replace(calls, "[ip]", "[]", 1))
		r.equal("admitted under a new per", r.crowd(9, "/calls"), 2)
	})
}

func TestChangeOfTierKeepsWhatWasSpent(t *testing.T) {
	withRig(t, oneLimit("bucket: {rate: 2/1h}, tiers: {pro: {rate: 5/1h, burst: 5}}"), func(r *rig) {
		r.equal("admitted", r.crowd(9, "/", "X-Tier: unheard-of"), 2)
		r.equal("admitted as pro", r.crowd(9, "/", "X-Tier: Pro"), 3)
		r.has(r.want(429, "/"), "X-RateLimit-Limit: 2", "X-RateLimit-Remaining: 0", "Retry-After: 7200")
	})
}

func TestShadowCountsButNeverRefusesOrShows(t *testing.T) {
	withRig(t, oneLimit("bucket: {rate: 2/1h}, shadow: true"), func(r *rig) {
		r.equal("admitted", r.crowd(9, "/"), 9)
		r.equal("headers", len(r.want(200, "/").Header()), 0)
		r.reload(oneLimit("bucket: {rate: 2/1h}"))
		r.want(429, "/")
	})
}

func TestRandomRefusesItsShareAndSpendsNothingThen(t *testing.T) {
	withRig(t, `
limits:
  flaky: {random: {refuse: 0.5, retry_after: 2s}, on_failure: open}
  calls: {per: [], window: {limit: 5000, period: 1h}, on_failure: closed}
routes: [{match: /flaky, limits: [flaky]}, {match: /, limits: [calls]}]`, func(r *rig) {
		admitted := 0
		for range 2000 {
			if a := r.do("/flaky"); a.Code == http.StatusOK {
				admitted++
			} else {
				r.has(a, "Retry-After: 2", "Weir-Refused: rate_limited")
			}
		}
		if admitted < 850 || admitted > 1150 {
			r.Errorf("%d of 2000 were admitted", admitted)
		}
		r.equal("remaining", r.want(200, "/").number("X-RateLimit-Remaining"), 4999-admitted)
	})
}

func TestFullTableLeavesNewcomersToThePosture(t *testing.T) {
	for posture, status := range map[string]int{"open": 200, "closed": 503, "local": 503} {
		withRig(t, tenantHeaders+`
limits:
  each: {per: [tenant], bucket: {rate: 1/1h}, max_keys: 1, on_failure: `+posture+`}
  all:  {per: [], window: {limit: 9, period: 1h}, on_failure: closed}
routes: [{match: /each, limits: [each]}, {match: /, limits: [all]}]`, func(r *rig) {
			r.want(200, "/each", "X-Tenant: a")
			if a := r.want(status, "/each", "X-Tenant: b"); status == 503 {
				r.has(a, "Weir-Refused: limiter_unavailable", "Retry-After: 1", "X-RateLimit-Remaining: 8")
				r.has(r.want(200, "/"), "X-RateLimit-Remaining: 7")
			}
			r.want(429, "/each", "X-Tenant: a")
		})
	}
}

func TestFullTableKeepsACallerWhileItsCallRuns(t *testing.T) {
	withRig(t, oneLimit("unit: tokens, hold: 10, window: {limit: 100, period: 1h}, max_keys: 1"), func(r *rig) {
		r.begin("/?sleep=1s", "X-Tenant: a")
		r.want(503, "/", "X-Tenant: b")
		time.Sleep(2 * time.Second)
		r.want(200, "/", "X-Tenant: b")
	})
}
