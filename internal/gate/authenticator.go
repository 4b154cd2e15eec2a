package gate

import (
	"errors"
	"sync/atomic"

	"github.com/weir/weir/internal/mirror"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/token"
)

// An authenticator checks credentials, and keeps the records that they are checked against.
type authenticator struct {
	// mirror is nil if the gate was given no way to open records.
	mirror *mirror.Mirror
	// tokens outlives a policy's jwt section, for the requests that matched under it.
	tokens atomic.Pointer[token.Verifier]
}

// prepare readies what p needs, and returns the step that puts it in force.
func (a *authenticator) prepare(g *Gate, p *policy.Policy) (commit func(), err error) {
	tokens := a.tokens.Load()
	if p.JWT != nil {
		if tokens, err = token.New(p, tokens, g.log); err != nil {
			return nil, err
		}
	}
	switch {
	case g.options.Records == nil && p.Records != "":
		err = errors.New("the policy needs records: pass weir.WithRecords(sqlstore.Open)")
	case a.mirror != nil:
		err = a.mirror.Prepare(p)
	case g.options.Records != nil:
		if a.mirror, err = mirror.New(p, g.options.Records, g.log); err == nil {
			g.engine.Obey(a.mirror.Override, a.mirror.Blind)
		}
	}
	return func() {
		if a.tokens.Store(tokens); a.mirror != nil {
			a.mirror.Use(p)
		}
	}, err
}

func (a *authenticator) close() error {
	if a.mirror == nil {
		return nil
	}
	return a.mirror.Close()
}

// Mirror is the gate's copy of the keys and overrides. It is nil unless Options.Records was set.
func (g *Gate) Mirror() *mirror.Mirror { return g.auth.mirror }

// Records returns the store, or nil if none is open. It is open under any policy
// that needs records, and once open it is the same for the life of the gate.
func (g *Gate) Records() records.Store {
	if g.auth.mirror == nil {
		return nil
	}
	return g.auth.mirror.Opened()
}
