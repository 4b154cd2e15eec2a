package gate

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/replay"
	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/route"
	"github.com/weir/weir/internal/runs"
)

const (
	// duplicatePoll is how often a duplicate looks for the reply of a call on another node.
	duplicatePoll = 50 * time.Millisecond
	// reservationWait bounds the wait for a duplicate that has yet to claim, and whose upload may have stalled.
	reservationWait = time.Second
)

// A keyedCall is a request that has an idempotency key, or may start a run.
type keyedCall struct {
	*call
	ledger *replay.Ledger
	terms  replay.Terms
	// async reports that the request is to be a run. It is final once the body is read.
	async  bool
	body   *replay.Body
	digest replay.Digest
}

// serveKeyed takes an identified request through the remaining steps, unless it has no key and needs none.
func (c *call) serveKeyed(w http.ResponseWriter) (taken bool, refusal *reply.Refusal) {
	if !c.mayHaveEffect() {
		return false, nil
	}
	r, settings := c.request, c.idempotency()
	key, refusal := replay.Key(r.Header, c.policy.Sizes.IdempotencyKey)
	async := c.plan.Runs && runs.Preferred(r.Header)
	switch mayBeTask := c.plan.Runs && r.ContentLength != 0 && replay.MayBeJSON(r.Header); {
	case refusal != nil:
		return true, refusal
	case key == "" && settings.Required:
		return true, reply.Invalid("This route needs an Idempotency-Key header, with a value that is new for each operation.")
	case key == "" && !async && !mayBeTask:
		return false, nil
	}
	k := &keyedCall{call: c, ledger: c.gate.Ledger(), async: async, terms: replay.Terms{
		Idempotency: settings, Sizes: &c.policy.Sizes, Account: c.account(),
		Tenant: c.caller.Values[policy.AttrTenant], Route: c.plan.Name,
	}}
	if refusal := k.ledger.Enter(); refusal != nil {
		return true, refusal
	}
	defer func() {
		if !c.kept {
			k.leave()
		}
	}()
	if key == "" {
		if refusal := k.admit(allLimits); refusal != nil {
			return true, refusal
		}
		return true, k.execute(w, nil)
	}
	scope, refusal := c.scope(true)
	if refusal != nil {
		return true, refusal
	}
	return true, k.once(w, replay.NameOf(append(scope, "key", key)...))
}

func (k *keyedCall) leave() {
	if k.body != nil {
		k.body.Close()
	}
	k.ledger.Leave()
}

func (c *call) idempotency() *policy.Idempotency {
	return cmp.Or(c.plan.Idempotency, &policy.DefaultIdempotency)
}

// mayHaveEffect passes over safe methods, unless the route is written for GET.
// A client that is redirected after a POST sends its key again with the GET.
func (c *call) mayHaveEffect() bool {
	switch c.request.Method {
	case http.MethodHead, http.MethodOptions, http.MethodTrace:
		return false
	case http.MethodGet:
		return slices.ContainsFunc(c.plan.Routes, func(r *policy.Route) bool {
			return (r.Idempotency != nil || r.Runs) && strings.HasPrefix(r.Match, "GET ")
		})
	}
	return true
}

// admit charges the request and only then reads its body, so that a caller
// past its limits cannot make the node take in a large one.
func (k *keyedCall) admit(s scope) (refusal *reply.Refusal) {
	if s == requestLimits {
		refusal = k.chargeRepeat()
	} else {
		refusal = k.charge(k.request.Context(), s)
	}
	if refusal != nil || k.body != nil {
		return refusal
	}
	if k.body, refusal = k.ledger.ReadBody(k.request, k.terms.Sizes); refusal != nil {
		k.refund()
		return refusal
	}
	k.async, k.digest = k.async || k.plan.Runs && k.body.Task, k.body.Digest
	// The host counts only where the routes tell hosts apart. Elsewhere it may be the name of a node.
	if slices.ContainsFunc(k.plan.Routes, namesHost) {
		host, _ := route.SplitHost(k.request.Host)
		k.digest = replay.Digest(replay.NameOf(host, string(k.digest[:])))
	}
	return nil
}

func namesHost(r *policy.Route) bool {
	before, _, _ := strings.Cut(r.Match, "/")
	return before != "" && !strings.HasSuffix(before, " ")
}

// once makes the call if the key is free, and otherwise answers from its record.
func (k *keyedCall) once(w http.ResponseWriter, name replay.Name) *reply.Refusal {
	record, refusal := k.ledger.Find(name)
	for giveUp := time.Now().Add(k.terms.Wait); refusal == nil; {
		if !k.mayClaim(record) {
			if refusal = k.admit(requestLimits); refusal != nil {
				break
			}
			if record, refusal = k.await(record, giveUp); refusal == nil && !k.mayClaim(record) {
				return k.repeat(w, record)
			}
			k.refund()
			continue
		}
		var claim *replay.Claim
		if claim, record, refusal = k.claim(record); claim != nil {
			return k.execute(w, claim)
		}
	}
	return refusal
}

