package decide

import (
	"encoding/json/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// fromLoopback serves a request that is not held against openapi.yaml, which is slow.
func fromLoopback(s *Service, target, body string, header http.Header) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	r.Host, r.RemoteAddr, r.Header = "localhost", "127.0.0.1:1", header
	s.ServeHTTP(w, r)
	return w
}

// A question is decided or called wrong. Its ticket settles once, and nothing else settles at all.
func FuzzQuestion(f *testing.F) {
	s := newService(f, "decide: {}\nattributes: {tenant: {query: tenant}}\nroutes: [{match: /v1/, limits: [calls, words, slot]}]"+budgets, "")
	f.Add(work(5, "words", "time", "slot"))
	f.Add(`{"method": "GET", "url": "http://a.test/v1/x?tenant=a", "headers": {"Cookie": "a=b"}, "attributes": {"ip": "::1"}}`)
	f.Add(`{"ticket": "wc1_eyJjIjpbe31dfQ", "costs": {"tokens": 1}, "failed": true}`)
	f.Fuzz(func(t *testing.T, body string) {
		if w := fromLoopback(s, "/v1/settle", body, nil); w.Code/100 != 4 {
			t.Fatalf("as a settlement: %d %s", w.Code, w.Body)
		}
		w := fromLoopback(s, "/v1/admit", body, nil)
		if w.Code/100 == 4 {
			return
		}
		var d decision
		if err := json.Unmarshal(w.Body.Bytes(), &d); err != nil || w.Code != http.StatusOK || d.Admitted != (d.Code == "") {
			t.Fatalf("got %d %s: %v", w.Code, w.Body, err)
		}
		for _, want := range []int{http.StatusOK, http.StatusConflict} {
			if w := fromLoopback(s, "/v1/settle", `{"refund": true, "ticket": "`+d.Ticket+`"}`, nil); d.Ticket != "" && w.Code != want {
				t.Fatalf("settling got %d %s, want %d", w.Code, w.Body, want)
			}
		}
	})
}

// Every route needs a key, so however a request is described, it is not admitted.
func FuzzForwardAuth(f *testing.F) {
	s := newService(f, "decide: {forward_auth: true}\nrecords: sqlite\nroutes: [{match: /, auth: key, limits: []}]", "")
	f.Add("GET", "/v1/x?q=1", "a.test", "192.0.2.1, 192.0.2.2", "Weir-Proxy", "nginx")
	f.Add("POST", "//a/%2e%2e/;b", "[::1]:80", "", "X-Original-Uri", "/")
	f.Add("OPTIONS", "*", "", "x", "Authorization", "Bearer x")
	f.Fuzz(func(t *testing.T, method, uri, host, from, name, value string) {
		h := http.Header{"X-Forwarded-Method": {method}, "X-Forwarded-Uri": {uri}, "X-Forwarded-Host": {host}, "X-Forwarded-For": {from}}
		h.Add(name, value) // one more header is too few for a preflight
		if w := fromLoopback(s, "/auth", "", h); w.Code/100 != 4 {
			t.Errorf("got %d %s", w.Code, w.Body)
		}
	})
}

// An answer can be sent, has a status for each descriptor, and refuses only if one of them does.
func FuzzDescriptors(f *testing.F) {
	s := newService(f, withRules("closed")+budgets, rules)
	for _, text := range []string{
		request("*2", "user=a", "org=o:3", "user=a:-1"), request("path=/a/x/bb", "model=m:0", "model=n:9"), request("weir_limit=words,tenant=a,remote_address=192.0.2.1:7", "weir_limit=calls,tenant=a"),
		`{"domain": "d", "descriptors": [{"entries": [{"key": "user"}], "limit": {"requestsPerUnit": 2, "unit": "YEAR", "unitMultiplier": 3}}, {"entries": [{"key": "user"}]}]}`,
	} {
		seed := new(rls.RateLimitRequest)
		if err := protojson.Unmarshal([]byte(text), seed); err != nil {
			f.Fatal(err)
		}
		message, _ := proto.Marshal(seed)
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		question := new(rls.RateLimitRequest)
		if proto.Unmarshal(message, question) != nil {
			return
		}
		answer, _, err := s.rateLimit(t.Context(), s.gate.Policy(), question)
		if err != nil {
			return
		}
		over := false
		for _, status := range answer.GetStatuses() {
			over = over || status.GetCode() == rls.RateLimitResponse_OVER_LIMIT
		}
		if _, err := proto.Marshal(answer); err != nil || len(answer.GetStatuses()) != len(question.GetDescriptors()) || !over && answer.GetOverallCode() != rls.RateLimitResponse_OK {
			t.Errorf("%v got %v: %v", question, answer, err)
		}
	})
}
