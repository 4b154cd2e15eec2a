package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	postgresConnections = 16
	// longestName is where PostgreSQL cuts a name short, which would join two namespaces.
	longestName = 63
)

func (s *store) openPostgres(url, namespace string) error {
	config, err := pgx.ParseConfig(url)
	if err != nil || strayAt(url) {
		// The driver's error quotes the URL, and cannot find the password in a malformed one.
		return errors.New("the PostgreSQL URL cannot be used: write postgres://user:password@host/database, " +
			"escape the password's punctuation, and check its options and the files that they name")
	}
	schema := "weir"
	if namespace != "weir" {
		schema = "weir_" + namespace
	}
	if len(schema) > longestName {
		return fmt.Errorf("namespace %q is too long for PostgreSQL: use at most %d bytes", namespace, longestName-len("weir_"))
	}
	s.postgres, s.schema = true, pgx.Identifier{schema}.Sanitize()
	s.now = "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)"
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 3*time.Second)
	params := config.RuntimeParams
	params["search_path"] = s.schema
	params["application_name"] = cmp.Or(params["application_name"], "weir")
	// A node that freezes in a transaction must not hold its locks for ever.
	params["idle_in_transaction_session_timeout"] = "15s"
	// A prepared plan that was made while a table was tiny would go on scanning it as it grows.
	params["enable_seqscan"], params["jit"] = "off", "off"

	s.write = stdlib.OpenDB(*config, stdlib.OptionAfterConnect(commitToDisk))
	s.write.SetMaxOpenConns(postgresConnections)
	s.write.SetMaxIdleConns(postgresConnections)
	s.write.SetConnMaxIdleTime(5 * time.Minute)
	s.write.SetConnMaxLifetime(time.Hour)
	s.read = s.write

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	err = s.ready(ctx)
	if err != nil && !needsOperator(err) {
		s.log.Warn("records: PostgreSQL cannot be reached, and will be tried again when it is needed", "error", err)
		return nil
	}
	return err
}

// commitToDisk overrules a server that acknowledges commits early, and could so forget
// a claim whose call was made. A setting that waits for the disk, or for more, stays.
func commitToDisk(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, `SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`)
	return err
}

// strayAt reports an @ that does not end the password. It comes of a password
// with a bare / ? # or @, part of which would pass for a host or a database, and be logged as one.
func strayAt(url string) bool {
	_, rest, _ := strings.Cut(url, "://")
	last := strings.LastIndexByte(rest, '@')
	return last >= 0 && strings.ContainsAny(rest[:last], "/?#@")
}

// needsOperator reports an error that waiting will not mend: a wrong password
// (class 28), no such database (3D), a missing privilege (42) or a newer schema.
func needsOperator(err error) bool {
	if server, ok := errors.AsType[*pgconn.PgError](err); ok {
		return strings.HasPrefix(server.Code, "28") || strings.HasPrefix(server.Code, "3D") || strings.HasPrefix(server.Code, "42")
	}
	return errors.Is(err, errNewerSchema)
}
