package decide

import (
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
)

func TestOpenAPIFileDescribesEveryEndpointAndField(t *testing.T) {
	api, err := spec()
	if err != nil {
		t.Fatal(err)
	}
	if err := api.Validate(t.Context()); err != nil || api.Paths.Len() != len(endpoints) {
		t.Errorf("%d paths for %d endpoints: %v", api.Paths.Len(), len(endpoints), err)
	}
	for path, e := range endpoints {
		if item := api.Paths.Value(path); item == nil || item.GetOperation(e.method) == nil || (item.GetOperation(e.method).Security != nil) != e.public {
			t.Errorf("%s %s is not described as it is", e.method, path)
		}
	}
	for name, v := range map[string]any{"Admission": admission{}, "Decision": decision{}, "Settlement": settlement{}} {
		properties, fields := api.Components.Schemas[name].Value.Properties, reflect.VisibleFields(reflect.TypeOf(v))
		for _, f := range fields {
			if key, _, _ := strings.Cut(f.Tag.Get("json"), ","); properties[key] == nil || len(properties) != len(fields) {
				t.Errorf("%s: the schema and the type differ, at %s", name, key)
			}
		}
	}
	r := newRig(t, "decide: {}", "")
	r.expect(200, "operationId: admit", "GET /v1/openapi.yaml", "")
	r.expect(405, "Use POST", "GET /v1/admit", "")
	r.expect(404, "no such path", "GET /", "")
	r.expect(404, "forward_auth", "GET /auth", "")
	r.expect(413, "1 MiB", "POST /v1/admit", strings.Repeat(" ", largestBody+1))
}

const (
	oneCall = `
limits: {calls: {per: [], window: {limit: 1, period: 1h}, on_failure: closed}}
routes: [{match: /, limits: [calls]}]`
	payCalls = `{"limits": ["calls"]}`
)

// askings are the ways to spend from oneCall.
var askings = [][]string{
	{"POST /v1/admit", payCalls},
	{"POST /json", `{"domain": "d", "descriptors": [{"entries": [{"key": "weir_limit", "value": "calls"}]}]}`},
	{"GET /auth/x", ""},
	{"POST /v1/settle", `{"ticket": "wk1_x"}`},
}

func TestNoWebPageAndNoOtherMachineCanDriveTheListener(t *testing.T) {
	r := newRig(t, "decide: {forward_auth: true}"+oneCall, "")
	described := []string{"X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/"}
	for _, a := range askings {
		r.expect(403, "web pages", a[0], a[1], "Origin", "http://127.0.0.1:3000")
		r.expect(403, "web pages", a[0], a[1], "Sec-Fetch-Site", "cross-site")
		r.expect(403, "localhost", a[0], a[1], "Host", "rebound.example.com:8081")
		r.expect(403, "this machine", a[0], a[1], "Peer", "192.0.2.1:1")
	}
	r.expect(403, "localhost", "GET /auth", "", append(described, "Host", "rebound.example.com:8081")...)
	// To describe a request, a page needs its browser to be told yes.
	if h := r.expect(400, "X-Forwarded-Uri", "OPTIONS /auth", "", "Origin", "https://example.com", "Access-Control-Request-Method", "GET"); h["Access-Control-Allow-Origin"] != nil {
		t.Error("a preflight was granted")
	}
	r.ask("", payCalls)
}

func TestATokenIsNeededForAllButTheProbe(t *testing.T) {
	r := newRig(t, "decide: {forward_auth: true, token: sesame}"+oneCall, "")
	for _, a := range askings {
		r.expect(401, "token", a[0], a[1])
		r.expect(401, "token", a[0], a[1], "Weir-Token", "sesam")
	}
	r.expect(401, "token", "GET /auth/x", "", "Authorization", "Bearer sesame") // that header is the caller's
	r.expect(200, "OK", "GET /healthcheck", "", "Peer", "192.0.2.1:1")
	r.expect(200, `"admitted":true`, "POST /v1/admit", payCalls, "Authorization", "Bearer sesame")
	r.expect(200, `"admitted":false`, "POST /v1/admit", payCalls, "Weir-Token", "sesame")
}

func TestOtherMachinesAreNotServedInClearUnlessThePolicySaysSo(t *testing.T) {
	for setting, want := range map[string]int{"": 403, ", plaintext: true": 200} {
		r := newRig(t, "decide: {token: sesame"+setting+"}"+oneCall, "")
		r.expect(want, "", "POST /v1/admit", payCalls, "Weir-Token", "sesame", "Peer", "192.0.2.1:1")
	}
}

func TestGuessesAtTheTokenAreThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "decide: {token: sesame}"+oneCall, "")
		for range 20 {
			r.expect(401, "needs decide.token", "POST /v1/admit", payCalls, "Weir-Token", "barley")
		}
		r.expect(401, "Too many", "POST /v1/admit", payCalls, "Weir-Token", "sesame")
	})
}
