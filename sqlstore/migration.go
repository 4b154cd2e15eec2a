package sqlstore

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// migrations are applied in the order of their names, and one that has been
// released never changes. A line that starts with "-- sqlite:" or
// "-- postgres:" is run on that database alone.
//
//go:embed migrations/*.sql
var migrations embed.FS

var errNewerSchema = errors.New("the database was upgraded by a newer Weir; run that version, or restore a backup")

// migrate applies what is missing in one transaction, under a lock, so that of
// several nodes that start together one does the work and the rest find it done.
func (s *store) migrate(ctx context.Context) error {
	files, err := fs.ReadDir(migrations, "migrations")
	if err != nil {
		return err
	}
	return inTransaction(ctx, s.write, func(tx *sql.Tx) error {
		applied, err := s.applied(ctx, tx)
		if err != nil {
			return err
		}
		for _, name := range applied {
			if !slices.ContainsFunc(files, func(f fs.DirEntry) bool { return f.Name() == name }) {
				return fmt.Errorf("unknown migration %s: %w", name, errNewerSchema)
			}
		}
		for _, f := range files {
			if slices.Contains(applied, f.Name()) {
				continue
			}
			if err := s.apply(ctx, tx, f.Name()); err != nil {
				return fmt.Errorf("migration %s: %w", f.Name(), err)
			}
		}
		return nil
	})
}

// applied takes the lock and names the migrations that the database has had.
func (s *store) applied(ctx context.Context, tx *sql.Tx) ([]string, error) {
	if s.postgres {
		if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(hashtext($1))`, s.schema); err != nil {
			return nil, err
		}
		// IF NOT EXISTS would ask for the right to create a schema even where an administrator has made it.
		var exists bool
		if err := tx.QueryRowContext(ctx, `SELECT count(*) > 0 FROM pg_namespace WHERE '"' || nspname || '"' = $1`, s.schema).Scan(&exists); err != nil {
			return nil, err
		}
		if !exists {
			if _, err := tx.ExecContext(ctx, `CREATE SCHEMA `+s.schema); err != nil {
				return nil, err
			}
		}
	}
	if _, err := tx.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)`); err != nil {
		return nil, err
	}
	return collect(ctx, tx, func(r *sql.Rows, name *string) error { return r.Scan(name) }, `SELECT name FROM migrations`)
}

func (s *store) apply(ctx context.Context, tx *sql.Tx, name string) error {
	text, err := migrations.ReadFile("migrations/" + name)
	if err != nil {
		return err
	}
	mark := "-- sqlite:"
	if s.postgres {
		mark = "-- postgres:"
	}
	if _, err := tx.ExecContext(ctx, strings.ReplaceAll(string(text), mark, "")); err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO migrations (name) VALUES ($1)`, name)
	return err
}
