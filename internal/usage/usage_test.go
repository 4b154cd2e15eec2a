package usage

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/weir/weir/internal/policy"
)

const (
	jsonType   = "application/json; charset=utf-8"
	streamType = "text/event-stream"
	linesType  = "application/x-ndjson"
	// none stands for a cost that could not be read.
	none = -1
)

var (
	byPath      = policy.Cost{JSON: "usage.total_tokens"}
	byOpenAI    = policy.Cost{Preset: "openai"}
	byAnthropic = policy.Cost{Preset: "anthropic"}
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func used(n any) string { return fmt.Sprintf(`{"usage":{"total_tokens":%v}}`, n) }

// read passes a body through a Reader, in pieces of one size, and leaves it open.
func read(c policy.Cost, contentType, encoding, body string, piece int) *Reader {
	r := NewReader([]policy.Cost{{JSON: "not.there"}, c}, http.Header{"Content-Type": {contentType}, "Content-Encoding": {encoding}}, 200)
	for p := range slices.Chunk([]byte(body), piece) {
		r.Write(p)
	}
	return r
}

func costOf(r *Reader) int64 {
	r.End(false)
	return finalCost(r)
}

func finalCost(r *Reader) int64 {
	if n, final := r.Cost(1); final {
		return n
	}
	return none
}

const (
	chatText  = `{"id":"c","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"twelve bytes"},"finish_reason":null}],"usage":null}`
	chatTotal = `{"choices":[],"usage":{"prompt_tokens":100,"completion_tokens":50,"total_tokens":150,"prompt_tokens_details":{"cached_tokens":80}}}`

	messageStart = `{"type":"message_start","message":{"content":[],"usage":{"input_tokens":40,"cache_creation_input_tokens":10,"cache_read_input_tokens":50,"output_tokens":1}}}`
	messageText  = `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"twelve bytes"}}`
	messageDelta = `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":null,"output_tokens":50}}`
)

func TestCostIsReadHoweverTheReplyIsSplit(t *testing.T) {
	for name, c := range map[string]struct {
		cost              policy.Cost
		contentType, body string
		// want is the cost of the whole reply, and cut its cost if it stopped early just there.
		want, cut int64
	}{
		"JSON":              {byPath, jsonType, used(150), 150, 150},
		"spaced":            {byPath, jsonType, "\ufeff{\r\n \"a\" : [ 1 , {} ] ,\t\"us\\u0061ge\" : { \"total_tokens\" : 150 } }\n", 150, 150},
		"zero":              {byPath, jsonType, used(0), 0, 0},
		"fraction":          {byPath, jsonType, used("1.495e2"), 150, 150},
		"quoted":            {byPath, jsonType, used(`"150"`), 150, 150},
		"absent":            {byPath, jsonType, `{"usage":{}}`, none, none},
		"null":              {byPath, jsonType, used("null"), none, none},
		"negative":          {byPath, jsonType, used(-5), none, none},
		"absurd":            {byPath, jsonType, used("99999999999999999999"), none, none},
		"unfinished":        {byPath, jsonType, `{"usage":{"total_tokens":15`, none, none},
		"too deep":          {byPath, jsonType, `{"usage":{"total_tokens":1},"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + "}", none, none},
		"by index":          {policy.Cost{JSON: "data.1.n"}, jsonType, `{"data":[{"n":900},{"n":150}]}`, 150, 150},
		"summed":            {policy.Cost{JSON: "data.*.n"}, jsonType, `{"data":[{"n":100},{},{"n":50}]}`, 150, 150},
		"array of totals":   {byPath, jsonType, "[" + used(50) + "," + used(150) + "]", 150, 150},
		"lines":             {byPath, linesType, used(50) + "\n" + used(150) + "\n", 150, none},
		"running totals":    {byPath, streamType, events(used(50), used(100), used(150)), 150, none},
		"done":              {byPath, streamType, events(used(50), used(150), "[DONE]"), 150, 150},
		"CRLF":              {byPath, streamType, "data:{\"usage\":\r\n: hi\r\ndata:{\"total_tokens\":150}}\r\n\r\n", 150, none},
		"CR":                {byPath, streamType, "\ufeffdata: " + used(50) + "\r\revent: x\rdata: " + used(150) + "\r\r", 150, none},
		"text events":       {byPath, streamType, events(`a "{`, `{"a`, used(150)) + "data: bye", 150, none},
		"ends in an event":  {byPath, streamType, events(used(50)) + `data: {"usage":{"total_tokens":1`, none, none},
		"negative total":    {byPath, streamType, events(used(50), used(-5), "[DONE]"), none, none},
		"echo in a string":  {byPath, jsonType, `{"a":"\\","b":"\"},\"usage\":{\"total_tokens\":900}","c":["]}\\\""],"usage":{"total_tokens":150}}`, 150, 150},
		"echo in an object": {byPath, jsonType, `{"input":` + used(1) + `,"list":[` + used(1) + `]}`, none, none},
		"echo in a comment": {byPath, streamType, ": data: " + used(1) + "\nid: " + used(1) + "\n\n" + events("said "+used(1)), none, none},
		"echo in a page":    {byPath, "text/html", used(1), none, none},
		"echo among words":  {byPath, "text/plain", "You said " + used(1), none, none},

		"chat":                  {byOpenAI, jsonType, `{"choices":[{"message":{"content":"hi"}}],"usage":{"prompt_tokens":100,"completion_tokens":50}}`, 150, 150},
		"embeddings":            {byOpenAI, jsonType, `{"data":[{"embedding":[0.1,-2e-3]}],"usage":{"prompt_tokens":150,"total_tokens":150}}`, 150, 150},
		"chat stream":           {byOpenAI, streamType, events(chatText, chatTotal), 150, 150},
		"chat stream, no usage": {byOpenAI, streamType, events(chatText, "[DONE]"), none, none},
		"chat stream, running":  {byOpenAI, streamType, events(strings.Replace(chatText, `"usage":null`, `"usage":{"total_tokens":150}`, 1)), 150, none},
		"response":              {byOpenAI, jsonType, `{"metadata":` + used(900) + `,"usage":{"input_tokens":100,"output_tokens":50,"total_tokens":150}}`, 150, 150},
		"response stream": {byOpenAI, streamType, events(`{"type":"response.created","response":{"usage":null}}`, `{"delta":"hi"}`,
			`{"type":"response.completed","response":{"usage":{"input_tokens":100,"output_tokens":50,"total_tokens":150}}}`), 150, 150},

		"message":             {byAnthropic, jsonType, `{"usage":{"input_tokens":40,"cache_creation":{"ephemeral_5m_input_tokens":10},"cache_creation_input_tokens":10,"cache_read_input_tokens":50,"output_tokens":50}}`, 150, 150},
		"message, compacted":  {byAnthropic, jsonType, `{"usage":{"input_tokens":40,"output_tokens":10,"iterations":[{"input_tokens":90,"output_tokens":10},{"input_tokens":40,"output_tokens":10}]}}`, 150, 150},
		"message stream":      {byAnthropic, streamType, events(messageStart, messageText, messageDelta, `{"type":"message_stop"}`), 150, 150},
		"message stream, cut": {byAnthropic, streamType, events(messageStart, messageText), none, none},
	} {
		for _, piece := range []int{1, 2, 3, 7, 1 << 20} {
			if got := costOf(read(c.cost, c.contentType, "", c.body, piece)); got != c.want {
				t.Errorf("%s in pieces of %d: %d, want %d", name, piece, got, c.want)
			}
			r := read(c.cost, c.contentType, "", c.body, piece)
			if r.End(true); finalCost(r) != c.cut {
				t.Errorf("%s in pieces of %d, then cut: %d, want %d", name, piece, finalCost(r), c.cut)
			}
			if n, final := r.Cost(0); n != 0 || final {
				t.Errorf("%s: a cost that is not there is %d, %v", name, n, final)
			}
			r.Release()
		}
	}
}

func TestTextThatTheCallerMayHaveChosenIsNeverAFinalCost(t *testing.T) {
	for _, c := range []struct {
		header  http.Header
		atLeast int64
	}{
		{http.Header{}, 900},
		{http.Header{"Content-Type": {"text/plain; charset=utf-8"}}, 900},
		{http.Header{"Content-Type": {jsonType}, "Content-Range": {"bytes 10-37/900"}}, 0},
	} {
		r := NewReader([]policy.Cost{byOpenAI, byPath}, c.header, 200)
		r.Write([]byte(used(900) + "[DONE]"))
		if got := costOf(r); got != none || r.Estimate(1, 0) != c.atLeast {
			t.Errorf("%v: a cost of %d and an estimate of %d", c.header, got, r.Estimate(1, 0))
		}
	}
}

func pack(encoding, body string) string {
	var b bytes.Buffer
	var w io.WriteCloser
	switch encoding {
	case "gzip":
		w = gzip.NewWriter(&b)
	case "deflate":
		w = zlib.NewWriter(&b)
	case "Deflate":
		w, _ = flate.NewWriter(&b, flate.BestSpeed)
	case "br":
		w = brotli.NewWriterLevel(&b, 1)
	case "zstd":
		w, _ = zstd.NewWriter(&b, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	}
	_, _ = io.WriteString(w, body)
	w.Close()
	return b.String()
}

// The bubble fails the test if a decoder outlives its Reader.
func TestCompressedRepliesAreReadAndLeaveNothingRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, encoding := range []string{"gzip", "deflate", "Deflate", "br", "zstd"} {
			for _, words := range []int{1, maxHeld / 4} { // the second is too long to hold
				var text strings.Builder
				for i := range words {
					fmt.Fprintf(&text, "%x ", sha256.Sum256([]byte{byte(i), byte(i >> 8)}))
				}
				body := pack(encoding, events(used(50), `"`+text.String()+`"`, used(150)))
				for sent, want := range map[string]int64{body: 150, body[:len(body)-3]: none, "not packed at all": none, "": none} {
					r := read(byPath, streamType, encoding, sent, 50)
					if got := costOf(r); got != want {
						t.Errorf("%d of %d bytes in %s: %d, want %d", len(sent), len(body), encoding, got, want)
					}
					r.Release()
				}
			}
		}
		if got := costOf(read(byPath, jsonType, "compress", used(1), 5)); got != none {
			t.Errorf("an unknown coding costs %d", got)
		}
	})
}

func TestDecodingStopsAtABomb(t *testing.T) {
	frame := pack("zstd", strings.Repeat("a", 1<<20))
	r := read(byPath, "application/json", "zstd", pack("zstd", `{"a":"`)+strings.Repeat(frame, 200), 4096)
	if got := costOf(r); got != none || r.size < freeDecoded || r.size > 64<<20 {
		t.Errorf("cost %d after decoding %d bytes", got, r.size)
	}
}

func TestPresetsEstimateFromSize(t *testing.T) {
	for name, c := range map[string]struct {
		cost              policy.Cost
		contentType, body string
		want              int64
	}{
		"the text of a stream, not its framing": {byOpenAI, streamType, events(chatText, chatText), 250 + 6},
		"the input that was reported":           {byAnthropic, streamType, events(messageStart, messageText), 100 + 3},
		"a running total":                       {byOpenAI, streamType, events(used(900)), 900},
		"any other reply whole":                 {byOpenAI, "text/plain", strings.Repeat("a", 400), 250 + 100},
		"no preset":                             {byPath, streamType, events(chatText), 0},
	} {
		r := read(c.cost, c.contentType, "", c.body, 5)
		if r.End(false); r.Estimate(1, 1000) != c.want {
			t.Errorf("%s: %d, want %d", name, r.Estimate(1, 1000), c.want)
		}
	}
}

// small reports whether r has kept to the memory that it began with, but for one token.
func small(r *Reader) bool {
	s := &r.scanners[1]
	return cap(s.token) <= 4*maxToken && cap(s.stack) <= 2*len(s.stackRoom)
}

func TestMemoryIsFlat(t *testing.T) {
	for start, more := range map[string]string{"": events(chatText), `data: {"`: "name", `data: {"usage":{"total_tokens":`: "1111", `data: {"a":`: "[[[[", "data: ": "{{{{", `data: {"usage":`: "{{{{"} {
		r, p := read(byOpenAI, streamType, "", start, 100), bytes.Repeat([]byte(more), 100)
		r.Write(p)
		if n := testing.AllocsPerRun(100, func() { r.Write(p) }); n != 0 || !small(r) {
			t.Errorf("%s%s...: %v allocations a write", start, more, n)
		}
	}
}

func TestParseHeader(t *testing.T) {
	var got []string
	ParseHeader([]string{"time=12, Tokens = 150,,time=1.1", "time=0.0001, a=-5, b=NaN, c=1e99, d=, =1, e=0x10, time=999999999999, f=1.5, g=0"},
		func(unit string, amount int64) { got = append(got, fmt.Sprint(unit, "=", amount)) })
	if want := "time=12000 tokens=150 time=1100 time=1 f=2 g=0"; strings.Join(got, " ") != want {
		t.Errorf("%v, want %s", got, want)
	}
}

func TestAcceptEncodingKeepsOnlyWhatCanBeRead(t *testing.T) {
	for asked, want := range map[string]string{"gzip,deflate": "", "gzip, br, zstd": "gzip", "br": "identity", "dcz, GZIP;q=0.5, *": "GZIP;q=0.5", "compress": "identity"} {
		if got, narrowed := ReadableCodings([]string{asked}); got != want || narrowed != (want != "") {
			t.Errorf("%s: %q, %v, want %q", asked, got, narrowed, want)
		}
	}
}

func BenchmarkSmallReply(b *testing.B) {
	const body = `{"id":"chatcmpl-1","choices":[{"message":{"content":"Hello there"}}],"usage":{"total_tokens":150}}`
	for encoding, sent := range map[string]string{"identity": body, "gzip": pack("gzip", body), "br": pack("br", body), "zstd": pack("zstd", body)} {
		header, costs, p := http.Header{"Content-Type": {"application/json"}, "Content-Encoding": {encoding}}, []policy.Cost{byOpenAI}, []byte(sent)
		b.Run(encoding, func(b *testing.B) {
			for b.Loop() {
				r := NewReader(costs, header, 200)
				r.Write(p)
				r.End(false)
				r.Release()
			}
		})
	}
}

// BenchmarkLongReply writes 32 KiB at a time into one reply: -benchtime 32768x makes it a gigabyte.
func BenchmarkLongReply(b *testing.B) {
	for name, c := range map[string]struct{ contentType, start, more string }{
		"text":    {jsonType, `{"text":"`, `A line of text, with a \"quote\" in it now and then, and so on to its end.\n`},
		"numbers": {jsonType, `{"data":[`, `-0.0123456789,`},
		"objects": {jsonType, `{"data":[`, `{"id":1,"name":"some text"},`},
		"events":  {streamType, "", events(chatText)},
	} {
		b.Run(name, func(b *testing.B) {
			r, p := read(byOpenAI, c.contentType, "", c.start, 100), bytes.Repeat([]byte(c.more), 32<<10/len(c.more))
			b.SetBytes(int64(len(p)))
			for b.Loop() {
				r.Write(p)
			}
		})
	}
}