func (k *keyedCall) mayClaim(r *replay.Record) bool {
	inDoubt := r.State == records.Unknown || r.State == records.Lapsed
	return r.State == records.Free || inDoubt && k.terms.Rerun && k.body != nil && r.Digest == k.digest
}

// claim charges the request and claims its key. If another request came first, it returns the record afresh.
func (k *keyedCall) claim(record *replay.Record) (*replay.Claim, *replay.Record, *reply.Refusal) {
	release, taken := record.Reserve()
	defer release()
	if taken != nil {
		select {
		case <-taken:
		case <-time.After(reservationWait):
		}
		if now, refusal := record.Again(); now != record {
			return nil, now, refusal
		}
	}
	if refusal := k.admit(allLimits); refusal != nil {
		// What this request lacks may be what its original holds, on another node.
		if l := k.policy.Limit(refusal.Limit); l != nil && !engine.CountsRequests(l) {
			if now, _ := record.Again(); now != nil && now != record {
				return nil, now, nil
			}
		}
		return nil, nil, refusal
	}
	claim, refusal := record.Claim(k.request.Context(), k.terms, &replay.Head{Digest: k.digest})
	if claim != nil {
		return claim, nil, nil
	}
	if k.refund(); refusal == nil {
		record, refusal = record.Again()
	}
	return nil, record, refusal
}

// await waits while the same request is in flight, and has not become a run.
func (k *keyedCall) await(record *replay.Record, giveUp time.Time) (_ *replay.Record, refusal *reply.Refusal) {
	ctx, cancel := context.WithDeadline(k.request.Context(), giveUp)
	defer cancel()
	for refusal == nil && record.State == records.Running && record.Run == "" && record.Digest == k.digest && ctx.Err() == nil {
		record, refusal = record.Await(ctx, duplicatePoll)
	}
	return record, refusal
}

// repeat answers a request whose key has been used.
func (k *keyedCall) repeat(w http.ResponseWriter, record *replay.Record) *reply.Refusal {
	ietf := func(f *reply.Refusal, status int) *reply.Refusal {
		if k.terms.IETFStatuses {
			f.Status = status
		}
		return f
	}
	switch {
	case record.Digest != k.digest:
		return ietf(&reply.Refusal{Code: reply.IdempotencyConflict,
			Detail: "This Idempotency-Key was used for a different request. Use a new key for each operation."}, http.StatusUnprocessableEntity)
	case record.State == records.Unknown || record.State == records.Lapsed:
		return record.Unknown()
	case record.Run != "":
		return k.acknowledgeAgain(w, record.Run)
	case record.State == records.Running:
		return ietf(&reply.Refusal{Code: reply.IdempotencyInProgress, RetryAfter: time.Second,
			Detail: "The first request with this Idempotency-Key is still running. Ask again with the same key."}, http.StatusConflict)
	case record.Status == 0:
		return replay.NotStored()
	}
	if k.body != nil { // a slow reader must not hold its room on the disk
		k.body.Close()
		k.body = nil
	}
	return record.Replay(&ownWriter{w, k.call, true}, k.request)
}

// execute takes a charged request through its slot to its target. claim is nil if it has no key.
func (k *keyedCall) execute(w http.ResponseWriter, claim *replay.Claim) *reply.Refusal {
	ctx := k.request.Context()
	if claim != nil {
		ctx = claim.Context()
	} else if k.async {
		ctx = context.WithoutCancel(ctx)
	}
	caller := k.request.Context()
	k.detach(ctx)
	refusal := k.awaitSlotDetached(caller, ctx)
	if refusal == nil && k.async {
		refusal = k.startRun(w, claim)
	}
	switch {
	case refusal != nil:
		if k.refund(); claim != nil {
			claim.Free()
		}
		return refusal
	case k.async:
		return nil
	case claim == nil:
		return k.serve(ctx, w)
	}
	return claim.Serve(w, func(w http.ResponseWriter) *reply.Refusal { return k.serve(ctx, w) })
}

// detach replaces the request with one that needs nothing more of the caller's connection.
func (k *keyedCall) detach(ctx context.Context) {
	k.request, k.edited = k.request.Clone(ctx), true
	k.body.Attach(k.request)
	delete(k.request.Header, "Expect")
	delete(k.request.Header, "Upgrade") // a tunnel cannot be stored
}
