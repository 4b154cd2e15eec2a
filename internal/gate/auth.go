package gate

import (
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// An authenticator checks credentials, and keeps the records that they are checked against.
type authenticator struct{}

// prepare readies what p needs, and returns the step that puts it in force.
func (a *authenticator) prepare(*Gate, *policy.Policy) (commit func(), err error) {
	return func() {}, nil
}

func (a *authenticator) close() error { return nil }

// authenticate runs for every identified request.
func (c *call) authenticate() *reply.Refusal {
	if c.plan.Auth != "" {
		return &reply.Refusal{Code: reply.AuthenticationFailed}
	}
	return nil
}
