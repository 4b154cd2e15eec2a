package decide

import (
	"bytes"
	"encoding/json/v2"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/redisstore"
	"github.com/weir/weir/sqlstore"
)

var spec = sync.OnceValues(func() (*openapi3.T, error) { return openapi3.NewLoader().LoadFromData([]byte(openAPI)) })

// A rig is one node. Every exchange with it is held against openapi.yaml.
type rig struct {
	*testing.T
	*Service
}

func newRig(t *testing.T, text, rules string) rig {
	t.Helper()
	return rig{t, newService(t, text, rules)}
}

// newService puts rules in a file rules.yaml beside the policy.
func newService(t testing.TB, text, rules string) *Service {
	t.Helper()
	dir := t.TempDir()
	testbed.WriteFile(t, dir, "rules.yaml", rules)
	p, err := policy.Parse([]byte(text), filepath.Join(dir, "weir.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	log := slog.New(slog.DiscardHandler)
	options := gate.Options{Logger: log, Counters: redisstore.Open}
	if p.Records != "" {
		options.Records = sqlstore.Open
	}
	g, err := gate.New(p, options)
	if err != nil {
		t.Fatal(err)
	}
	s := New(g, log)
	t.Cleanup(func() {
		s.Close()
		g.Close()
	})
	return s
}

// shared is the lines of a policy that put its counters on a server.
func shared(url string) string {
	return "\ncounters: " + url + "\nstore: {timeout: 10s, remember_refusals: false}\n"
}

// onEachStore gives a test the lines that choose the store.
func onEachStore(t *testing.T, test func(t *testing.T, store string)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) { test(t, "") })
	t.Run("Redis", func(t *testing.T) { test(t, shared(testbed.StartRedis(t).URL)) })
}

// send takes "METHOD /path", and pairs of header names and values, among which Host and Peer are the connection's.
func (r rig) send(request, body string, header ...string) *httptest.ResponseRecorder {
	r.Helper()
	method, target, _ := strings.Cut(request, " ")
	build := func() *http.Request {
		req := httptest.NewRequest(method, target, strings.NewReader(body))
		req.Host, req.RemoteAddr = "127.0.0.1:8081", "127.0.0.1:40000"
		req.Header.Set("Content-Type", "application/json")
		for i := 0; i < len(header); i += 2 {
			switch header[i] {
			case "Host":
				req.Host = header[i+1]
			case "Peer":
				req.RemoteAddr = header[i+1]
			default:
				req.Header.Add(header[i], header[i+1])
			}
		}
		return req
	}
	w := httptest.NewRecorder()
	r.ServeHTTP(w, build())

	api, err := spec()
	if err != nil {
		r.Fatal(err)
	}
	if item := api.Paths.Value(target); item != nil && item.GetOperation(method) != nil {
		exchange := &openapi3filter.RequestValidationInput{
			Request: build(), Route: &routers.Route{Spec: api, Path: target, PathItem: item, Method: method, Operation: item.GetOperation(method)},
			Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true},
		}
		if err := openapi3filter.ValidateRequest(r.Context(), exchange); err != nil && w.Code == http.StatusOK {
			r.Errorf("openapi.yaml forbids a request that was heard: %v", err)
		}
		if err := openapi3filter.ValidateResponse(r.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: exchange, Status: w.Code, Header: w.Header(), Body: io.NopCloser(bytes.NewReader(w.Body.Bytes())), Options: exchange.Options,
		}); err != nil {
			r.Errorf("openapi.yaml forbids the answer: %v", err)
		}
	}
	return w
}

// expect is send, with the status and a part of the body that must come back.
func (r rig) expect(status int, part, request, body string, header ...string) http.Header {
	r.Helper()
	w := r.send(request, body, header...)
	if w.Code != status || !strings.Contains(w.Body.String(), part) {
		r.Errorf("%s %.200s %q: got %d %s, want %d with %q", request, body, header, w.Code, w.Body, status, part)
	}
	return w.Header()
}

// ask admits, and checks the refusal's code, which is empty for none.
func (r rig) ask(code, body string) (d decision) {
	r.Helper()
	w := r.send("POST /v1/admit", body)
	if err := json.Unmarshal(w.Body.Bytes(), &d); err != nil || w.Code != http.StatusOK || string(d.Code) != code || d.Admitted != (code == "") {
		r.Fatalf("%s: got %d %s, want the code %q", body, w.Code, w.Body, code)
	}
	return d
}

// end settles a ticket, with more members in the body.
func (r rig) end(status int, ticket, more string) {
	r.Helper()
	r.expect(status, "", "POST /v1/settle", `{"ticket": "`+ticket+`"`+more+`}`)
}
