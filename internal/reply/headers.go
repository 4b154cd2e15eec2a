package reply

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/weir/weir/internal/meter"
)

// Header names, in canonical form, so that they can index a header directly.
const (
	xLimit     = "X-Ratelimit-Limit"
	xRemaining = "X-Ratelimit-Remaining"
	xReset     = "X-Ratelimit-Reset"
	ietfState  = "Ratelimit"
	ietfPolicy = "Ratelimit-Policy"
	msRate     = "X-Provisioned-Ms"
	msBalance  = "X-Provisioned-Ms-Remaining"
	msCost     = "X-Provisioned-Ms-Cost"
	// Refused marks an answer to a request that never reached the upstream.
	Refused = "Weir-Refused"
)

// countHeaders is every spelling of a limit on requests that an upstream's set may use.
var countHeaders = []string{
	xLimit, xRemaining, xReset, "X-Ratelimit-Used", "X-Ratelimit-Reset-After",
	ietfState, ietfPolicy, "Ratelimit-Limit", "Ratelimit-Remaining", "Ratelimit-Reset",
}

// Standing is what a caller is told of its balances.
type Standing struct {
	Count  Count
	Budget Budget
	// Refused reports that the answer is Weir's own, so that no other set of headers can be tighter.
	Refused bool
}

// Count is a limit on requests. It is absent if Name is empty.
type Count struct {
	Name      string
	Remaining int64
	// Reset is the time until the limit is whole again, and More the time to
	// report as the IETF's t, which a refusal's Retry-After is never below.
	Reset, More time.Duration
	Rule        *meter.Rule
	// Level is how far the rule has grown.
	Level int64
}

// Budget is a limit on time, in milliseconds. It is absent if Rate is 0.
type Budget struct{ Rate, Remaining, Cost int64 }

// Text is room for header values, allocated for many replies at once. What it
// has handed out is never written again. It is not safe for concurrent use.
type Text struct {
	values []string
	bytes  []byte
	// limit is the last X-RateLimit-Limit, which seldom changes, and limitText its digits.
	limit     int64
	limitText string
}

// setter writes header values that point into a Text.
type setter struct {
	h http.Header
	*Text
}

// renew makes sure of room for the usual reply. A larger one grows the slices by itself.
// The room starts small, since an open stream keeps its Text and uses it once.
func (t *Text) renew() {
	if cap(t.values)-len(t.values) < 8 {
		t.values = make([]string, 0, min(2*cap(t.values)+8, 127))
	}
	if cap(t.bytes)-len(t.bytes) < 160 {
		t.bytes = make([]byte, 0, min(2*cap(t.bytes)+160, 2048))
	}
}

func (s *setter) put(name, value string) {
	n := len(s.values)
	s.values = append(s.values, value)
	s.h[name] = s.values[n : n+1 : n+1]
}

// set ends the value that began at from.
func (s *setter) set(name string, from int) {
	s.put(name, unsafe.String(&s.bytes[from], len(s.bytes)-from))
}

func (s *setter) number(name string, n int64) {
	if uint64(n) < 100 {
		s.put(name, strconv.Itoa(int(n))) // from a table
		return
	}
	from := len(s.bytes)
	s.bytes = strconv.AppendInt(s.bytes, n, 10)
	s.set(name, from)
}

// item begins an IETF list item with two parameters. A limit's name needs no escaping.
func (s *setter) item(name string, a byte, av int64, b byte, bv int64) (from int) {
	const most = 999_999_999_999_999 // of a structured field's integers
	from = len(s.bytes)
	s.bytes = append(append(append(s.bytes, '"'), name...), '"', ';', a, '=')
	s.bytes = append(strconv.AppendInt(s.bytes, min(av, most), 10), ';', b, '=')
	s.bytes = strconv.AppendInt(s.bytes, bv, 10)
	return from
}

// refill marks a policy as a bucket's, and gives its w exactly, in milliseconds.
// Whole seconds would understate a fast rate, and a client would pace itself too slowly.
func (s *setter) refill(span time.Duration) {
	s.bytes = append(s.bytes, ";weir-refill="...)
	if span%time.Millisecond == 0 || span > time.Hour {
		s.bytes = strconv.AppendInt(s.bytes, span.Milliseconds(), 10)
	} else {
		s.bytes = strconv.AppendFloat(s.bytes, float64(span.Microseconds())/1000, 'f', -1, 64)
	}
}

// SetLimits puts a caller's standing in h. Where h already has a tighter set
// from the upstream, that one stays, whole, and Weir's is left out.
func (y *Style) SetLimits(h http.Header, st *Standing, room *Text) {
	if !y.IETF && !y.XRateLimit {
		return
	}
	room.renew()
	s := setter{h, room}
	if c := &st.Count; c.Name != "" && claimCount(h, c.Remaining, st.Refused) {
		if y.XRateLimit {
			if s.limit != c.Rule.Size || s.limitText == "" {
				s.limit, s.limitText = c.Rule.Size, strconv.FormatInt(c.Rule.Size, 10)
			}
			s.put(xLimit, s.limitText)
			s.number(xRemaining, c.Remaining)
			s.number(xReset, Seconds(c.Reset))
		}
		if y.IETF {
			s.set(ietfState, s.item(c.Name, 'r', c.Remaining, 't', Seconds(c.More)))
			span := c.Rule.Span(c.Rule.Size, c.Level)
			from := s.item(c.Name, 'q', c.Rule.Size, 'w', max(1, Seconds(span)))
			if c.Rule.Shape == meter.Bucket {
				s.refill(span)
			}
			s.set(ietfPolicy, from)
		}
	}
	if b := &st.Budget; b.Rate != 0 && (st.Refused || b.Remaining < least(h[msBalance])) {
		s.number(msRate, b.Rate)
		s.number(msBalance, b.Remaining)
		s.number(msCost, b.Cost)
	}
}

// claimCount clears the upstream's count headers, unless they are the tighter set.
func claimCount(h http.Header, remaining int64, always bool) bool {
	if len(h) == 0 {
		return true
	}
	x, old, ietf := h[xRemaining], h["Ratelimit-Remaining"], h[ietfState]
	if x == nil && old == nil && ietf == nil {
		return true
	}
	theirs := min(least(x), least(old))
	for _, line := range ietf {
		for param := range strings.FieldsFuncSeq(line, func(r rune) bool { return r == ';' || r == ',' }) {
			if name, value, _ := strings.Cut(strings.TrimSpace(param), "="); name == "r" || name == "remaining" {
				theirs = min(theirs, least([]string{value}))
			}
		}
	}
	if theirs <= remaining && !always {
		return false
	}
	for _, name := range countHeaders {
		delete(h, name)
	}
	return true
}

// least is the smallest integer among values.
func least(values []string) int64 {
	low := int64(math.MaxInt64)
	for _, v := range values {
		if n, err := strconv.ParseInt(strings.TrimSpace(v), 10, 64); err == nil {
			low = min(low, n)
		}
	}
	return low
}

// Seconds rounds a wait up to whole seconds.
func Seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
