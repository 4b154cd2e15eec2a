// Package records is the contract between Weir and its durable store. It holds
// plain types and no SQL, so that a program that needs no records links no
// database driver.
package records

import (
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/weir/weir/internal/policy"
)

// ErrNotFound reports that no record has the name that was given.
var ErrNotFound = errors.New("not found")

// A Store keeps one namespace's records. It is safe for concurrent use, by
// several processes too. A write that returns nil is on disk.
type Store interface {
	Keys
	Overrides
	History
	Replies

	// Close waits for the statements that are running.
	Close() error
}

// An Opener opens the store that a policy names, or its SQLite file if it names
// none. It succeeds while a database server is down: calls then fail until the
// server is back.
type Opener func(*policy.Policy, *slog.Logger) (Store, error)

// File is where a policy's records are when they are in SQLite.
func File(p *policy.Policy) string { return filepath.Join(p.DataDir, p.Namespace+".db") }

// InFile reports whether a policy's records, if it comes to have any, are in SQLite.
func InFile(p *policy.Policy) bool { return p.Records == "" || p.Records == "sqlite" }
