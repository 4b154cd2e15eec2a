package gate

import (
	"context"
	"net/http"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// A keeper stores the replies of keyed calls and runs.
type keeper struct{}

// configure runs at the start and on each reload, once the records are open.
func (k *keeper) configure(*Gate, *policy.Policy) {}

func (k *keeper) close() error { return nil }

// Drain waits, until ctx ends, for the calls that go on with no caller attached.
func (g *Gate) Drain(context.Context) error { return nil }

// serveRunURL runs first for every request, and takes those that ask about a run.
func (c *call) serveRunURL(http.ResponseWriter) (taken bool, refusal *reply.Refusal) {
	return false, nil
}

// serveKeyed takes an identified request through the remaining steps, unless it has no key and needs none.
func (c *call) serveKeyed(http.ResponseWriter) (taken bool, refusal *reply.Refusal) {
	return false, nil
}
