package reply

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/weir/weir/internal/meter"
)

func FuzzRefusalKeepsTextAsText(f *testing.F) {
	f.Add(`"},<script>`, "calls", "id-1", "application/json")
	f.Add("\xff\u2028", "a\\", "a\"b\r\nSet-Cookie: c", "text/xml;q=0.9, */*")
	f.Fuzz(func(t *testing.T, detail, limit, id, accept string) {
		refusal := &Refusal{Code: RateLimited, Detail: detail + ".", Limit: limit}
		for _, dialect := range []Dialect{Standard, Buzz, Plain} {
			h := http.Header{}
			body := (&Style{Dialect: dialect}).Render(h, http.Header{"X-Request-Id": {id}, "Accept": {accept}}, refusal)
			if !httpguts.ValidHeaderFieldValue(h.Get("X-Request-Id")) {
				t.Fatalf("the id is %q", h.Get("X-Request-Id"))
			}
			var got struct{ Detail, Limit, RequestID string }
			if body[0] == '<' {
				if err := xml.Unmarshal(body, new(buzzResponse)); err != nil {
					t.Fatalf("%v in %s", err, body)
				}
			} else if err := json.Unmarshal(body, &got); err != nil || bytes.ContainsAny(body, "<>") {
				t.Fatalf("%v in %s", err, body)
			}
			if dialect == Standard && utf8.ValidString(detail) && utf8.ValidString(limit) &&
				(got.Detail != refusal.Detail || got.Limit != limit || got.RequestID != h.Get("X-Request-Id")) {
				t.Fatalf("read back %+v from %s", got, body)
			}
		}
	})
}

func FuzzCallerGetsOneSetOfLimitHeaders(f *testing.F) {
	f.Add("3", `"up";r=9;t=1`, uint8(5))
	f.Add(" 7", "limit=10, remaining=2", uint8(5))
	f.Add("many", ";;r=,r", uint8(0))
	f.Fuzz(func(t *testing.T, theirCount, theirState string, remaining uint8) {
		h := http.Header{xRemaining: {theirCount}, ietfState: {theirState}, "Ratelimit-Limit": {"10"}}
		standing := &Standing{Count: Count{Name: "calls", Remaining: int64(remaining), Rule: &meter.Rule{Shape: meter.Window, Size: 300, Period: 60e6, Per: 1}}}
		(&Style{IETF: true, XRateLimit: true}).SetLimits(h, standing, new(Text))
		theirs := len(h) == 3 && h.Get(xRemaining) == theirCount && h.Get(ietfState) == theirState
		ours := len(h) == 5 && slices.Equal(h[xRemaining], []string{strconv.Itoa(int(remaining))}) && h.Get(xLimit) == "300"
		if n, err := strconv.Atoi(theirCount); theirs == ours || ours && err == nil && n <= int(remaining) {
			t.Fatalf("with %d left, the caller gets %v", remaining, h)
		}
	})
}
