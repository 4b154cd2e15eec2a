package weir_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/testbed"
	"github.com/weir/weir/sqlstore"
)

// withOperator is withRig with records, and someone to change them as the command line would.
func withOperator(t *testing.T, text string, test func(*rig, *admin.Operator)) {
	t.Helper()
	text += "\ndata_dir: " + t.TempDir()
	withRig(t, text, func(r *rig) {
		p, _ := policy.Parse([]byte(text), "")
		store, err := sqlstore.Open(p, nil)
		if err != nil {
			r.Fatal(err)
		}
		defer store.Close()
		r.reply = func(w http.ResponseWriter, req *http.Request) {
			caller, _ := weir.CallerOf(req.Context())
			fmt.Fprint(w, caller, req.Header)
		}
		test(r, &admin.Operator{Policy: p, Records: func(bool) (records.Store, error) { return store, nil }})
	}, weir.WithRecords(sqlstore.Open))
}

func operated[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	time.Sleep(300 * time.Millisecond) // for the gate to hear of it
	return v
}

const keyedPolicy = `
limits: {calls: {per: [key], window: {limit: 3, period: 1h}, tiers: {pro: {limit: 5}}, on_failure: open}}
routes:
  - {match: /public, limits: [], final: true}
  - {match: /unguarded, scopes: [write], limits: [], final: true}
  - {match: POST /, scopes: [write], limits: []}
  - {match: /, auth: key, limits: [calls]}`

func TestTheHandlerGetsTheCallerAndNeverTheSecret(t *testing.T) {
	withOperator(t, keyedPolicy, func(r *rig, o *admin.Operator) {
		k := operated(o.CreateKey(r.Context(), admin.NewKey{Tenant: "acme", Scopes: []string{"writer"}}))
		req := request("/", "X-API-Key: "+k.Secret, "Authorization: Bearer its-own", "Weir-Tier: pro", "Weir_Tenant: other", "Weir-Other: x")
		want := "{acme ID ID  [writer]} map[Authorization:[Bearer its-own] Weir-Key-Id:[ID] Weir-Tenant:[acme] Weir-User:[ID]]"
		r.equal("what the handler saw", r.send(req).Body.String(), strings.ReplaceAll(want, "ID", k.ID))
		r.equal("the headers of the request that was passed in", len(req.Header), 5)
		r.equal("what a public route saw", r.do("/public", "Authorization: Token "+k.Secret, "Weir-Tenant: acme").Body.String(), "{    []} map[]")

		r.want(403, "POST /", "X-API-Key: "+k.Secret)
		operated(o.UpdateKey(r.Context(), k.ID, admin.KeyChange{Scopes: &[]string{"read", "write"}}))
		r.want(200, "POST /", "X-API-Key: "+k.Secret)
		r.want(403, "/unguarded", "X-API-Key: "+k.Secret)
	})
}

func TestRotationAndATierChangeKeepWhatWasSpent(t *testing.T) {
	withOperator(t, keyedPolicy, func(r *rig, o *admin.Operator) {
		old := operated(o.CreateKey(r.Context(), admin.NewKey{Tenant: "acme", Expires: "30m"}))
		r.want(200, "/", "X-API-Key: "+old.Secret)
		rotated := operated(o.RotateKey(r.Context(), old.ID, admin.Rotation{Overlap: "1m"}))
		r.has(r.want(200, "/", "X-API-Key: "+rotated.Secret), "X-RateLimit-Remaining: 1")
		r.has(r.want(200, "/", "X-API-Key: "+old.Secret), "X-RateLimit-Remaining: 0")
		r.want(429, "/", "X-API-Key: "+rotated.Secret)
		operated(o.UpdateKey(r.Context(), old.ID, admin.KeyChange{Tier: new("pro")}))
		time.Sleep(time.Minute)
		r.want(401, "/", "X-API-Key: "+old.Secret)
		r.equal("calls left on the new tier", r.crowd(9, "/", "X-API-Key: "+rotated.Secret), 2)
		time.Sleep(30 * time.Minute)
		r.want(401, "/", "X-API-Key: "+rotated.Secret)
	})
}

func TestFailuresAreLimitedByDefault(t *testing.T) {
	withOperator(t, keyedPolicy, func(r *rig, _ *admin.Operator) {
		for range 20 {
			r.has(r.want(401, "/"), "X-RateLimit-Limit:", "WWW-Authenticate: Bearer")
		}
		r.has(r.want(429, "/"), "Retry-After: 60")
		time.Sleep(time.Minute)
		r.want(401, "/")
	})
}

