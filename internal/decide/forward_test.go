package decide

import (
	"slices"
	"strings"
	"testing"
)

const logins = `
limits:
  logins: {per: [ip], window: {limit: 1, period: 1h}, on_failure: closed}
routes:
  - {match: POST api.example.com/login, limits: [logins]}
  - {match: api.example.com/, limits: []}
`

func login(more ...string) []string {
	return append([]string{"X-Forwarded-Method", "POST", "X-Forwarded-Uri", "/login?next=/", "X-Forwarded-Host", "api.example.com"}, more...)
}

func TestForwardAuthBelievesOnlyWhatTheProxySaw(t *testing.T) {
	r := newRig(t, "decide: {forward_auth: true}\ndialect: plain\ntrusted_proxies: [10.0.0.0/8]"+logins, "")
	r.expect(200, "", "GET /auth", "", login("X-Forwarded-For", "198.51.100.1, 192.0.2.1")...)
	r.expect(429, `{"error":`, "GET /auth", "", login("X-Forwarded-For", "198.51.100.2", "X-Forwarded-For", "192.0.2.1")...)
	r.expect(429, "", "GET /auth", "", login("X-Forwarded-For", "198.51.100.3, 192.0.2.1, 10.0.0.1")...)
	r.expect(200, "", "GET /auth", "", login("X-Forwarded-For", "192.0.2.2")...)
	r.expect(429, "", "GET /auth", "", "X-Original-Method", "POST", "X-Original-Uri", "/login", "X-Forwarded-Host", "api.example.com", "X-Forwarded-For", "192.0.2.2")

	for _, lie := range [][]string{{"X-Original-Uri", "/"}, {"X-Forwarded-Uri", "/"}, {"X-Original-Method", "GET"}, {"X-Forwarded-Host", "example.com"}} {
		r.expect(400, "disagree", "GET /auth", "", login(lie...)...)
	}
	r.expect(400, "X-Forwarded-Method", "GET /auth", "", login()[2:]...)
	r.expect(400, "cannot be read", "GET /auth", "", "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "http://api.example.com/")
}

func TestForwardAuthRefusesHeadersThatItCannotStrip(t *testing.T) {
	const rest = "\ndecide: {forward_auth: true}\nattributes: {tenant: {header: X-Tenant}}" + logins
	r := newRig(t, "trusted_proxies: [10.0.0.1]"+rest, "")
	for _, name := range []string{"X-Tenant", "X_Tenant", "Weir_Tenant", "Weir-Key_Id"} {
		r.expect(400, "trusted proxy", "GET /auth", "", login("X-Forwarded-For", "192.0.2.1", name, "acme")...)
	}
	r.expect(200, "", "GET /auth", "", login("X-Forwarded-For", "192.0.2.1, 10.0.0.1", "X-Tenant", "acme")...)
	newRig(t, "trusted_proxies: [127.0.0.1]"+rest, "").expect(200, "", "GET /auth", "", login("X-Tenant", "acme")...)
}

func TestEnvoyAsksByRepeatingTheRequest(t *testing.T) {
	r := newRig(t, "decide: {forward_auth: true, token: sesame}"+logins+"  - {match: api.example.com/v1/, auth: key, limits: []}", "")
	envoy := []string{"Weir-Token", "sesame", "Host", "api.example.com", "X-Forwarded-For", "192.0.2.1", "Origin", "https://app.example.com"}
	h := r.expect(200, "", "POST /auth/login?a=b", "", append(envoy, "Weir-Tenant", "forged", "X-Api-Key", "weir_sk_stray", "Authorization", "Basic b3du")...)
	if removed := slices.Sorted(strings.SplitSeq(h.Get("X-Envoy-Auth-Headers-To-Remove"), ",")); !slices.Equal(removed, []string{"weir-tenant", "x-api-key"}) {
		t.Errorf("Envoy is told to remove %q", removed)
	}
	r.expect(429, "rate_limited", "POST /auth//login", "", append(envoy, "Weir-Proxy", "nginx")...)
	r.expect(200, "", "GET /auth/login", "", envoy...)
	r.expect(401, "API key", "GET /auth/v1/run", "", envoy...)
	r.expect(400, "invalid_request", "POST /auth/../v1/admit", `{"limits": ["logins"]}`, envoy...)
	r.expect(400, "disagree", "POST /auth/login", "", append(envoy, "X-Forwarded-Uri", "/")...)
}

func TestAPreflightCannotCarryAnotherMethodPastItsKey(t *testing.T) {
	r := newRig(t, "decide: {forward_auth: true}\nroutes: [{match: POST /run, auth: key, limits: []}]", "")
	preflight := []string{"X-Forwarded-Method", "OPTIONS", "X-Forwarded-Uri", "/run", "Origin", "https://app.example.com", "Access-Control-Request-Method", "POST"}
	r.expect(200, "", "GET /auth", "", preflight...)
	for _, name := range []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"} {
		r.expect(400, "preflight", "GET /auth", "", append(preflight, name, "POST")...)
		r.ask("invalid_request", `{"method": "OPTIONS", "url": "/run", "headers": {"Origin": "null", "Access-Control-Request-Method": "POST", "`+name+`": "POST"}}`)
	}
}
