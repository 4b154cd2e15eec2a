package client

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/recent"
)

const (
	// maxReadings is how many limits one answer is read for.
	maxReadings = 6
	// largest bounds every figure, so that sums and products stay finite.
	largest = 1e18
)

// A reading is what one answer says about one limit.
type reading struct {
	id    recent.Key
	shape shape
	// size is zero if the answer does not give it.
	size, remaining float64
	// rate is a bucket's refill for each second.
	rate  float64
	reset time.Duration
	// cost is what the call cost a time budget, or negative if the answer does not say.
	cost float64
}

// A report is an answer's readings. A malformed header is left out.
type report struct {
	readings [maxReadings]reading
	n        int
	// lastPolicy, if not nil, saves reading the same RateLimit-Policy on every answer.
	lastPolicy *atomic.Pointer[policy]
}

func (r *report) add(m reading) {
	if r.n < maxReadings && (m.shape == window || m.rate > 0) {
		m.rate = min(m.rate, largest) // a quotient may be infinite
		r.readings[r.n] = m
		r.n++
	}
}

func (r *report) read(h http.Header, now time.Time) {
	var state, policies []string
	var rate, balance, cost string
	var plain, vendor bool
	for name, values := range h { // one pass is quicker than looking up every spelling
		if len(values) == 0 {
			continue
		}
		switch name {
		case "Ratelimit":
			state = values
		case "Ratelimit-Policy":
			policies = values
		case "X-Provisioned-Ms":
			rate = values[0]
		case "X-Provisioned-Ms-Remaining":
			balance = values[0]
		case "X-Provisioned-Ms-Cost":
			cost = values[0]
		case "Age":
			if values[0] != "0" { // a cache's copy holds another moment's figures
				return
			}
		default:
			plain = plain || strings.HasSuffix(name, "-Remaining")
			vendor = vendor || strings.HasPrefix(name, "X-Ratelimit-Remaining-") || strings.HasPrefix(name, "Anthropic-Rate") || strings.HasPrefix(name, "X-Shopify-Shop")
		}
	}
	if rate != "" {
		r.readTime(rate, balance, cost)
	}
	before := r.n
	if r.readIETF(state, policies); plain {
		for i := 0; r.n == before && i < len(plainFamilies); i++ {
			r.readFamily(&plainFamilies[i], h, now)
		}
	}
	if vendor {
		for i := range vendorFamilies {
			r.readFamily(&vendorFamilies[i], h, now)
		}
		r.readShopify(h)
	}
}

// readAdvisory reads Atlassian's beta headers, which announce limits that are not enforced yet.
// They can explain a refusal, but are no reason to slow down.
func (r *report) readAdvisory(h http.Header, now time.Time) {
	r.readIETF(h["Beta-Ratelimit"], nil)
	r.readFamily(&family{remaining: "X-Beta-Ratelimit-Remaining", reset: []string{"X-Beta-Ratelimit-Reset"}}, h, now)
}

var timeID, shopifyID = recent.KeyOf("time", ""), recent.KeyOf("shopify", "")

func (r *report) readTime(rate, balance, cost string) {
	m := reading{id: timeID, shape: timeBudget}
	m.rate, _ = number(rate)
	var ok bool
	if m.cost, ok = number(cost); !ok {
		m.cost = -1
	}
	if m.remaining, ok = number(balance); ok {
		r.add(m)
	}
}

func (r *report) readShopify(h http.Header) {
	a, b, _ := strings.Cut(first(h, "X-Shopify-Shop-Api-Call-Limit"), "/")
	used, ok := number(a)
	if size, _ := number(b); ok {
		r.add(reading{id: shopifyID, shape: bucket, size: size, remaining: size - used, rate: size / shopifyDrain.Seconds()})
	}
}

func (r *report) readFamily(f *family, h http.Header, now time.Time) {
	remaining, ok := number(first(h, f.remaining))
	if !ok {
		return
	}
	name, _, _ := strings.Cut(first(h, f.limit), ",") // early drafts list the policies after the limit
	name, _, _ = strings.Cut(name, ";")
	m := reading{shape: f.shape, remaining: remaining}
	m.size, _ = number(name)
	for _, header := range f.name {
		if value := first(h, header); value != "" {
			name = value
		}
	}
	m.id = recent.KeyOf(f.remaining, name)
	for _, header := range f.reset {
		if m.reset, ok = parseWait(first(h, header), time.Second, h, now); ok {
			if m.shape != window && m.reset > 0 {
				m.rate = (m.size - m.remaining) / m.reset.Seconds()
			}
			r.add(m)
			return
		}
	}
}

// readIETF reads RateLimit in each form that the draft has had.
func (r *report) readIETF(fields, policies []string) {
	for _, field := range fields {
		for field != "" {
			var state item
			field = state.read(field)
			policy := r.policy(policies, state.name)
			m := reading{id: policy.id, size: max(state.size, policy.size), remaining: state.remaining}
			if policy.refill > 0 {
				m.shape, m.rate = bucket, m.size*1000/policy.refill
			}
			if !state.hasReset { // a later draft's w is this one's t
				state.reset = cmp.Or(state.window, policy.window)
			}
			if m.reset = seconds(state.reset); state.hasRemaining && (state.hasReset || m.reset > 0) && !policy.otherUnit {
				r.add(m)
			}
		}
	}
}

