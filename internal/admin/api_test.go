package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/sqlstore"
)

// A rig is an API on SQLite. Each exchange is held against openapi.yaml.
type rig struct {
	*testing.T
	api      *API
	operator *Operator
	store    records.Store
	spec     *openapi3.T
}

func newRig(t *testing.T, settings string) *rig {
	t.Helper()
	p, err := policy.Parse([]byte(`
admin: {`+settings+`}
data_dir: `+t.TempDir()+`
attributes: {session: {cookie: sid}}
limits:
  calls:    {per: [key], bucket: {rate: 1/s}, tiers: {pro: {rate: 9/s}}, on_failure: open}
  sessions: {per: [session], window: {limit: 5, period: 1h}, on_failure: open}
  tokens:   {per: [tenant], unit: tokens, hold: 100, window: {limit: 500, period: 1h}, on_failure: open, shadow: true}
routes: [{match: /, auth: key, limits: [calls, sessions, tokens]}]`), "")
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{T: t}
	if r.store, err = sqlstore.Open(p, nil); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.store.Close() })
	r.operator = &Operator{Policy: p, Records: func(bool) (records.Store, error) { return r.store, nil }}
	r.api = New(Node{
		Policy: func() *policy.Policy { return p }, Records: r.operator.Records,
		Sync: func(context.Context) error { return nil }, Logger: slog.New(slog.DiscardHandler),
	})
	if r.spec, err = openapi3.NewLoader().LoadFromData(openAPI); err != nil {
		t.Fatal(err)
	}
	return r
}

// request makes "METHOD TARGET" from loopback, with headers given as "Name: value".
func request(line, body string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	req := httptest.NewRequest(method, target, strings.NewReader(body))
	req.Host, req.RemoteAddr = "127.0.0.1:9090", "127.0.0.1:40000"
	req.Header.Set("Content-Type", "application/json")
	for _, h := range headers {
		switch name, value, _ := strings.Cut(h, ": "); name {
		case "Host":
			req.Host = value
		case "Peer":
			req.RemoteAddr = value
		default:
			req.Header.Set(name, value)
		}
	}
	return req
}

type object = map[string]any

func (r *rig) want(status int, line, body string, headers ...string) (answer object) {
	r.Helper()
	req, w := request(line, body, headers...), httptest.NewRecorder()
	r.api.ServeHTTP(w, req)
	if w.Code != status || w.Header().Get("Cache-Control") != "no-store" {
		r.Fatalf("%s %.200s: got %d %s %v, want %d", line, body, w.Code, w.Body, w.Header(), status)
	}
	_ = json.Unmarshal(w.Body.Bytes(), &answer)

	_, pattern := r.api.mux.Handler(req)
	method, path, _ := strings.Cut(pattern, " ")
	item := r.spec.Paths.Value(path)
	exchange := &openapi3filter.RequestValidationInput{
		Request: request(line, body), PathParams: map[string]string{"id": req.PathValue("id")},
		Route:   &routers.Route{Spec: r.spec, Path: path, PathItem: item, Method: method, Operation: item.GetOperation(method)},
		Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc},
	}
	if body == "" { // OpenAPI cannot say that no body may have a type
		exchange.Request.Header.Del("Content-Type")
	}
	if err := openapi3filter.ValidateRequest(r.Context(), exchange); err != nil && status < 300 {
		r.Errorf("%s: the request is not as described: %v", line, err)
	}
	if err := openapi3filter.ValidateResponse(r.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: exchange, Status: w.Code, Header: w.Header(), Body: io.NopCloser(w.Body),
	}); err != nil {
		r.Errorf("%s: the answer is not as described: %v", line, err)
	}
	return answer
}

func (r *rig) has(answer object, name string, want any) {
	r.Helper()
	if got := fmt.Sprint(answer[name]); got != fmt.Sprint(want) {
		r.Errorf("%s is %s, want %v", name, got, want)
	}
}

