package e2e

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

// tokenPolicy gives each tenant 1,000 tokens, of which a call holds 400.
const tokenPolicy = `
decide: {listen: 127.0.0.1:0}
limits:
  tokens: {per: [tenant], unit: tokens, hold: 400, window: {limit: 1000, period: 1h}, on_failure: closed}
  slots:  {per: [tenant], concurrency: {limit: 1}, on_failure: closed}
  calls:  {per: [tenant], window: {limit: 5, period: 1h}, max_keys: 100, on_failure: closed}
routes:
  - {match: /calls, limits: [calls], final: true}
  - {match: /slot, limits: [slots], final: true}
  - {match: /stream, limits: [tokens, slots]}
  - {match: /, limits: [tokens], cost: {tokens: {json: usage.total_tokens}}, idempotency: {per: [tenant]}}
`

func tokenUsage(n int) string { return fmt.Sprintf(`{"usage":{"total_tokens":%d}}`, n) }

// tokenReply flushes each of its parts.
func tokenReply(w http.ResponseWriter, contentType string, parts ...string) {
	w.Header().Set("Content-Type", contentType)
	for _, part := range parts {
		_, _ = io.WriteString(w, part)
		w.(http.Flusher).Flush()
	}
}

// send makes "METHOD TARGET", which is a path on the gateway or a URL, with headers given as "Name: value".
func (g *gateway) send(request, body string, headers ...string) (*http.Response, string) {
	g.t.Helper()
	resp := g.open(request, strings.NewReader(body), headers...)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		g.t.Fatal(err)
	}
	return resp, string(text)
}

func (g *gateway) open(request string, body io.Reader, headers ...string) *http.Response {
	g.t.Helper()
	method, target, _ := strings.Cut(request, " ")
	if strings.HasPrefix(target, "/") {
		target = g.URL + target
	}
	req, _ := http.NewRequestWithContext(g.t.Context(), method, target, body)
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ": ")
		req.Header.Add(name, value)
	}
	resp, err := g.client.Do(req)
	if err != nil {
		g.t.Fatal(err)
	}
	return resp
}

// spendRest checks that a tenant has exactly so many tokens left, by spending them.
func (g *gateway) spendRest(tenant string, left int) {
	g.t.Helper()
	for _, hold := range []int{left + 1, left} {
		_, got := g.send("POST "+g.Listener("decide")+"/v1/admit", fmt.Sprintf(`{"limits":["tokens"],"attributes":{"tenant":%q},"estimates":{"tokens":%d}}`, tenant, hold))
		if !strings.Contains(got, fmt.Sprint(`"admitted":`, hold == left)) {
			g.t.Errorf("%s should have %d tokens left, and a hold of %d got %s", tenant, left, hold, got)
		}
	}
}

func storeParallelTokens(t *testing.T, store string) {
	var reached atomic.Int32
	finish, statuses := make(chan struct{}), make(chan int, 20)
	g := startGateway(t, store+tokenPolicy, func(w http.ResponseWriter, _ *http.Request) {
		reached.Add(1)
		<-finish
		tokenReply(w, "application/json", tokenUsage(100))
	})
	for range cap(statuses) {
		go func() {
			resp, _ := keysCall(g, "/", "X-Tenant: a")
			statuses <- resp.StatusCode
		}()
	}
	testbed.Eventually(t, "every call to be decided", func() bool { return int(reached.Load())+len(statuses) == cap(statuses) })
	close(finish)
	got := map[int]int{}
	for range cap(statuses) {
		got[<-statuses]++
	}
	if fmt.Sprint(got) != "map[200:2 429:18]" {
		t.Errorf("got %v", got)
	}
	g.spendRest("a", 800)
}

func storeUsage(t *testing.T, store string) {
	usage := tokenUsage(150)
	g := startGateway(t, store+tokenPolicy, func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("X-Tenant") {
		case "json":
			tokenReply(w, "application/json", usage)
		case "gzip":
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Content-Encoding", "gzip")
			z := gzip.NewWriter(w)
			_, _ = io.WriteString(z, usage)
			_ = z.Close()
		case "split":
			tokenReply(w, "text/event-stream", "data: "+usage[:len(usage)-3], usage[len(usage)-3:]+"\n", "\n")
		case "totals":
			tokenReply(w, "text/event-stream", "data: "+tokenUsage(50)+"\n\n", "data: "+tokenUsage(100)+"\n\n", "data: "+usage+"\n\n")
		case "none":
			tokenReply(w, "application/json", "{}")
		case "negative":
			tokenReply(w, "application/json", tokenUsage(-5))
		}
	})
	for reply, spent := range map[string]int{"json": 150, "gzip": 150, "split": 150, "totals": 150, "none": 400, "negative": 400} {
		keysWant(g, 200, "/", "X-Tenant: "+reply)
		g.spendRest(reply, 1000-spent)
	}
	if _, metrics := g.get(g.AdminURL + "/metrics"); !strings.Contains(metrics, "\n"+`weir_cost_unread_total{limit="tokens"} 2`+"\n") {
		t.Errorf("two unread costs are not in\n%s", metrics)
	}
}

func storeHangUp(t *testing.T, store string) {
	g := startGateway(t, store+tokenPolicy, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			tokenReply(w, "text/event-stream", "data: "+r.URL.Query().Get("first")+"\n\n")
			<-r.Context().Done()
		}
	})
	// A running total above the hold can reach the store only after its request was cancelled.
	for tenant, c := range map[string]struct {
		first string
		spent int
	}{"silent": {`{"text":"hello"}`, 400}, "costly": {tokenUsage(700), 700}} {
		resp := g.open("GET /stream?first="+c.first, nil, "X-Tenant: "+tenant)
		_, _ = bufio.NewReader(resp.Body).ReadString('\n')
		keysWant(g, 429, "/slot", "X-Tenant: "+tenant)
		resp.Body.Close()
		testbed.Eventually(t, "the slot to be freed", func() bool {
			resp, _ := keysCall(g, "/slot", "X-Tenant: "+tenant)
			return resp.StatusCode == http.StatusOK
		})
		g.spendRest(tenant, 1000-c.spent)
	}
}

func storeReplies(t *testing.T, store string) {
	g := startGateway(t, store+"sizes: {stored_reply: 64KiB, stored_per_tenant: 64KiB}"+tokenPolicy, func(w http.ResponseWriter, _ *http.Request) {
		tokenReply(w, "application/json", tokenUsage(10)+strings.Repeat(" ", 20<<10))
	})
	for _, status := range []int{200, 200, 200, 200, 200, 429} {
		keysWant(g, status, "/calls", "X-Tenant: a")
	}
	var got []string
	for _, key := range []string{"1", "1", "2", "3", "4", "5", "1"} {
		resp, _ := g.send("POST /", "", "X-Tenant: a", "Idempotency-Key: "+key)
		got = append(got, fmt.Sprint(resp.StatusCode, resp.Header.Get("Idempotent-Replayed")))
	}
	if got, want := strings.Join(got, " "), "200 200true 200 200 200 429 200true"; got != want {
		t.Errorf("filling the store gave %s, want %s", got, want)
	}
	for i := range 150 {
		keysWant(g, 200, "/calls", fmt.Sprint("X-Tenant: ", i))
	}
	keysWant(g, 429, "/calls", "X-Tenant: a")
	g.spendRest("a", 960)
}
