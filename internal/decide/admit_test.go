package decide

import (
	"encoding/base64"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const budgets = `
limits:
  calls: {per: [tenant], window: {limit: 100, period: 1h}, on_failure: local, local_share: 1}
  words: {per: [tenant], unit: tokens, hold: 10, window: {limit: 100, period: year, align: calendar}, tiers: {pro: {limit: 1000}}, on_failure: local, local_share: 1}
  time:  {per: [tenant], unit: time, bucket: {rate: 1ms/1d, burst: 10s}, on_failure: closed}
  slot:  {per: [tenant], concurrency: {limit: 1}, on_failure: local}
`

// work names limits for the tenant acme, with an estimate of tokens if it is not negative.
func work(tokens int, limits ...string) string {
	body := map[string]any{"limits": limits, "attributes": map[string]string{"tenant": "acme"}}
	if tokens >= 0 {
		body["estimates"] = map[string]int{"tokens": tokens}
	}
	text, _ := json.Marshal(body)
	return string(text)
}

// wordsLeft checks the balance, and leaves it as it is.
func (r rig) wordsLeft(n int) {
	r.Helper()
	r.ask("rate_limited", work(n+1, "words"))
	r.end(200, r.ask("", work(n, "words")).Ticket, `, "refund": true`)
}

func TestATicketSettlesToTheRealCostOnce(t *testing.T) {
	onEachStore(t, func(t *testing.T, store string) {
		r := newRig(t, "decide: {}"+budgets+store, "")
		d := r.ask("", work(30, "words", "slot", "calls", "calls"))
		if d.Headers["X-Ratelimit-Remaining"] != "99" || d.ExpiresInMs != 300_000 {
			t.Errorf("got %+v", d)
		}
		if d := r.ask("concurrency_limited", work(0, "slot", "words")); d.Status != 429 || d.Limit != "slot" || d.RetryAfterMs != 1000 ||
			d.Headers["Retry-After"] != "1" || !strings.Contains(d.Body, `"code":"concurrency_limited"`) || d.Ticket != "" {
			t.Errorf("got %+v", d)
		}
		r.wordsLeft(70)
		r.end(400, d.Ticket, `, "costs": {"token": 5}`)
		r.end(400, d.Ticket, `, "costs": {"tokens": -5}`)
		r.end(200, d.Ticket, `, "costs": {"tokens": 5}`)
		r.end(409, d.Ticket, `, "costs": {"tokens": 0}`)
		r.wordsLeft(95)

		r.end(200, r.ask("", work(-1, "words", "slot")).Ticket, "")
		r.wordsLeft(85)
		r.end(200, r.ask("", work(-1, "words", "slot")).Ticket, `, "failed": true`)
		r.wordsLeft(85)
		r.ask("cost_too_large", work(101, "words"))
		r.ask("", `{"limits": ["words"], "attributes": {"tenant": "big", "tier": "Pro"}, "estimates": {"tokens": 101}}`)

		r.end(200, r.ask("", work(-1, "time")).Ticket, `, "costs": {"time": 12000}`)
		if d := r.ask("time_limited", work(-1, "time")); d.Headers["X-Provisioned-Ms-Remaining"] != "-2000" {
			t.Errorf("got %+v", d)
		}
		if d := r.ask("", work(-1, "calls")); d.Ticket != "" {
			t.Error("a ticket with nothing to settle")
		}
	})
}

func TestAnyNodeSettlesATicketAndOnlyOneDoes(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"one server": func(t *testing.T) string { return testbed.StartRedis(t).URL },
		"cluster":    func(t *testing.T) string { return testbed.RedisCluster(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			text := "decide: {}" + budgets + "counters: " + url(t) + "\nstore: {timeout: 10s, lease: 100ms, remember_refusals: false}"
			a, b := newRig(t, text, ""), newRig(t, text, "")
			ticket := a.ask("", work(60, "words", "slot")).Ticket
			time.Sleep(300 * time.Millisecond) // a slot outlasts the store's lease
			b.ask("concurrency_limited", work(0, "slot"))

			var settled atomic.Int32
			var crowd sync.WaitGroup
			for i := range 16 {
				crowd.Go(func() {
					if []rig{a, b}[i%2].send("POST /v1/settle", `{"ticket": "`+ticket+`", "costs": {"tokens": 50}}`).Code == http.StatusOK {
						settled.Add(1)
					}
				})
			}
			if crowd.Wait(); settled.Load() != 1 {
				t.Fatalf("settled %d times", settled.Load())
			}
			// Each node sends its settlements ahead of its next decision.
			a.ask("", work(0, "words"))
			b.wordsLeft(50)

			b.end(200, b.ask("", work(0, "slot")).Ticket, "")
			b.ask("", work(0, "words"))
			a.ask("", work(0, "words"))
			b.end(200, a.ask("", work(0, "slot")).Ticket, "")
			time.Sleep(300 * time.Millisecond) // and the node that issued it does not bring it back
			b.ask("", work(0, "slot"))
		})
	}
}