// all follows a list to its end, two rows at a time.
func (r *rig) all(target, field string) (values []string) {
	r.Helper()
	for after := ""; ; {
		page := r.want(200, "GET "+target+"&size=2"+after, "")
		for _, item := range page["items"].([]any) {
			values = append(values, fmt.Sprint(item.(object)[field]))
		}
		if page["next"] == nil {
			return values
		}
		after = "&after=" + page["next"].(string)
	}
}

func TestOpenAPIDescribesExactlyTheHandlers(t *testing.T) {
	r := newRig(t, "")
	if err := r.spec.Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	var described []string
	for path, item := range r.spec.Paths.Map() {
		for method := range item.Operations() {
			described = append(described, method+" "+path)
		}
	}
	if slices.Sort(described); !slices.Equal(described, slices.Sorted(slices.Values(r.api.patterns))) {
		t.Errorf("described %v\nhandled %v", described, r.api.patterns)
	}
}

func TestAKeysLifeIsAuditedAndItsSecretShownOnce(t *testing.T) {
	r := newRig(t, "")
	made := r.want(201, "POST /api/keys", `{"tenant":"acme","user":"ann","name":"ci","tier":"PRO","scopes":["b","a","b"],"expires":"90d"}`, "Weir-Actor: portal")
	id, secret := made["id"].(string), made["key"].(string)
	r.has(made, "last4", secret[len(secret)-4:])
	shown := r.want(200, "GET /api/keys/"+id, "")
	delete(made, "key")
	r.has(object{"key": shown}, "key", made)
	r.has(shown, "scopes", "[a b]")

	changed := r.want(200, "PATCH /api/keys/"+id, `{"tier":"","expires":"never"}`)
	r.has(changed, "tier", "")
	r.has(changed, "expires", nil)
	r.has(changed, "name", "ci")
	rotated := r.want(200, "POST /api/keys/"+id+"/rotate", "")
	if r.has(rotated, "id", id); rotated["key"] == secret || rotated["overlapEnds"] == nil {
		t.Errorf("got %v", rotated)
	}
	r.has(r.want(200, "POST /api/keys/"+id+"/revoke", `{"oldSecrets":true}`), "status", "active")
	r.has(r.want(200, "POST /api/keys/"+id+"/revoke", `{"reason":"left"}`), "status", "revoked")
	r.want(409, "POST /api/keys/"+id+"/rotate", "")

	r.has(object{"trail": r.all("/api/audit?subject="+id, "action")}, "trail", "[key.revoke key.revoke key.rotate key.update key.create]")
	if actors := r.all("/api/audit?", "actor"); actors[4] != "api 127.0.0.1 portal" {
		t.Errorf("got %q", actors)
	}
}

func TestImportIsAllOrNothingAndListsArePaged(t *testing.T) {
	r := newRig(t, "")
	var rows []string
	for _, tenant := range []string{"a", "b", "a", "a", "a"} {
		rows = append(rows, fmt.Sprintf(`{"sha256":"%x","tenant":%q,"expires":"2001-01-01"}`, keys.Hash(keys.NewSecret("")), tenant))
	}
	body := `{"keys":[` + strings.Join(rows, ",")
	r.want(400, "POST /api/keys/import", body+`,{"sha256":"ab","tenant":"a"}]}`)
	r.has(r.want(200, "POST /api/keys/import", body+`]}`), "added", 5)
	r.has(r.want(200, "POST /api/keys/import", body+`]}`), "known", 5)
	ids := r.all("/api/keys?tenant=a", "id")
	if len(slices.Compact(ids)) != 4 || len(r.all("/api/keys?", "id")) != 5 {
		t.Errorf("got %v", ids)
	}
	r.want(409, "POST /api/keys/"+ids[0]+"/rotate", "")
	r.has(r.want(200, "POST /api/keys/"+ids[0]+"/rotate", `{"expires":"1d"}`), "overlapEnds", "2001-01-01T00:00:00Z")
}

