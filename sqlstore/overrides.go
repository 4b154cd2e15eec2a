package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"math"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

func scanOverride(r *sql.Rows, o *records.Override) error {
	var body []byte
	if err := r.Scan(&body); err != nil {
		return err
	}
	return json.Unmarshal(body, o)
}

func (s *store) UpdateOverride(ctx context.Context, e records.Event, id string, change func(*records.Override) error) (o records.Override, err error) {
	err = s.change(ctx, e, func(tx *sql.Tx, revision int64) error {
		now := time.Now()
		found, err := collect(ctx, tx, scanOverride, `SELECT body FROM overrides WHERE id = $1`, id)
		if err != nil {
			return err
		}
		if o.ID = id; len(found) > 0 {
			o = found[0]
		} else if err := roomForOverride(ctx, tx, now); err != nil {
			return err
		}
		if err := change(&o); err != nil {
			return err
		}
		o.Prune(now)
		body, err := json.Marshal(o)
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `
			INSERT INTO overrides (id, limit_name, body, lapses, resets, revision) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (id) DO UPDATE SET body = $3, lapses = $4, resets = $5, revision = $6`,
			id, o.Limit, string(body), lapse(&o, now), o.Resets, revision)
		return err
	})
	return o, err
}

// lapse is when nothing of a pruned override will be in force any more.
func lapse(o *records.Override, now time.Time) int64 {
	last := now.UnixMilli()
	if o.Numbers != (policy.Numbers{}) {
		last = cmp.Or(unixMilli(o.Ends), math.MaxInt64)
	}
	if o.Block != nil {
		last = max(last, cmp.Or(unixMilli(o.Block.Ends), math.MaxInt64))
	}
	return last
}

// roomForOverride deletes what lapsed before the audit trail begins. A node that
// has not heard of that has lost its place in the trail too, and starts again.
func roomForOverride(ctx context.Context, tx *sql.Tx, now time.Time) error {
	if _, err := tx.ExecContext(ctx, `DELETE FROM overrides WHERE resets = 0 AND lapses < $1`, now.Add(-records.Retention).UnixMilli()); err != nil {
		return err
	}
	var n int
	if err := tx.QueryRowContext(ctx, `SELECT count(*) FROM overrides`).Scan(&n); err != nil {
		return err
	}
	if n >= records.MaxOverrides {
		return records.ErrTooManyOverrides
	}
	return nil
}

func (s *store) ListOverrides(ctx context.Context, limit string, page records.Page) ([]records.Override, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	return collect(ctx, s.read, scanOverride,
		`SELECT body FROM overrides WHERE id > $1 AND lapses > $2 AND ($3 = '' OR limit_name = $3) ORDER BY id LIMIT $4`,
		page.After, time.Now().UnixMilli(), limit, page.Size)
}
