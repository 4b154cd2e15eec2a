package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/weir/weir/internal/records"
)

// ListUnknown lists the idempotency keys whose outcome is unknown, of one tenant or of all.
func (o *Operator) ListUnknown(ctx context.Context, tenant string, p records.Page) (Page[records.UnknownCall], error) {
	var after records.CallID
	if p.After != "" && after.UnmarshalText([]byte(p.After)) != nil {
		return Page[records.UnknownCall]{}, invalidf("after must be the next of an earlier page")
	}
	return list(o, p.Size,
		func(s records.Store, size int) ([]records.UnknownCall, error) {
			return s.UnknownCalls(ctx, tenant, after, size)
		},
		func(c records.UnknownCall) (records.UnknownCall, string) { return c, c.ID.String() })
}

// Released names the record of a key that was freed.
type Released struct {
	ID records.CallID `json:"released"`
}

// Release frees an idempotency key whose outcome is unknown, so that its next request makes the call.
func (o *Operator) Release(ctx context.Context, id string) (r Released, err error) {
	if err := r.ID.UnmarshalText([]byte(id)); err != nil {
		return r, invalidf("%v", err)
	}
	s, err := o.Records(false)
	if s != nil {
		err = s.ReleaseCall(ctx, r.ID)
	}
	if s == nil && err == nil || errors.Is(err, records.ErrNotFound) {
		return r, Problemf(http.StatusNotFound, "no key with an unknown outcome has the record %s; weir idempotency list shows those that do", r.ID)
	} else if err != nil {
		return r, err
	}
	if err := s.Note(ctx, o.Event("idempotency.release", r.ID.String(), nil)); err != nil {
		return r, fmt.Errorf("the key was released, but the audit trail does not say so: %w", err)
	}
	return r, nil
}
