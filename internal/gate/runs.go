package gate

import (
	"cmp"
	"net/http"

	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/runs"
)

// startRun accepts a call that holds its slot, and leaves it running.
func (k *keyedCall) startRun(w http.ResponseWriter, key *replay.Claim) *reply.Refusal {
	var run *runs.Run
	owner, refusal := k.scope(false)
	if refusal == nil {
		run, refusal = runs.Accept(k.ledger, k.request, replay.NameOf(owner...), k.terms, key)
	}
	if refusal != nil {
		k.slot.giveBack()
		return refusal
	}
	run.Acknowledge(&ownWriter{w, k.call, false}, k.policy.RunsPrefix)
	k.request = k.request.WithContext(run.Context())
	runs.Prepare(k.request.Header)
	k.kept = true
	go func() {
		defer k.leave()
		defer k.sendReport(nil)
		run.Execute(func(w http.ResponseWriter) *reply.Refusal { return k.serve(run.Context(), w) }, k.gate.log)
	}()
	return nil
}

func (k *keyedCall) acknowledgeAgain(w http.ResponseWriter, id string) *reply.Refusal {
	run, refusal := runs.Find(k.ledger, k.policy.RunsPrefix, id)
	if run == nil || refusal != nil {
		return cmp.Or(refusal, replay.NotStored())
	}
	run.Acknowledge(&ownWriter{w, k.call, true})
	return nil
}
