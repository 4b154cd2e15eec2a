package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/records"
)

const (
	keyColumns = `hash, id, last4, name, tenant, user_name, tier, scopes, created, expires, revoked, last_used, overlap_ends`
	selectKeys = `SELECT ` + keyColumns + ` FROM api_keys WHERE retires = 0`
	// keysPerInsert is past the point where PostgreSQL's round trips matter, and short of where SQLite's parser does.
	keysPerInsert = 25
)

// errUnchanged rolls back a change that turned out to be none.
var errUnchanged = errors.New("unchanged")

func scanKey(r *sql.Rows, k *records.Key) error {
	var hash []byte
	var scopes string
	err := r.Scan(&hash, &k.ID, &k.Last4, &k.Name, &k.Tenant, &k.User, &k.Tier, &scopes,
		(*stamp)(&k.Created), (*stamp)(&k.Expires), (*stamp)(&k.Revoked), (*stamp)(&k.LastUsed), (*stamp)(&k.OverlapEnds))
	copy(k.Hash[:], hash)
	k.Scopes = strings.Fields(scopes)
	return err
}

func (s *store) AddKeys(ctx context.Context, e records.Event, keys []records.Key) (added int, err error) {
	err = s.change(ctx, e, func(tx *sql.Tx, revision int64) error {
		if added, err = insertKeys(ctx, tx, revision, keys); err == nil && added == 0 {
			return errUnchanged
		}
		return err
	})
	if err != nil && !errors.Is(err, errUnchanged) {
		return 0, err
	}
	return added, nil
}

func insertKeys(ctx context.Context, tx *sql.Tx, revision int64, keys []records.Key) (added int, err error) {
	var insert *sql.Stmt // closed with the transaction
	for prepared := 0; len(keys) > 0; keys = keys[prepared:] {
		n := min(len(keys), keysPerInsert)
		var args []any
		for i := range n {
			k := &keys[i]
			args = append(args, k.Hash[:], k.ID, k.Last4, k.Name, k.Tenant, k.User, k.Tier, strings.Join(k.Scopes, " "),
				unixMilli(k.Created), unixMilli(k.Expires), unixMilli(k.Revoked), unixMilli(k.LastUsed), unixMilli(k.OverlapEnds), revision)
		}
		if n != prepared {
			rows, width := make([]string, n), len(args)/n
			for i := range rows {
				rows[i] = parameterList(i*width+1, width)
			}
			insert, err = tx.PrepareContext(ctx, `INSERT INTO api_keys (`+keyColumns+`, revision) VALUES `+
				strings.Join(rows, ",")+` ON CONFLICT (hash) DO NOTHING`)
			if err != nil {
				return 0, err
			}
			prepared = n
		}
		result, err := insert.ExecContext(ctx, args...)
		if err != nil {
			return 0, err
		}
		rows, err := result.RowsAffected()
		if err != nil {
			return 0, err
		}
		added += int(rows)
	}
	return added, nil
}

func (s *store) Key(ctx context.Context, id string) (records.Key, error) {
	if err := s.ready(ctx); err != nil {
		return records.Key{}, err
	}
	return findKey(ctx, s.read, id)
}

func findKey(ctx context.Context, q querier, id string) (records.Key, error) {
	found, err := collect(ctx, q, scanKey, selectKeys+` AND id = $1`, id)
	if err != nil {
		return records.Key{}, err
	}
	if len(found) == 0 {
		return records.Key{}, records.ErrNotFound
	}
	return found[0], nil
}

func (s *store) ListKeys(ctx context.Context, tenant string, page records.Page) ([]records.Key, error) {
	if err := s.ready(ctx); err != nil {
		return nil, err
	}
	if tenant == "" {
		return collect(ctx, s.read, scanKey, selectKeys+` AND id > $1 ORDER BY id LIMIT $2`, page.After, page.Size)
	}
	return collect(ctx, s.read, scanKey, selectKeys+` AND id > $1 AND tenant = $3 ORDER BY id LIMIT $2`, page.After, page.Size, tenant)
}

func (s *store) UpdateKey(ctx context.Context, e records.Event, id string, change func(*records.Key) error) (k records.Key, err error) {
	err = s.change(ctx, e, func(tx *sql.Tx, revision int64) error {
		if k, err = findKey(ctx, tx, id); err != nil {
			return err
		}
		old := k.Hash
		if err := change(&k); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `
			UPDATE api_keys SET name = $2, tier = $3, scopes = $4, expires = $5, revoked = $6, overlap_ends = $7, revision = $8,
				retires = CASE WHEN hash <> $9 AND (retires = 0 OR retires > $10) THEN $10 ELSE retires END
			WHERE id = $1`,
			id, k.Name, k.Tier, strings.Join(k.Scopes, " "), unixMilli(k.Expires), unixMilli(k.Revoked), unixMilli(k.OverlapEnds),
			revision, k.Hash[:], max(unixMilli(k.OverlapEnds), 1))
		if err != nil || k.Hash == old {
			return err
		}
		added, err := insertKeys(ctx, tx, revision, []records.Key{k})
		if err == nil && added == 0 {
			return errors.New("the new secret is already in use")
		}
		return err
	})
	return k, err
}

func (s *store) TouchKeys(ctx context.Context, ids []string, at time.Time) error {
	if err := s.ready(ctx); err != nil || len(ids) == 0 {
		return err
	}
	args := []any{unixMilli(at)}
	for _, id := range ids {
		args = append(args, id)
	}
	_, err := s.write.ExecContext(ctx, `UPDATE api_keys SET last_used = $1 WHERE last_used < $1 AND retires = 0 AND id IN `+parameterList(2, len(ids)), args...)
	return err
}

// parameterList writes n parameters, as in ($3,$4).
func parameterList(first, n int) string {
	names := make([]string, n)
	for i := range names {
		names[i] = "$" + strconv.Itoa(first+i)
	}
	return "(" + strings.Join(names, ",") + ")"
}
