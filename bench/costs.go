package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/testbed"
)

// One route reads each reply's cost, and the other has it fixed.
const costsPolicy = `
upstream: %s
admin: {listen: 127.0.0.1:0}
limits:
  read:   {per: [ip], unit: tokens, hold: 1, bucket: {rate: 100000000/s, burst: 100000000}, on_failure: closed}
  unread: {per: [ip], unit: tokens, hold: 1, bucket: {rate: 100000000/s, burst: 100000000}, on_failure: closed}
routes:
  - {match: /read/, limits: [read], cost: {tokens: openai}}
  - {match: /unread/, limits: [unread], cost: {tokens: 150}}
`

const (
	usage150   = `"usage":{"total_tokens":150}`
	largeReply = 250_000_000
)

// A costly reply is a head, a piece many times over, and a tail that says what it cost.
type costly struct {
	name, contentType string
	head, piece, tail string
	pieces            int
	gzipped           bool
}

// packed gives each part a gzip member of its own, so that the upstream compresses nothing as it sends.
func (c costly) packed() costly {
	for _, part := range []*string{&c.head, &c.piece, &c.tail} {
		if *part != "" {
			var b bytes.Buffer
			z := gzip.NewWriter(&b)
			_, _ = io.WriteString(z, *part)
			z.Close()
			*part = b.String()
		}
	}
	c.name, c.gzipped = c.name+" in gzip", true
	return c
}

func (c costly) size() int { return len(c.head) + c.pieces*len(c.piece) + len(c.tail) }

func costlyReplies() (small, large []costly) {
	const json, stream = "application/json", "text/event-stream"
	rng := rand.New(rand.NewPCG(1, 2))
	repeated := func(name, contentType, head, tail string, item func() string) costly {
		var piece strings.Builder
		for piece.Len() < 1<<20 {
			piece.WriteString(item())
		}
		return costly{name, contentType, head, piece.String(), tail, largeReply / piece.Len(), false}
	}
	reply := costly{name: "JSON", contentType: json, tail: `{"id":"chatcmpl-123","choices":[{"message":{"content":"Hello there"}}],` + usage150 + `}`}
	const lastEvents = `data: {"choices":[],` + usage150 + "}\n\ndata: [DONE]\n\n"
	small = []costly{reply, reply.packed(), {name: "events", contentType: stream, tail: `data: {"delta":"Hello there"}` + "\n\n" + lastEvents}}

	objects := repeated("JSON objects", json, `{"data":[`, `0],`+usage150+`}`, func() string {
		return fmt.Sprintf(`{"id":%d,"name":"item %x","tags":["new","\"sale\""]},`, rng.IntN(1e6), rng.Uint32())
	})
	letter := func() string { return "a" }
	bomb := repeated("one letter", json, `{"text":"`, `",`+usage150+`}`, letter).packed()
	bomb.name, bomb.pieces = "a gzip bomb that unpacks to 1 GB", 4*bomb.pieces
	return small, []costly{
		objects, objects.packed(),
		repeated("JSON numbers", json, `{"data":[{"embedding":[`, `0]}],`+usage150+`}`, func() string { return fmt.Sprintf("%.9f,", rng.NormFloat64()) }),
		repeated("events", stream, "", lastEvents, func() string {
			return fmt.Sprintf(`data: {"id":"chatcmpl-123","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":" %x"},"finish_reason":null}],"usage":null}`+"\n\n", rng.IntN(1e6))
		}),
		repeated("one endless line of an event", stream, `data: {"id":"`, "\"}\n\n"+lastEvents, letter),
		repeated("one endless line of braces", stream, "data: ", "\n\n"+lastEvents, func() string { return "{" }),
		bomb,
	}
}

// costlyAPI answers /ROUTE/N/… with the Nth reply.
func costlyAPI(r *run, replies []costly) string {
	mux := http.NewServeMux()
	for i, c := range replies {
		mux.HandleFunc(fmt.Sprintf("/{route}/%d/", i), func(w http.ResponseWriter, _ *http.Request) {
			if w.Header().Set("Content-Type", c.contentType); c.gzipped {
				w.Header().Set("Content-Encoding", "gzip")
			}
			_, _ = io.WriteString(w, c.head) // the caller checks the length
			for range c.pieces {
				_, _ = io.WriteString(w, c.piece)
			}
			_, _ = io.WriteString(w, c.tail)
		})
	}
	api := httptest.NewServer(mux)
	r.Cleanup(api.Close)
	return api.URL
}

func init() {
	rows["costs"] = func(r *run) {
		small, large := costlyReplies()
		weir := testbed.Serve(r, fmt.Sprintf(costsPolicy, costlyAPI(r, append(small, large...))))
		url := func(route string, i int) string { return fmt.Sprintf("%s/%s/%d/", weir.URL, route, i) }
		// priced fetches a reply whose cost is read, and checks what was charged for it.
		priced := func(i int, c costly) float64 {
			before := r.tokensCharged(weir.AdminURL)
			rate := r.fetchCostly(url("read", i), c)
			if got := r.tokensCharged(weir.AdminURL) - before; got != 150 {
				r.Fatalf("%s cost %g tokens, not 150", c.name, got)
			}
			return rate
		}
		for i, c := range small {
			priced(i, c)
		}
		for i, c := range large {
			i += len(small)
			r.compare(fmt.Sprintf("%s, %d MB as sent", c.name, c.size()/1e6), unit{"MB/s", false},
				contender{name: "cost read", measure: func() float64 { return priced(i, c) }},
				contender{name: "passed unread", measure: func() float64 { return r.fetchCostly(url("unread", i), c) }})
		}
		r.atMost("Weir's peak memory", r.memory(weir.Pid(), "VmHWM"), 128, "MiB")
		for i, c := range small {
			r.compare(fmt.Sprintf("%s, %d B, wrk -t1 -c64", c.name, c.size()), perSecond,
				r.wrk("cost read", url("read", i)+"x", false, 0), r.wrk("passed unread", url("unread", i)+"x", false, 0))
		}
	}
}

// fetchCostly returns the megabytes a second of one download, which it does not unpack.
func (r *run) fetchCostly(url string, c costly) float64 {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	r.check(err)
	request.Header.Set("Accept-Encoding", "gzip")
	start := time.Now()
	response, err := http.DefaultClient.Do(request)
	r.check(err)
	defer response.Body.Close()
	if n := pour(io.Discard, response.Body); n != int64(c.size()) {
		r.Fatalf("%s: %d bytes of %d, with status %s", c.name, n, c.size(), response.Status)
	}
	return float64(c.size()) / 1e6 / time.Since(start).Seconds()
}

func (r *run) tokensCharged(admin string) float64 {
	response, err := http.Get(admin + "/metrics")
	r.check(err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	found := regexp.MustCompile(`weir_charged_total\{limit="read".*\} (\S+)`).FindSubmatch(text)
	if found == nil {
		r.Fatalf("no charge in the metrics: %s", text)
	}
	n, err := strconv.ParseFloat(string(found[1]), 64)
	r.check(err)
	return n
}