func TestATicketCannotBeForgedAndTellsNoAttribute(t *testing.T) {
	t.Parallel()
	r := newRig(t, "decide: {}"+budgets+shared(testbed.StartRedis(t).URL), "")
	r.ask("", work(80, "words"))
	ticket := r.ask("", work(10, "words")).Ticket
	c, ok := parseCarried(ticket)
	if text, _ := json.Marshal(c); !ok || strings.Contains(string(text)+string(c.Charges[0].Key), "acme") {
		t.Fatalf("the ticket holds %+v", c)
	}
	for _, alter := range []func(){func() { c.ID = "another" }, func() { c.Charges[0].Amount = 90 }} {
		c, _ = parseCarried(ticket)
		alter()
		text, _ := json.Marshal(c)
		for range 3 {
			r.end(409, carriedPrefix+base64.RawURLEncoding.EncodeToString(text), `, "refund": true`)
		}
	}
	r.end(409, ticket+`\n`, `, "refund": true`) // which decodes to the same bytes
	r.end(400, ticket[:40], "")
	r.end(400, "", "")
	r.wordsLeft(10)
	r.end(200, ticket, `, "refund": true`)
	r.wordsLeft(20)
}

func TestAnExpiredTicketKeepsItsHoldAndFreesItsSlot(t *testing.T) {
	check := func(r rig, ticket string) {
		r.end(409, ticket, `, "refund": true`)
		r.end(409, ticket, `, "refund": true`)
		r.ask("", work(0, "slot"))
		r.ask("rate_limited", work(71, "words"))
		r.ask("", work(70, "words"))
	}
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, "decide: {max_tickets: 2}"+budgets, "")
			ticket, timed := r.ask("", work(30, "words", "slot")).Ticket, r.ask("", work(-1, "time")).Ticket
			r.ask("overloaded", work(5, "words"))
			time.Sleep(3 * time.Second)
			r.end(200, timed, "") // with no cost given, time runs from admission
			if d := r.ask("", work(-1, "time")); d.Headers["X-Provisioned-Ms-Remaining"] != "7000" {
				t.Errorf("got %+v", d)
			}
			time.Sleep(5*time.Minute - 4*time.Second)
			r.ask("concurrency_limited", work(0, "slot"))
			time.Sleep(time.Minute)
			check(r, ticket)
		})
	})
	t.Run("Redis, with its issuer gone", func(t *testing.T) {
		text := "decide: {ticket_ttl: 1s}" + budgets + shared(testbed.StartRedis(t).URL)
		issuer := newRig(t, text, "")
		ticket := issuer.ask("", work(30, "words", "slot")).Ticket
		issuer.gate.Close()
		time.Sleep(1100 * time.Millisecond)
		check(newRig(t, text, ""), ticket)
	})
}

func TestInAnOutageATicketStaysWithItsNode(t *testing.T) {
	t.Parallel()
	store := testbed.StartRedis(t)
	r := newRig(t, "decide: {}"+budgets+shared(store.URL), "")
	before := r.ask("", work(30, "words")).Ticket
	store.Kill()
	r.end(503, before, "")
	r.ask("limiter_unavailable", work(-1, "time"))
	ticket := r.ask("", work(30, "words", "slot")).Ticket
	r.ask("concurrency_limited", work(0, "slot"))
	r.end(200, ticket, `, "costs": {"tokens": 1}`)
	r.ask("", work(99, "words", "slot"))
}