func TestAnOverrideRaisesEndsAndResets(t *testing.T) {
	for _, shape := range []string{"window: {limit: 2, period: 1d}", "bucket: {rate: 1/1d, burst: 2}"} {
		withOperator(t, oneLimit(shape), func(r *rig, o *admin.Operator) {
			acme := admin.Target{Limit: "l", Caller: map[string]string{"tenant": "acme"}}
			raised := admin.Exception{Target: acme, Numbers: policy.Numbers{Limit: "7"}, Ends: "1m"}
			if strings.HasPrefix(shape, "bucket") {
				raised.Numbers = policy.Numbers{Burst: "7"}
			}
			admitted := func(what string, want int) { r.Helper(); r.equal(what, r.crowd(20, "/", "X-Tenant: acme"), want) }
			admitted("at first", 2)
			operated(o.SetOverride(r.Context(), raised))
			admitted("raised", 5)
			r.equal("another tenant", r.crowd(20, "/", "X-Tenant: other"), 2)
			operated(o.Reset(r.Context(), acme))
			admitted("reset", 7)
			time.Sleep(time.Minute)
			admitted("once it has ended", 0)
			operated(o.Block(r.Context(), admin.Exception{Target: acme}))
			operated(o.Reset(r.Context(), acme))
			r.want(403, "/", "X-Tenant: acme")
			limiter, _ := r.gate.Limiter("l")
			r.equal("a blocked caller of a Limiter", limiter.Allow(r.Context(), "acme").Code, "authorization_failed")
			operated(o.ClearOverride(r.Context(), acme))
			admitted("cleared, after a second reset", 2)
		})
	}
}

func TestTokenClaimsAreCountedAndPassedOn(t *testing.T) {
	secret := strings.Repeat("s", 32)
	text := `
jwt: {key_file: ` + testbed.WriteFile(t, t.TempDir(), "secret", secret) + `, issuer: me, audience: api, algorithms: [HS256], forward: false}
attributes: {tenant: {jwt_claim: org}, project: {jwt_claim: project, lowercase: true}}
limits: {calls: {per: [project], window: {limit: 2, period: 1h}, on_failure: open}}
routes: [{match: /, auth: jwt, scopes: [read], limits: [calls]}]`
	withRig(t, text, func(r *rig) {
		bearer := func(project, scope string) string {
			claims := jwt.MapClaims{"iss": "me", "aud": "api", "exp": time.Now().Unix() + 60, "sub": "ann", "org": "acme", "project": project, "scope": scope}
			token, _ := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret))
			return "Authorization: Bearer " + token
		}
		r.reply = func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.Header) }
		r.equal("what the handler saw", r.want(200, "/", bearer("a", "read write")).Body.String(), "map[Weir-Tenant:[acme] Weir-User:[ann]]")
		r.want(200, "/", bearer("A", "read"))
		r.want(429, "/", bearer("a", "read"))
		r.want(403, "/", bearer("b", "write"))
		r.want(401, "/", bearer("b", "read")+"x")
		r.reload(strings.Replace(text, "forward: false", "forward: true", 1))
		r.equal("the token is forwarded", strings.Contains(r.want(200, "/", bearer("b", "read")).Body.String(), "Bearer"), true)
	})
}

func TestKeysWithoutRecordsNameTheOption(t *testing.T) {
	if _, err := weir.New(parse(t, keyedPolicy)); err == nil || !strings.Contains(err.Error(), "WithRecords") {
		t.Errorf("got %v", err)
	}
}

func TestANodeThatNeverReadItsOverridesRefusesClosedLimits(t *testing.T) {
	p, err := weir.ParsePolicy(fmt.Appendf(nil, `
records: postgres://weir@%s/weir
limits:
  strict: {per: [ip], window: {limit: 9, period: 1h}, on_failure: closed}
  lax: {per: [ip], window: {limit: 9, period: 1h}, on_failure: open}
routes: [{match: /, limits: [strict, lax]}]`, testbed.FreeAddr(t)))
	if err != nil {
		t.Fatal(err)
	}
	gate, err := weir.New(p, weir.WithRecords(sqlstore.Open), weir.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	defer gate.Close()
	for name, want := range map[string]string{"strict": "limiter_unavailable", "lax": ""} {
		limiter, _ := gate.Limiter(name)
		d, _ := gate.Admit(t.Context(), weir.Work{Limits: []string{name}, Attributes: map[string]string{"ip": "192.0.2.1"}})
		if got := limiter.Allow(t.Context(), "192.0.2.1"); got.Code != want || d.Code != want {
			t.Errorf("%s: Allow gave %q and Admit %q, want %q", name, got.Code, d.Code, want)
		}
	}
}
