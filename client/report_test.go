package client

import (
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"
)

// A wait is within bounds, and plain seconds are never read as less than they say.
func FuzzRetryAfter(f *testing.F) {
	const date = "Wed, 06 Jan 2027 06:00:00 GMT"
	for _, s := range []string{"120", "0.5", "-1", "1e400", "6m0s", "1799215260", "1799215260000", "2027-01-06T06:01:00Z", "Wed, 06 Jan 2027 06:01:00 GMT"} {
		f.Add(s, date)
	}
	f.Fuzz(func(t *testing.T, value, date string) {
		wait, ok := parseWait(value, time.Second, http.Header{"Date": {date}}, time.Unix(1799215200, 0))
		if wait < 0 || wait > forever || !ok && wait != 0 {
			t.Errorf("got %v, %v", wait, ok)
		}
		if n, err := strconv.ParseUint(value, 10, 29); err == nil && (!ok || wait != time.Duration(n)*time.Second) {
			t.Errorf("%d seconds became %v, %v", n, wait, ok)
		}
	})
}

// Whatever two answers report, a gauge's figures stay finite, so that it neither stops pacing nor waits for ever.
func FuzzLimitHeaders(f *testing.F) {
	const bucket = `RateLimit: "a";r=5;t=1|RateLimit-Policy: "a";q=9;w=1;weir-refill=1000`
	for _, s := range samples {
		f.Add(s.headers, s.headers)
	}
	f.Add(bucket, `RateLimit: "a";r=0;t=1|RateLimit-Policy: "a";q=9;w=1;weir-refill=1e-320`)
	f.Add("X-Provisioned-Ms: 1|X-Provisioned-Ms-Remaining: -9|X-Provisioned-Ms-Cost: 3", "X-Shopify-Shop-Api-Call-Limit: 39/40")
	f.Fuzz(func(t *testing.T, one, other string) {
		var l lane
		now := time.Now()
		for _, headers := range []string{one, other, one, other} {
			var pass ticket
			r, known := l.routes[0]
			if d := l.tryLocked(&pass, &r, known, now, now.Add(forever), 0); d.wait < 0 {
				t.Errorf("a wait of %v", d.wait)
			}
			pass.sent, now = now, now.Add(time.Millisecond)
			rep := report{lastPolicy: &l.lastPolicy}
			rep.read(canned(200, headers, "").Header, now)
			l.land(&pass, &rep, nil, 0, false, now)
			for _, g := range l.gauges {
				if sum := g.balance + g.seen + g.rate + g.need(); math.IsNaN(sum) || math.IsInf(sum, 0) {
					t.Fatalf("after %q: %+v", headers, *g)
				}
			}
		}
	})
}
