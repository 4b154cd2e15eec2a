package decide

import (
	"bytes"
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// forwardAuth answers 200 to admit, and otherwise with what the proxy is to tell its caller.
func (s *Service) forwardAuth(p *policy.Policy, w http.ResponseWriter, r *http.Request) {
	h, repeated := w.Header(), r.URL.Path != "/auth"
	nginx := !repeated && r.Header.Get("Weir-Proxy") == "nginx"
	asked, fault := s.original(p, r, repeated)
	if fault != nil {
		s.complain("forward auth", fault.Detail)
		relay(w, nginx, fault, p.Style.Render(h, r.Header, fault))
		return
	}
	var sent []string
	if repeated {
		sent = slices.Collect(maps.Keys(asked.Header))
	}
	a, _ := s.gate.Ask(p, &gate.Question{Request: asked}, h) // with no hook there is no error
	if s.gate.Engine().Answered(a.Refusal); a.Refusal != nil {
		relay(w, nginx, a.Refusal, a.Body)
		return
	}
	maps.Copy(h, a.Told)
	// The proxy replaces the caller's credentials with these, which lack any secret of Weir's.
	for _, name := range keys.Headers {
		if kept := asked.Header[name]; kept != nil {
			h[name] = kept
		}
	}
	stays := func(name string) bool {
		return h[name] != nil || asked.Header[name] != nil && !strings.HasPrefix(name, "Weir-")
	}
	if sent = slices.DeleteFunc(sent, stays); len(sent) > 0 {
		h.Set("X-Envoy-Auth-Headers-To-Remove", strings.ToLower(strings.Join(sent, ",")))
	}
}

// relay writes a refusal. nginx passes on no status but 401 and 403 and no body,
// so it gets both in headers, from which its configuration rebuilds the answer.
func relay(w http.ResponseWriter, nginx bool, f *reply.Refusal, body []byte) {
	if nginx {
		w.Header().Set("Weir-Status", strconv.Itoa(f.HTTPStatus()))
		w.Header().Set("Weir-Body", string(bytes.TrimSpace(body)))
		w.WriteHeader(http.StatusForbidden)
		return
	}
	w.WriteHeader(f.HTTPStatus())
	_, _ = w.Write(body) // it fails only if the proxy has gone
}

// original rebuilds the request that a proxy asks about. It shares r's header.
func (s *Service) original(p *policy.Policy, r *http.Request, repeated bool) (*http.Request, *reply.Refusal) {
	if !p.Decide.ForwardAuth {
		return nil, &reply.Refusal{Code: reply.NoRoute, Detail: "Forward auth is off. Set decide.forward_auth to true."}
	}
	// Envoy repeats the request itself under a prefix. The others describe it in
	// headers, which no other web page can send, beside the caller's own Origin.
	var method, target, host string
	if repeated {
		method, target, host = r.Method, strings.TrimPrefix(r.RequestURI, "/auth"), r.Host
	}
	if fault := s.guard(p.Decide, r, r.Header.Get(tokenHeader), repeated && access.FromAnotherPage(r)); fault != nil {
		return nil, fault
	}
	if !agree(&method, r.Header["X-Forwarded-Method"], r.Header["X-Original-Method"]) ||
		!agree(&target, r.Header["X-Forwarded-Uri"], r.Header["X-Original-Uri"]) ||
		!agree(&host, r.Header["X-Forwarded-Host"]) {
		return nil, reply.Invalid("The X-Forwarded and X-Original headers disagree about the request.")
	}
	if method == "" || target == "" {
		return nil, reply.Invalid("The proxy must send X-Forwarded-Method and X-Forwarded-Uri.")
	}
	u, err := url.ParseRequestURI(target)
	if err != nil || u.Scheme != "" {
		return nil, reply.Invalid("The request's path cannot be read.")
	}
	asked := r.WithContext(r.Context())
	asked.Method, asked.URL, asked.RequestURI, asked.Host = method, u, target, cmp.Or(host, r.Host)
	asked.Body, asked.ContentLength = http.NoBody, 0
	delete(asked.Header, tokenHeader)

	// A proxy that the policy does not list is still believed about its own peer, who is then taken for Weir's.
	var caller identity.Caller
	if _, caller.Trusted = identity.ClientIP(p, asked); !caller.Trusted {
		if lines := r.Header["X-Forwarded-For"]; len(lines) > 0 {
			last := lines[len(lines)-1]
			asked.RemoteAddr = strings.TrimSpace(last[strings.LastIndexByte(last, ',')+1:])
			_, caller.Trusted = identity.ClientIP(p, asked)
		}
	}
	// The gateway would take these off the request. A proxy would pass them on.
	if len(identity.Untrusted(p, asked, &caller)) > 0 || respellsOwnHeader(asked.Header) {
		return nil, reply.Invalid("The request has a header that only Weir or a trusted proxy may set.")
	}
	return asked, nil
}

// agree puts the value of some headers in one, and reports whether they all have the same. A
// proxy sets one spelling and passes on the other from its caller, who must not get to choose.
func agree(one *string, headers ...[]string) bool {
	for _, lines := range headers {
		for _, line := range lines {
			if *one = cmp.Or(*one, line); line != *one {
				return false
			}
		}
	}
	return true
}

// respellsOwnHeader looks for the likes of Weir_Tenant, which CGI and its heirs take for Weir-Tenant.
func respellsOwnHeader(h http.Header) bool {
	for name := range h {
		if strings.HasPrefix(name, "Weir_") || strings.HasPrefix(name, "Weir-") && strings.Contains(name, "_") {
			return true
		}
	}
	return false
}
