package gate

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/mirror"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/token"
)

// authenticate runs for every identified request.
func (c *call) authenticate() *reply.Refusal {
	if c.policy.Keys.Failures == nil {
		return nil // no route has auth
	}
	refusal := c.prove()
	switch {
	case refusal == nil:
		return c.checkScopes()
	case refusal.Code == reply.AuthenticationFailed:
		return c.countFailure(refusal)
	}
	return refusal
}

// prove checks the credential that the plan asks for, if any, and makes it the caller's identity.
func (c *call) prove() (refusal *reply.Refusal) {
	var secret string
	c.voucher.Credential = Credential{}
	switch c.plan.Auth {
	case policy.AuthKey:
		secret, refusal = c.checkKey(&c.voucher.Credential)
	case policy.AuthJWT:
		secret, refusal = c.checkToken(&c.voucher.Credential)
	}
	if refusal != nil {
		return refusal
	}
	if c.scrub(secret); c.plan.Auth != "" {
		c.vouch()
	}
	return nil
}

func (c *call) checkScopes() *reply.Refusal {
	for _, scope := range c.plan.Scopes {
		if !hasWord(c.voucher.Scopes, scope) {
			return &reply.Refusal{Code: reply.AuthorizationFailed, Detail: "The request needs a credential with the scope " + scope + "."}
		}
	}
	return nil
}

func (c *call) checkKey(who *Credential) (secret string, _ *reply.Refusal) {
	secret, ok := keys.Presented(c.request.Header, c.policy.Keys.Prefix)
	if !ok {
		return "", unauthenticated("The request has two different API keys.")
	} else if secret == "" {
		return "", unauthenticated("Send an API key, as Authorization: Bearer KEY or as X-API-Key.")
	}
	switch e, err := c.gate.auth.mirror.Check(c.request.Context(), secret); {
	case err == nil:
		*who = Credential{e.Tenant(), e.User(), e.ID(), e.Tier(), e.Scopes()}
		return secret, nil
	case errors.Is(err, mirror.ErrEnded):
		return "", unauthenticated("The API key has expired, or was replaced.")
	case errors.Is(err, mirror.ErrUnknown):
		return "", unauthenticated("The API key is unknown, or was revoked.")
	}
	return "", &reply.Refusal{Code: reply.LimiterUnavailable, Detail: "API keys cannot be checked at the moment."}
}

// tryCredential checks the request's credential of one kind, and neither counts nor changes anything.
func (c *call) tryCredential(kind policy.Auth) (refusal *reply.Refusal) {
	switch kind {
	case policy.AuthKey:
		_, refusal = c.checkKey(new(Credential))
	case policy.AuthJWT:
		_, _, refusal = c.verifyToken()
	}
	return refusal
}

func (c *call) verifyToken() (secret string, _ *token.Claims, _ *reply.Refusal) {
	secret, _ = keys.Bearer(c.request.Header)
	if secret == "" {
		return "", nil, unauthenticated("Send one token, as Authorization: Bearer TOKEN.")
	}
	claims, err := c.gate.auth.tokens.Load().Verify(c.request.Context(), secret, time.Now())
	if errors.Is(err, token.ErrUnavailable) {
		return "", nil, &reply.Refusal{Code: reply.LimiterUnavailable, Detail: "Tokens cannot be checked at the moment."}
	} else if err != nil {
		return "", nil, unauthenticated("The token is not accepted: " + err.Error() + ".")
	}
	return secret, claims, nil
}

// checkToken returns no secret if the token is to be forwarded.
func (c *call) checkToken(who *Credential) (secret string, _ *reply.Refusal) {
	secret, claims, refusal := c.verifyToken()
	if refusal != nil {
		return "", refusal
	}
	v := claims.Values
	*who = Credential{v["tenant"], claims.User, v["key"], v["tier"], claims.Scopes}
	for _, a := range c.plan.Attributes {
		if a.Source == policy.FromJWTClaim && a.Index >= policy.BuiltIn {
			c.caller.Values[a.Index] = identity.Canonical(a, v[a.Name])
		}
	}
	if c.policy.JWT.Forward {
		return "", nil
	}
	return secret, nil
}

func unauthenticated(detail string) *reply.Refusal {
	return &reply.Refusal{Code: reply.AuthenticationFailed, Detail: detail}
}

// countFailure charges the address after the check, not before, so a good
// credential gets in from an address that has spent its failures.
func (c *call) countFailure(failure *reply.Refusal) *reply.Refusal {
	e, l := c.gate.engine, c.policy.Keys.Failures
	c.ticket.Reset()
	if e.Add(&c.ticket, &policy.PlanLimit{Limit: l, Posture: l.OnFailure}, c.caller.Values) == nil {
		// A caller that hangs up has still failed.
		if spent := e.Admit(context.WithoutCancel(c.request.Context()), &c.ticket); spent != nil && spent.Code == reply.RateLimited {
			spent.Detail = "Too many requests from this address failed authentication. " + failure.Detail
			return spent
		}
	}
	c.ticket.Reset()
	return failure
}

// scrub takes secrets off the request: the one that was checked, and any API key
// that was sent where none was asked for. The proxy drops a caller's own Weir-*
// headers as it forwards; for the middleware that is done here.
func (c *call) scrub(secret string) {
	m := c.gate.auth.mirror
	isSecret := func(s string) bool {
		return s != "" && (s == secret || strings.HasPrefix(s, c.policy.Keys.Prefix) || m != nil && m.Knows(s))
	}
	for _, name := range keys.Headers {
		// The first test spares the usual request a search.
		if lines := c.request.Header[name]; len(lines) > 0 && (secret != "" && strings.HasSuffix(lines[0], secret) || keys.Holds(lines, isSecret)) {
			delete(c.edit().Header, name)
		}
	}
	if c.target.proxy != nil {
		return
	}
	for name := range c.request.Header {
		if len(name) > 4 && (name[4] == '-' || name[4] == '_') && strings.EqualFold(name[:4], "Weir") {
			delete(c.edit().Header, name)
		}
	}
}

func hasWord(words, word string) bool {
	for w := range strings.SplitSeq(words, " ") {
		if w == word {
			return true
		}
	}
	return false
}
