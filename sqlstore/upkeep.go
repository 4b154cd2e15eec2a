package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/weir/weir/internal/records"
)

// sweptAtOnce keeps a sweep's transaction short, since on SQLite every claim waits for it.
const sweptAtOnce = 256

// deleteParts finds those that an earlier attempt left.
var deleteParts = &bulk{columns: "b", text: `DELETE FROM call_parts WHERE id {listed}`}

func (s *store) SweepCalls(ctx context.Context) (swept int, err error) {
	unlocked := ""
	if s.postgres {
		unlocked = " FOR UPDATE SKIP LOCKED"
	}
	type expired struct {
		id       []byte
		hasParts bool
	}
	err = s.inBulk(ctx, func(c *session) error {
		due := ` WHERE expires_at <= (SELECT ` + s.now + `) ORDER BY expires_at LIMIT $1` + unlocked
		calls, err := collect(ctx, c.tx, func(r *sql.Rows, e *expired) error { return r.Scan(&e.id, &e.hasParts) },
			`SELECT id, parts > 0 FROM calls`+due, sweptAtOnce)
		if err != nil {
			return err
		}
		var ids []any
		for parts := int64(0); len(ids) < len(calls) && parts < sweptAtOnce; {
			call := calls[len(ids)]
			if ids = append(ids, call.id); call.hasParts {
				result, err := c.tx.ExecContext(ctx, `DELETE FROM call_parts WHERE id = $1`, call.id)
				if err != nil {
					return err
				}
				deleted, _ := result.RowsAffected() // both drivers have it
				parts += deleted
			}
		}
		swept = len(ids)
		for _, b := range []*bulk{deleteCalls, deleteParts} {
			if err := c.run(ctx, b, ids, nil); err != nil {
				return err
			}
		}
		_, err = c.tx.ExecContext(ctx, `DELETE FROM call_bytes WHERE (account, expires_at) IN (SELECT account, expires_at FROM call_bytes`+due+`)`, sweptAtOnce)
		return err
	})
	return swept, err
}

// lapsed and unknownKey are conditions on a row of calls.
func (s *store) lapsed() string { return `state = 1 AND lease_until <= ` + s.now }

func (s *store) unknownKey() string {
	return `route <> '' AND expires_at - ` + s.now + ` > 0 AND (state = 3 OR ` + s.lapsed() + `)`
}

// updateCall returns ErrNotFound if the call does not meet the condition.
func (s *store) updateCall(ctx context.Context, id records.CallID, set, condition string) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		err := tx.QueryRowContext(ctx, `UPDATE calls SET `+set+` WHERE id = $1 AND `+condition+` RETURNING 1`, id[:]).Scan(new(int))
		if errors.Is(err, sql.ErrNoRows) {
			return records.ErrNotFound
		}
		return err
	})
}

func (s *store) AbandonCall(ctx context.Context, id records.CallID) error {
	return s.updateCall(ctx, id, `state = 3`, s.lapsed())
}

func (s *store) CancelCall(ctx context.Context, id records.CallID) error {
	return s.updateCall(ctx, id, `cancelled = 1`, `state = 1`)
}

func (s *store) ReleaseCall(ctx context.Context, id records.CallID) error {
	return s.updateCall(ctx, id, `state = 0, expires_at = 0`, s.unknownKey())
}

func (s *store) UnknownCalls(ctx context.Context, tenant string, after records.CallID, most int) ([]records.UnknownCall, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	// Unknown keys are few, so one pass over the table beats a walk of it in the order of ids.
	return collect(ctx, s.read, func(r *sql.Rows, u *records.UnknownCall) error {
		var id []byte
		var claimed, expires int64
		err := r.Scan(&id, &u.Tenant, &u.Route, &claimed, &expires)
		copy(u.ID[:], id)
		u.ClaimedAt, u.ExpiresAt = time.UnixMilli(claimed).UTC(), time.UnixMilli(expires).UTC()
		return err
	}, `WITH doubtful AS MATERIALIZED (SELECT id, tenant, route, claimed_at, expires_at FROM calls WHERE `+s.unknownKey()+`)
		SELECT * FROM doubtful WHERE id > $1 AND $2 IN ('', tenant) ORDER BY id LIMIT $3`, after[:], storable(tenant), most)
}