func TestAdmitTakesARequestThroughItsRoutes(t *testing.T) {
	r := newRig(t, `
decide: {}
capacity: {}
attributes:
  account: {json: username, lowercase: true}
  session: {header: X-Session, trust: client}
limits:
  accounts: {per: [account], window: {limit: 1, period: 1h}, on_failure: closed}
  sessions: {per: [session], window: {limit: 1, period: 1h}, on_failure: closed}
routes:
  - {match: POST example.com/login, limits: [accounts]}
  - {match: example.com/s, limits: [sessions]}
  - {match: example.com/v1/, auth: key, limits: []}
`, "")
	const login = `{"method": "post", "url": "https://example.com/login", "attributes": {%s}}`
	if d := r.ask("", fmt.Sprintf(login, `"account": "Ann"`)); !slices.Equal(d.NotEnforced, []string{"capacity"}) {
		t.Errorf("got %+v", d)
	}
	r.ask("rate_limited", fmt.Sprintf(login, `"account": "ANN"`))
	r.ask("", fmt.Sprintf(login, `"account": "", "ip": "2001:db8::1"`))
	r.ask("rate_limited", fmt.Sprintf(login, `"account": "", "ip": "2001:db8::2"`))
	const session = `{"method": "GET", "url": "/s", "headers": {"host": "example.com", "x-session": "1"}}`
	r.ask("", session)
	r.ask("rate_limited", session)
	r.ask("no_route", `{"method": "GET", "url": "/s"}`)
	r.ask("authentication_failed", `{"method": "GET", "url": "http://example.com/v1/x", "attributes": {"tenant": "acme"}}`)

	for body, fault := range map[string]string{
		fmt.Sprintf(login, `"ip": "192.0.2.1"`):             "request's body",
		fmt.Sprintf(login, `"account": ""`):                 "account, which is not given",
		fmt.Sprintf(login, `"acount": "a"`):                 `acount\" is not declared`,
		fmt.Sprintf(login, `"ip": "nowhere"`):               "must be an address",
		`{"limits": ["acounts"]}`:                           "not declared",
		`{"limits": ["accounts"], "url": "/"}`:              "either",
		`{}`:                                                "either",
		`{"method": "GET", "url": "example.com/s"}`:         "must be a path",
		`{"limit": ["accounts"]}`:                           "/limit",
		`{"limits": ["accounts"], "estimates": {"t": 1.5}}`: "/estimates/t",
		`{"limits": [], "limits": []}`:                      "twice",
		``:                                                  "JSON object",
	} {
		r.expect(400, fault, "POST /v1/admit", body)
	}
}

func TestNamedLimitsAreNotCountedByAddressWhenAHeaderIsGiven(t *testing.T) {
	r := newRig(t, `
decide: {}
attributes: {session: {header: X-Session, trust: client}}
limits: {sessions: {per: [session], window: {limit: 1, period: 1h}, on_failure: closed}}
`, "")
	r.expect(400, "give it under attributes", "POST /v1/admit", `{"limits": ["sessions"], "headers": {"X-Session": "1"}, "attributes": {"ip": "192.0.2.1"}}`)
	r.ask("", `{"limits": ["sessions"], "headers": {"X-Session": "1"}, "attributes": {"session": "1"}}`)
}

func TestATicketKeepsNoLongValue(t *testing.T) {
	r := newRig(t, "decide: {}\nattributes: {tenant: {query: tenant}}\nroutes: [{match: /, limits: [slot]}]"+budgets, "")
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // for what the pools hold
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	const tickets, padding = 40, 500_000
	before := heap()
	for n := range tickets {
		r.ask("", fmt.Sprintf(`{"method": "GET", "url": "/?tenant=t%d&more=%s"}`, n, strings.Repeat("x", padding)))
		r.ask("", fmt.Sprintf(`{"limits": ["slot"], "attributes": {"tenant": "%d%s"}}`, n, strings.Repeat("x", padding)))
	}
	if grown := heap() - before; grown > tickets*padding/4 {
		t.Errorf("%d tickets keep %d bytes", tickets, grown)
	}
}
