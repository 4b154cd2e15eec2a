package sqlstore

import (
	"context"
	"database/sql"

	"github.com/weir/weir/internal/records"
)

// change runs f as the next revision, and writes e to the audit trail in the
// same transaction. Changes take turns, so f sees all the earlier ones.
func (s *store) change(ctx context.Context, e records.Event, f func(tx *sql.Tx, revision int64) error) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		var p records.Position
		if err := tx.QueryRowContext(ctx, `UPDATE revision SET latest = latest + 1, at = `+s.now+` RETURNING latest, at`).Scan(&p.Revision, &p.At); err != nil {
			return err
		}
		if err := f(tx, p.Revision); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM audit WHERE at < $1`, p.At-records.Retention.Milliseconds()); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO audit (revision, at, actor, action, subject, detail) VALUES ($1, $2, $3, $4, $5, $6)`,
			p.Revision, p.At, e.Actor, e.Action, e.Subject, e.Detail)
		return err
	})
}

func (s *store) Note(ctx context.Context, e records.Event) error {
	return s.change(ctx, e, func(*sql.Tx, int64) error { return nil })
}

func (s *store) Audit(ctx context.Context, subject string, before int64, size int) ([]records.Event, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	scan := func(r *sql.Rows, e *records.Event) error {
		return r.Scan(&e.Revision, (*stamp)(&e.At), &e.Actor, &e.Action, &e.Subject, &e.Detail)
	}
	const events = `SELECT revision, at, actor, action, subject, detail FROM audit WHERE revision < $1`
	if subject == "" {
		return collect(ctx, s.read, scan, events+` ORDER BY revision DESC LIMIT $2`, before, size)
	}
	return collect(ctx, s.read, scan, events+` AND subject = $3 ORDER BY revision DESC LIMIT $2`, before, size, subject)
}

func (s *store) Changes(ctx context.Context, from records.Position, secret func(*records.Secret), override func(*records.Override)) (records.Position, error) {
	if err := s.ready(ctx); err != nil {
		return from, err
	}
	if err := s.checkFile(); err != nil {
		return from, err
	}
	var to records.Position
	var fromAt int64
	err := s.read.QueryRowContext(ctx, `SELECT latest, at, coalesce((SELECT at FROM audit WHERE revision = $1), 0) FROM revision`,
		from.Revision).Scan(&to.Revision, &to.At, &fromAt)
	switch {
	case err != nil || to == from:
		return from, err
	case fromAt != from.At:
		return from, records.ErrRewound
	}
	if err := s.changedSecrets(ctx, from.Revision, secret); err != nil {
		return from, err
	}
	err = each(ctx, s.read, func(r *sql.Rows) error {
		var o records.Override
		err := scanOverride(r, &o)
		if err == nil {
			override(&o)
		}
		return err
	}, `SELECT body FROM overrides WHERE revision > $1`, from.Revision)
	if err != nil {
		return from, err
	}
	return to, nil
}

func (s *store) changedSecrets(ctx context.Context, after int64, secret func(*records.Secret)) error {
	var k records.Secret
	var hash sql.RawBytes
	var revoked int64
	into := []any{&hash, &k.ID, &k.Tenant, &k.User, &k.Tier, &k.Scopes, &revoked, &k.Ends}
	return each(ctx, s.read, func(r *sql.Rows) error {
		if err := r.Scan(into...); err != nil {
			return err
		}
		copy(k.Hash[:], hash)
		k.Revoked = revoked != 0
		secret(&k)
		return nil
	}, `SELECT hash, id, tenant, user_name, tier, scopes, revoked,
			CASE WHEN retires <> 0 AND (expires = 0 OR retires < expires) THEN retires ELSE expires END
		FROM api_keys WHERE revision > $1`, after)
}