// A policy is the item that a RateLimit-Policy field has for a name, or a blank one.
type policy struct {
	item
	id    recent.Key
	field string
}

func (r *report) policy(fields []string, name string) *policy {
	field := strings.Join(fields, ",")
	if r.lastPolicy != nil {
		if p := r.lastPolicy.Load(); p != nil && p.name == name && p.field == field {
			return p
		}
	}
	p := &policy{id: recent.KeyOf("ietf", name), field: field}
	for rest := field; rest != "" && p.name != name; {
		rest = p.read(rest)
	}
	if p.name != name {
		p.item = item{name: name}
	}
	if r.lastPolicy != nil && len(field)+len(name) <= smallBody {
		r.lastPolicy.Store(p)
	}
	return p
}

// An item is one member of RateLimit or RateLimit-Policy, or all of the older form "limit=9, remaining=5, reset=2".
type item struct {
	name                                   string
	size, remaining, reset, window, refill float64
	hasRemaining, hasReset, otherUnit      bool
}

// read reads the item at the start of s, in one pass, and returns what follows it.
func (it *item) read(s string) (rest string) {
	*it = item{}
	start, equals, quoted := 0, -1, false
	for i := 0; i <= len(s); i++ {
		c := byte(',')
		if i < len(s) {
			if c = s[i]; c > '=' && c != '\\' {
				continue
			}
		}
		switch {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case quoted:
		case c == ' ' && i == start:
			start++
		case c == '=' && equals < 0:
			equals = i
		case c == ';' || c == ',':
			if equals >= 0 {
				it.set(s[start:equals], s[equals+1:i])
			} else if it.name == "" {
				it.name = strings.TrimSpace(s[start:i])
			}
			if start, equals = i+1, -1; c == ',' && it.name != "" {
				return s[min(start, len(s)):]
			}
		}
	}
	return ""
}

func (it *item) set(key, value string) {
	x, ok := number(value)
	switch key {
	case "r", "a", "remaining":
		it.remaining, it.hasRemaining = x, ok
	case "t", "reset":
		it.reset, it.hasReset = x, ok
	case "q", "limit":
		it.size = x
	case "w":
		it.window = x
	case "weir-refill":
		it.refill = x
	case "qu":
		it.otherUnit = !strings.HasPrefix(value, `"request`)
	}
}

// number reads a decimal. It keeps to a range that is safe to compute with.
func number(s string) (float64, bool) {
	var n int64
	for i := 0; i < len(s) && i < 18 && s[i]-'0' <= 9; i++ {
		if n = n*10 + int64(s[i]-'0'); i == len(s)-1 {
			return float64(n), true
		}
	}
	if s == "" {
		return 0, false
	}
	x, err := strconv.ParseFloat(strings.TrimSpace(s), 64)
	if err != nil || math.IsNaN(x) {
		return 0, false
	}
	return min(max(x, -largest), largest), true
}

var dateLayouts = []string{http.TimeFormat, time.RFC3339, "2006-01-02T15:04Z07:00", time.RFC850, time.ANSIC, time.RFC1123Z}

// parseWait reads a span or a point in time, by its shape and size. A point is
// measured from the answer's Date, so that it does not matter whose clock is off.
func parseWait(s string, unit time.Duration, h http.Header, now time.Time) (time.Duration, bool) {
	const epochSeconds, epochMillis = 1e9, 1e12 // both are in 2001
	if s = strings.TrimSpace(s); s == "" {
		return 0, false
	}
	x, ok := number(s)
	switch {
	case ok && (x < epochSeconds || unit != time.Second):
		return seconds(x * unit.Seconds()), x >= 0
	case ok:
		if x >= epochMillis {
			x /= 1000
		}
		return seconds(x - float64(serverTime(h, now).UnixMicro())/1e6), true
	}
	if d, err := time.ParseDuration(s); err == nil {
		return min(max(d, 0), forever), d >= 0
	}
	for _, layout := range dateLayouts {
		if t, err := time.Parse(layout, s); err == nil {
			return min(max(t.Sub(serverTime(h, now)), 0), forever), true
		}
	}
	return 0, false
}

func serverTime(h http.Header, now time.Time) time.Time {
	if date := first(h, "Date"); date != "" {
		if t, err := http.ParseTime(date); err == nil {
			return t
		}
	}
	return now
}

// forever is the longest wait. Sums of a few do not overflow.
const forever = 20 * 365 * 24 * time.Hour

// seconds converts a span, to the microsecond and within bounds.
func seconds(s float64) time.Duration {
	if !(s > 0) {
		return 0
	}
	return time.Duration(math.Round(min(s, forever.Seconds())*1e6)) * time.Microsecond
}
