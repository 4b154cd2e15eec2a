// Package sqlstore keeps Weir's records (API keys, overrides, stored replies and
// runs) in SQLite or PostgreSQL. Pass [Open] to weir.WithRecords.
//
// Each namespace has a SQLite file or a PostgreSQL schema to itself, so that no
// statement can reach another policy's records, and each is upgraded alone.
// Both databases run the same statements.
package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

type store struct {
	// SQLite has one writer, so there write is a single connection, for which
	// callers queue, and read is a pool. On PostgreSQL they are one pool.
	read, write *sql.DB
	postgres    bool
	// schema is the namespace's PostgreSQL schema, quoted.
	schema string
	// file is the path of the SQLite database, and opened is what was there.
	file   string
	opened fs.FileInfo
	// partReaders leaves a quarter of the connections to other reads. It serves in
	// order, where the pool picks at random and so starves some of a crowd.
	partReaders *semaphore.Weighted
	// room is records.Room.
	room func(path string) (free, reserved int64)
	// now is an SQL expression for the database's clock, in Unix milliseconds.
	now string
	log *slog.Logger

	statements sync.Map // prepared, by pool, text and number of rows

	migrated  atomic.Bool
	migrating chan struct{} // a lock that a context can give up on
}

// Open opens the policy's records and brings their tables up to date. Any
// number of processes may do so at once. If PostgreSQL cannot be reached, Open
// succeeds, and the tables are brought up to date when it returns.
func Open(p *policy.Policy, log *slog.Logger) (records.Store, error) {
	if log == nil {
		log = slog.Default()
	}
	s := &store{log: log, room: records.Room, migrating: make(chan struct{}, 1)}
	var err error
	if records.InFile(p) {
		err = s.openSQLite(records.File(p))
	} else {
		err = s.openPostgres(p.Records, p.Namespace)
	}
	if err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("records: %w", err)
	}
	s.partReaders = semaphore.NewWeighted(int64(s.read.Stats().MaxOpenConnections) * 3 / 4)
	return s, nil
}

func (s *store) Close() error {
	if s.write == nil {
		return nil
	}
	return errors.Join(s.read.Close(), s.write.Close())
}

// ready must succeed before any statement is run. After the first time it costs one atomic load.
func (s *store) ready(ctx context.Context) error {
	if s.migrated.Load() {
		return nil
	}
	select {
	case s.migrating <- struct{}{}:
		defer func() { <-s.migrating }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.migrated.Load() {
		return nil
	}
	err := s.migrate(ctx)
	s.migrated.Store(err == nil)
	return err
}

// transact runs f in a transaction, which it commits unless f fails. On SQLite
// the transaction has the database to itself; on PostgreSQL it reads committed rows.
func (s *store) transact(ctx context.Context, f func(*sql.Tx) error) error {
	if err := s.ready(ctx); err != nil {
		return err
	}
	return inTransaction(ctx, s.write, f)
}

func inTransaction(ctx context.Context, db *sql.DB, f func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// A querier is a pool or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// each runs a query and calls f at each of its rows.
func each(ctx context.Context, q querier, f func(*sql.Rows) error, query string, args ...any) error {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	return eachRow(rows, f)
}

func eachRow(rows *sql.Rows, f func(*sql.Rows) error) error {
	defer rows.Close()
	for rows.Next() {
		if err := f(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// collect runs a query and scans each of its rows.
func collect[T any](ctx context.Context, q querier, scan func(*sql.Rows, *T) error, query string, args ...any) ([]T, error) {
	all := []T{}
	err := each(ctx, q, func(r *sql.Rows) error {
		all = append(all, *new(T))
		return scan(r, &all[len(all)-1])
	}, query, args...)
	if err != nil {
		return nil, err
	}
	return all, nil
}
