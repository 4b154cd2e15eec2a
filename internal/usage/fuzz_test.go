package usage

import (
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/weir/weir/internal/coding"
	"github.com/weir/weir/internal/policy"
)

func FuzzSplittingChangesNothing(f *testing.F) {
	f.Add(events(chatText, chatTotal, "[DONE]"), uint8(3))
	f.Add(events(messageStart, messageText, messageDelta), uint8(0))
	f.Add(`[{"a":"\\\"","usage":{"total_tokens":"1.5"}}]`, uint8(1))
	f.Fuzz(func(t *testing.T, body string, piece uint8) {
		for _, c := range []policy.Cost{byPath, byOpenAI, byAnthropic} {
			for _, contentType := range []string{jsonType, streamType} {
				whole, split := read(c, contentType, "", body, 1<<30), read(c, contentType, "", body, int(piece)+1)
				if !small(split) {
					t.Fatalf("%v as %s: memory grew", c, contentType)
				}
				if costOf(whole) != costOf(split) || whole.Estimate(1, 0) != split.Estimate(1, 0) {
					t.Fatalf("%v as %s: %d whole and %d split", c, contentType, finalCost(whole), finalCost(split))
				}
			}
		}
	})
}

func FuzzEchoedJSONChangesNothing(f *testing.F) {
	f.Add(used(1))
	f.Add(`["\\",{"a":"}"}]`)
	f.Fuzz(func(t *testing.T, text string) {
		echo, _ := json.Marshal(text)
		if json.Valid([]byte(text)) && len(text) < 300 {
			echo = []byte(text)
		}
		body := fmt.Sprintf(`{"choices":[{"delta":{"content":%s}}],"usage":{"total_tokens":150},"input":%[1]s}`, echo)
		if got := costOf(read(byOpenAI, jsonType, "", body, 5)); got != 150 {
			t.Fatalf("%s costs %d", body, got)
		}
	})
}

// What a careful reader of JSON finds at a path, a scanner finds too.
func FuzzAgreesWithADecoder(f *testing.F) {
	f.Add(used(150))
	f.Add(`{"a":[{"usage":1}],"us\u0061ge":{"b":{},"total_tokens":7},"c":"}"}`)
	f.Fuzz(func(t *testing.T, body string) {
		var top map[string]jsontext.Value
		var usage map[string]jsontext.Value
		var want uint32
		if len(body) > 300 || jsonv2.Unmarshal([]byte(body), &top) != nil || jsonv2.Unmarshal(top["usage"], &usage) != nil ||
			string(usage["total_tokens"]) == "null" || jsonv2.Unmarshal(usage["total_tokens"], &want) != nil {
			return
		}
		if got := costOf(read(byPath, jsonType, "", body, 7)); got != int64(want) {
			t.Fatalf("%s costs %d", body, got)
		}
	})
}

// Decoders are reused, so a broken reply must leave nothing behind for the next.
func FuzzABrokenCodingSpoilsNoOtherReply(f *testing.F) {
	encodings, packed := []string{"gzip", "deflate", "br", "zstd"}, map[string]string{}
	for i, encoding := range encodings {
		packed[encoding] = pack(encoding, used(150))
		f.Add(packed[encoding][:20], uint8(i))
		f.Add(packed[encoding]+"more", uint8(i))
	}
	f.Fuzz(func(t *testing.T, body string, which uint8) {
		encoding := encodings[int(which)%len(encodings)]
		r := read(byPath, jsonType, encoding, body, 1000)
		costOf(r)
		r.Release()
		if got := costOf(read(byPath, jsonType, encoding, packed[encoding], 1000)); got != 150 {
			t.Fatalf("the next reply in %s costs %d", encoding, got)
		}
	})
}

func FuzzParseHeader(f *testing.F) {
	f.Add("time=12.5, tokens=150")
	f.Add("Time = 1e3,=1,a=-5,b=99999999999999999999")
	f.Fuzz(func(t *testing.T, line string) {
		for item := range strings.SplitSeq(line, ",") {
			ParseHeader([]string{item}, func(unit string, amount int64) {
				_, text, _ := strings.Cut(item, "=")
				exact, _, err := big.ParseFloat(strings.TrimSpace(text), 10, 200, big.ToNearestEven)
				if err != nil { // an exponent of ten digits
					exact = new(big.Float)
				}
				want, _ := exact.Float64()
				if unit == policy.UnitTime {
					want *= 1000
				}
				if off := float64(amount) - want; unit == "" || amount < 0 || amount > maxAmount || off < -0.01 || off > 1 {
					t.Fatalf("%q is %d of %q", item, amount, unit)
				}
			})
		}
	})
}

func FuzzNarrowedCodingsCanAllBeRead(f *testing.F) {
	f.Add("dcz, GZIP;q=0.5, *")
	f.Fuzz(func(t *testing.T, line string) {
		if kept, narrowed := ReadableCodings([]string{line}); narrowed {
			line = kept
		}
		for item := range strings.SplitSeq(line, ",") {
			name, _, _ := strings.Cut(item, ";")
			if _, err := coding.Of([]string{name}); err != nil {
				t.Fatalf("%q is left in %q", name, line)
			}
		}
	})
}
