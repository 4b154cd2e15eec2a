package decide

import (
	_ "embed" // for the description of the API
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/access"
	"github.com/weir/weir/internal/gate"
	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

const (
	// largestBody bounds a question, in JSON or over gRPC.
	largestBody = 1 << 20
	tokenHeader = "Weir-Token"
	// envoyPrefix is followed by the path that Envoy's ext_authz asks about.
	envoyPrefix = "/auth/"
)

//go:embed openapi.yaml
var openAPI string

// A Service decides under its gate's policy, which must have a decide section.
// It is safe for concurrent use.
type Service struct {
	gate    *gate.Gate
	log     *slog.Logger
	tickets *tickets
	door    access.Door
	// complaints spaces out the logging of bad questions from proxies, which show nobody the answer.
	complaints rate.Sometimes
}

// New returns the service of a gate. Close it before the gate.
func New(g *gate.Gate, log *slog.Logger) *Service {
	return &Service{gate: g, log: log, tickets: newTickets(g.Engine()), complaints: rate.Sometimes{Interval: 10 * time.Second}}
}

// Close ends the tickets that only this node knows, as if they had expired.
func (s *Service) Close() { s.tickets.close() }

// An endpoint answers, or returns why the question itself is wrong.
type endpoint struct {
	method string
	// public needs no token.
	public bool
	serve  func(*Service, *policy.Policy, http.ResponseWriter, *http.Request) *reply.Refusal
}

// endpoints is everything but forward auth, which takes any method. openapi.yaml describes them.
var endpoints = map[string]endpoint{
	"/v1/admit":        {http.MethodPost, false, (*Service).admit},
	"/v1/settle":       {http.MethodPost, false, (*Service).settle},
	"/json":            {http.MethodPost, false, (*Service).envoyJSON},
	"/healthcheck":     {http.MethodGet, true, text("text/plain", "OK")},
	"/v1/openapi.yaml": {http.MethodGet, true, text("application/yaml", openAPI)},
}

func text(kind, body string) func(*Service, *policy.Policy, http.ResponseWriter, *http.Request) *reply.Refusal {
	return func(_ *Service, _ *policy.Policy, w http.ResponseWriter, _ *http.Request) *reply.Refusal {
		w.Header().Set("Content-Type", kind)
		_, _ = io.WriteString(w, body) // it fails only if the asker has gone
		return nil
	}
}

// ServeHTTP cleans no path, so that no path of a caller's under /auth/ leads to another endpoint.
func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p, path := s.gate.Policy(), r.URL.Path
	if path == "/auth" || strings.HasPrefix(path, envoyPrefix) {
		s.forwardAuth(p, w, r)
		return
	}
	var fault *reply.Refusal
	switch e, known := endpoints[path]; {
	case !known:
		fault = &reply.Refusal{Code: reply.NoRoute, Detail: "The decision service has no such path. See /v1/openapi.yaml."}
	case r.Method != e.method && (r.Method != http.MethodHead || e.method != http.MethodGet):
		w.Header().Set("Allow", e.method)
		fault = &reply.Refusal{Code: reply.InvalidRequest, Status: http.StatusMethodNotAllowed, Detail: "Use " + e.method + "."}
	default:
		if !e.public {
			token := r.Header.Get(tokenHeader)
			if token == "" {
				token, _ = keys.Bearer(r.Header)
			}
			fault = s.guard(p.Decide, r, token, access.FromAnotherPage(r))
		}
		if fault == nil {
			fault = e.serve(s, p, w, r)
		}
	}
	if fault != nil {
		new(reply.Style).Write(w, r, fault)
	}
}

// guard decides whether an asker may be believed. fromPage says that a web page sent the request.
func (s *Service) guard(d *policy.Decide, r *http.Request, token string, fromPage bool) *reply.Refusal {
	switch {
	case d.Token != "":
		return s.checkToken(d, r.RemoteAddr, token)
	case fromPage:
		return &reply.Refusal{Code: reply.AuthorizationFailed, Detail: "The decision service refuses requests from web pages."}
	case d.ClientCA == "" && !access.Local(r):
		return &reply.Refusal{Code: reply.AuthorizationFailed, Detail: "With no decide.token, ask from this machine, with a Host of localhost or a loopback address."}
	}
	return nil
}

// checkToken is for both listeners. A refusal is never a 429, which an asker would take for a decision.
func (s *Service) checkToken(d *policy.Decide, remote, token string) *reply.Refusal {
	switch err := s.door.Check(access.Peer(remote), d.TLS != nil || d.Plaintext, token, d.Token); {
	case err == nil:
		return nil
	case errors.Is(err, access.ErrInClear):
		return &reply.Refusal{Code: reply.AuthorizationFailed, Detail: "Other machines need decide.tls, or on a private network decide.plaintext: true."}
	case errors.Is(err, access.ErrGuessing):
		return &reply.Refusal{Code: reply.AuthenticationFailed, Detail: "Too many wrong tokens came from this address."}
	}
	return &reply.Refusal{Code: reply.AuthenticationFailed, Detail: "The decision service needs decide.token, in Weir-Token or as a bearer token."}
}

func (s *Service) complain(who, fault string) {
	s.complaints.Do(func() { s.log.Warn("a proxy's question was not understood", "by", who, "fault", fault) })
}