func TestABlockLeavesTheNumbersAndAClearLeavesTheResets(t *testing.T) {
	r := newRig(t, "")
	const target = `{"limit":"sessions","caller":{"session":"s3cret"}`
	id := r.want(200, "POST /api/overrides", target+`,"numbers":{"limit":50},"ends":"1h","reason":"launch"}`)["id"].(string)
	r.has(r.want(200, "POST /api/overrides/block", target+`,"reason":"abuse"}`), "block", "map[reason:abuse]")
	r.has(r.want(200, "POST /api/overrides/unblock", target+`}`), "numbers", "map[limit:50]")
	r.want(404, "POST /api/overrides/unblock", target+`}`)
	r.want(200, "POST /api/overrides/reset", target+`}`)
	r.has(object{"callers": r.all("/api/overrides?limit=sessions", "caller")}, "callers", "[map[session:(hidden)]]")
	r.has(r.want(200, "POST /api/overrides/clear", target+`}`), "resets", 1)
	r.want(404, "DELETE /api/overrides/"+id, "")
	r.want(200, "POST /api/overrides/block", target+`,"ends":"1h"}`)
	r.has(r.want(200, "DELETE /api/overrides/"+id, ""), "block", nil)
	if left, trail := r.all("/api/overrides?", "id"), fmt.Sprint(r.all("/api/audit?", "detail")); left != nil || strings.Contains(trail, "s3cret") {
		t.Errorf("got %v and %s", left, trail)
	}
}

func TestBadInputNamesTheFixAndRepeatsNoSecret(t *testing.T) {
	r := newRig(t, "")
	secret := r.want(201, "POST /api/keys", `{"tenant":"a"}`)["key"].(string)
	for _, c := range []struct {
		status           int
		line, body, says string
	}{
		{400, "POST /api/keys", ``, "tenant is required"},
		{400, "POST /api/keys", `{"tenant":"a","tier":"gold"}`, "the policy has pro"},
		{400, "POST /api/keys", `{"tenant":"a","tier":"SECRET"}`, "not declared"},
		{400, "POST /api/keys", `{"tenant":"a\r\nWeir-Tier: pro"}`, "one line"},
		{400, "POST /api/keys", `{"tenant":"a","name":"was SECRET"}`, "holds an API key"},
		{400, "POST /api/keys", `{"tenant":"a","scopes":["a b"]}`, "one word"},
		{400, "POST /api/keys", `{"tenant":"a","expires":"2001-01-01"}`, "future"},
		{400, "POST /api/keys", `{"tenant":"a","expires":"01/02/2030"}`, "such as 90d"},
		{400, "POST /api/keys", `{"tenant":"a","expiry":"1d"}`, "expiry"},
		{400, "POST /api/keys", `{"tenant":7}`, "tenant must not be a JSON number"},
		{400, "POST /api/keys", `{"tenant":"a"}{}`, "more after"},
		{400, "POST /api/keys", `{"tenant":"a"`, "cannot be read"},
		{413, "POST /api/keys", strings.Repeat(" ", 2<<20), "1 MiB"},
		{400, "POST /api/keys/import", `{"keys":[{"tenant":"a","sha256":"SECRET"}]}`, "not the key"},
		{404, "POST /api/keys/SECRET/revoke", ``, "not a key's ID"},
		{404, "GET /api/keys/key_000000000000000000000000", ``, "no key"},
		{400, "GET /api/keys?tenent=a", ``, "tenant, after and size"},
		{400, "GET /api/keys?size=1001", ``, "1 to 1000"},
		{400, "GET /api/audit?after=x", ``, "earlier page"},
		{400, "POST /api/overrides/reset", `{"limit":"call"}`, "the policy has calls"},
		{400, "POST /api/overrides/reset", `{"limit":"calls","caller":{"tenant":"a"}}`, "counts per [key]"},
		{404, "POST /api/overrides/reset", `{"limit":"calls","caller":{"key":"SECRET"}}`, "not a key's ID"},
		{400, "POST /api/overrides", `{"limit":"tokens","caller":{"tenant":"a"}}`, "give the new numbers"},
		{400, "POST /api/overrides", `{"limit":"tokens","caller":{"tenant":"a"},"numbers":{"rate":"1/s"}}`, "a window takes"},
		{400, "POST /api/overrides", `{"limit":"tokens","caller":{"tenant":"a"},"numbers":{"limit":9}}`, "never cover"},
		{400, "POST /api/overrides/block", `{"limit":"tokens","caller":{"tenant":"a"}}`, "cannot keep a caller out"},
	} {
		fill := strings.NewReplacer("SECRET", secret).Replace
		if detail := r.want(c.status, fill(c.line), fill(c.body))["detail"].(string); !strings.Contains(detail, c.says) || strings.Contains(detail, secret[:40]) {
			t.Errorf("%s %.100s: got %q, want %q", c.line, c.body, detail, c.says)
		}
	}
	if n := len(r.all("/api/audit?", "action")); n != 1 {
		t.Errorf("bad input left %d events", n-1)
	}
	r.store.Close()
	r.want(503, "POST /api/keys", `{"tenant":"a"}`)
}

