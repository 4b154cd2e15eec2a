package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	_ "modernc.org/sqlite" // the driver
)

const (
	sqliteReaders = 4
	// sqliteOptions wait for another process's write, and put each commit on disk before it returns.
	sqliteOptions = "_busy_timeout=10000&_journal_mode=WAL&_synchronous=FULL&_foreign_keys=1" +
		"&_pragma=fullfsync(1)&_pragma=journal_size_limit(67108864)&_pragma=temp_store(memory)&_pragma=wal_autocheckpoint(10000)"
)

func (s *store) openSQLite(file string) (err error) {
	s.now = "CAST(unixepoch('subsec') * 1000 AS BIGINT)"
	if file, err = filepath.Abs(file); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	// SQLite's switch to WAL fails at once, in place of waiting, if another process is making it too.
	lock := flock.New(file + ".lock")
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		return fmt.Errorf("locking %s: %w", lock.Path(), err)
	}
	defer lock.Close()
	if err := createPrivate(file); err != nil {
		return err
	}
	s.file = file
	keepPrivate(file)
	if s.opened, err = os.Stat(file); err != nil {
		return err
	}

	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(file), "/"), RawQuery: sqliteOptions}
	if s.read, err = sql.Open("sqlite", uri.String()+"&_query_only=1"); err != nil {
		return err
	}
	if s.write, err = sql.Open("sqlite", uri.String()+"&_txlock=immediate"); err != nil {
		return err
	}
	s.read.SetMaxOpenConns(sqliteReaders)
	s.read.SetMaxIdleConns(sqliteReaders)
	s.write.SetMaxOpenConns(1)
	if err := s.ready(ctx); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// createPrivate makes the file if there is none. SQLite gives its log the same
// mode. A file that exists is not opened, since closing it again would drop the
// locks that this process holds on it.
func createPrivate(file string) error {
	f, err := os.OpenFile(file, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return f.Close()
}

// keepPrivate shuts others out of a database that was copied in, as a backup is.
// It cannot change another user's files, and leaves those as they are.
func keepPrivate(file string) {
	for _, name := range []string{file, file + "-wal", file + "-shm"} {
		if info, err := os.Stat(name); err == nil && info.Mode().Perm()&0o077 != 0 {
			_ = os.Chmod(name, info.Mode().Perm()&0o700)
		}
	}
}

// diskFull reports that SQLite is down to the disk's reserve. The file never shrinks, so the
// pages that a sweep has freed count as room, but for half of the reserve: the log cannot use them.
func (c *session) diskFull(ctx context.Context) bool {
	if c.postgres {
		return false
	}
	free, reserved := c.room(c.file)
	if free >= reserved || free < reserved/2 {
		return free < reserved
	}
	var unused int64
	err := c.tx.QueryRowContext(ctx, `SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size`).Scan(&unused)
	return err != nil || free+unused < reserved
}

// checkFile fails once the database has been deleted or replaced. Open
// connections would go on reading the old one, and never hear of a revocation.
func (s *store) checkFile() error {
	if s.postgres {
		return nil
	}
	now, err := os.Stat(s.file)
	if err == nil && !os.SameFile(now, s.opened) {
		return fmt.Errorf("%s was replaced while it was open; restart Weir", s.file)
	}
	return err
}
