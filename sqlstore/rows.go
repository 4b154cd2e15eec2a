package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
)

// rowsAtOnce is the most rows that one statement takes on SQLite.
const rowsAtOnce = 32

// A bulk is a statement over many rows of values. In its text {now} is the
// clock, {rows} a table of the values with the columns column1, column2 and so
// on, and {listed} a test for being one of them. PostgreSQL gets an array for
// each column, and so one round trip; SQLite gets a list of VALUES.
type bulk struct {
	text string
	// columns has a letter for each: b for bytes, i for an int64, t for text.
	columns string
}

type bulkKey struct {
	db   *sql.DB
	bulk *bulk
	rows int
}

// spell is the statement for n rows.
func (s *store) spell(b *bulk, n int) string {
	row := "(" + strings.Repeat(",?", len(b.columns))[1:] + ")"
	rows := "(VALUES " + strings.Repeat(","+row, n)[1:] + ")"
	listed := "IN (" + strings.Repeat(",?", n)[1:] + ")"
	if s.postgres {
		var arrays, names []string
		for i, c := range b.columns {
			arrays = append(arrays, fmt.Sprintf("$%d::%s[]", i+1, map[rune]string{'b': "bytea", 'i': "bigint", 't': "text"}[c]))
			names = append(names, fmt.Sprint("column", i+1))
		}
		rows = "unnest(" + strings.Join(arrays, ",") + ") AS v(" + strings.Join(names, ",") + ")"
		listed = "= ANY($1)"
	}
	// As a subquery the clock is read once, not once a row.
	return strings.NewReplacer("{now}", "(SELECT "+s.now+")", "{rows}", rows, "{listed}", listed).Replace(b.text)
}

// A session runs bulk statements on a pool, or in one of its transactions.
type session struct {
	*store
	db *sql.DB
	tx *sql.Tx
	// unprepared are the statements that the transaction had to parse for itself.
	unprepared []bulkKey
}

// inBulk runs f in a transaction.
func (s *store) inBulk(ctx context.Context, f func(*session) error) error {
	c := &session{store: s, db: s.write}
	err := s.transact(ctx, func(tx *sql.Tx) error {
		c.tx = tx
		return f(c)
	})
	// Preparing needs a connection, and the transaction had SQLite's only one.
	c.prepare(ctx)
	return err
}

// prepare keeps statements for the next time. If it cannot, they are parsed again then.
func (c *session) prepare(ctx context.Context) {
	for _, key := range c.unprepared {
		if stmt, err := c.db.PrepareContext(ctx, c.spell(key.bulk, key.rows)); err == nil {
			if _, lost := c.statements.LoadOrStore(key, stmt); lost {
				_ = stmt.Close()
			}
		}
	}
}

// run gives b the values, row after row, and calls scan for each row that it returns.
func (c *session) run(ctx context.Context, b *bulk, values []any, scan func(*sql.Rows) error) error {
	if len(values) == 0 {
		return nil
	}
	if c.postgres {
		return c.query(ctx, bulkKey{c.db, b, 1}, arrays(b.columns, values), scan)
	}
	for some := range slices.Chunk(values, rowsAtOnce*len(b.columns)) {
		// The driver would start a goroutine for each step to watch the context, and these steps are short.
		if err := c.query(context.WithoutCancel(ctx), bulkKey{c.db, b, len(some) / len(b.columns)}, some, scan); err != nil {
			return err
		}
	}
	return nil
}

func (c *session) query(ctx context.Context, key bulkKey, args []any, scan func(*sql.Rows) error) (err error) {
	var rows *sql.Rows
	switch stmt, prepared := c.statements.Load(key); {
	case prepared && c.tx != nil:
		rows, err = c.tx.StmtContext(ctx, stmt.(*sql.Stmt)).QueryContext(ctx, args...)
	case prepared:
		rows, err = stmt.(*sql.Stmt).QueryContext(ctx, args...)
	default:
		var q querier = c.db
		if c.tx != nil {
			q = c.tx
		}
		c.unprepared = append(c.unprepared, key)
		rows, err = q.QueryContext(ctx, c.spell(key.bulk, key.rows), args...)
	}
	if err != nil {
		return err
	}
	return eachRow(rows, scan)
}

// arrays turns rows into columns.
func arrays(columns string, values []any) []any {
	args := make([]any, len(columns))
	for i, c := range columns {
		switch c {
		case 'b':
			args[i] = column[[]byte](values[i:], len(columns))
		case 'i':
			args[i] = column[int64](values[i:], len(columns))
		default:
			args[i] = column[string](values[i:], len(columns))
		}
	}
	return args
}

func column[T any](values []any, stride int) []T {
	all := make([]T, 0, len(values)/stride+1)
	for i := 0; i < len(values); i += stride {
		all = append(all, values[i].(T))
	}
	return all
}