func TestAnotherPageCanNeitherReadNorDrive(t *testing.T) {
	r := newRig(t, "")
	for _, headers := range [][]string{
		{"Origin: https://other.example"},
		{"Origin: http://127.0.0.1:3000"},
		{"Origin: null"},
		{"Sec-Fetch-Site: cross-site"},
		{"Sec-Fetch-Site: same-site"},
		{"Host: rebound.example:9090", "Origin: http://rebound.example:9090", "Sec-Fetch-Site: same-origin"},
		{"Host: localhost.rebound.example"},
		{"Peer: 192.0.2.1:5"},
		{"X-Forwarded-For: 192.0.2.1"},
	} {
		r.want(403, "GET /api/keys", "", headers...)
		r.want(403, "POST /api/keys", `{"tenant":"a"}`, headers...)
	}
	for _, kind := range []string{"", "text/plain", "text/plain; application/json", "application/x-www-form-urlencoded", "multipart/form-data"} {
		r.want(415, "POST /api/keys", `{"tenant":"a"}`, "Content-Type: "+kind)
	}
	if made := r.all("/api/keys?", "id"); made != nil {
		t.Errorf("made %v", made)
	}
	r.want(201, "POST /api/keys", `{"tenant":"a"}`, "Host: localhost:9090", "Origin: http://localhost:9090", "Sec-Fetch-Site: same-origin")
	r.want(200, "GET /api/keys", "", "Host: [::1]:9090", "Peer: [::1]:5", "Sec-Fetch-Site: none")
}

func TestATokenIsNeededOnLoopbackToo(t *testing.T) {
	r := newRig(t, "token: open-sesame-0123456789")
	for _, header := range []string{"Accept: */*", "Authorization: Bearer open", "Authorization: Basic open-sesame-0123456789"} {
		r.want(401, "GET /api/keys", "", header)
	}
	r.want(200, "GET /api/keys", "", "Authorization: bearer open-sesame-0123456789", "Host: weir.internal")
	r.want(403, "GET /api/keys", "", "Authorization: Bearer open-sesame-0123456789", "Origin: https://other.example")
}

func TestOtherMachinesAreNotServedInClear(t *testing.T) {
	for settings, want := range map[string]int{"": 403, "plaintext: true": 201} {
		r := newRig(t, "listen: ':9090', token: sesame, "+settings)
		r.want(want, "POST /api/keys", `{"tenant":"a"}`, "Authorization: Bearer sesame", "Peer: 192.0.2.1:5")
		r.want(201, "POST https://weir.internal/api/keys", `{"tenant":"a"}`, "Authorization: Bearer sesame", "Peer: 192.0.2.1:5")
	}
}

func TestWrongTokensAreThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "token: sesame")
		for range 20 {
			r.want(401, "GET /api/keys", "", "Authorization: Bearer barley")
		}
		r.want(429, "GET /api/keys", "", "Authorization: Bearer barley")
	})
}
