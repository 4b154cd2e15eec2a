package sqlstore

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/testbed"
)

// A database makes policies that name it, each with a namespace of its own.
type database func(t *testing.T) *policy.Policy

// onBothDatabases runs each test on SQLite and on one PostgreSQL server.
func onBothDatabases(t *testing.T, tests map[string]func(*testing.T, database)) {
	t.Parallel()
	for name, url := range map[string]string{"sqlite": "sqlite", "postgres": testbed.StartPostgres(t).URL} {
		db := func(t *testing.T) *policy.Policy {
			return &policy.Policy{Records: url, DataDir: t.TempDir(), Namespace: "N-" + rand.Text()}
		}
		for behaviour, test := range tests {
			t.Run(name+"/"+behaviour, func(t *testing.T) { test(t, db) })
		}
	}
}

func mustOpen(t *testing.T, p *policy.Policy) *store {
	t.Helper()
	s, err := Open(p, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s.(*store)
}

func sampleKey(id string) records.Key {
	return records.Key{ID: id, Hash: sha256.Sum256([]byte(id)), Tenant: "acme", Scopes: []string{}, Created: time.UnixMilli(1e12).UTC()}
}

func addKeys(t *testing.T, s *store, keys ...records.Key) {
	t.Helper()
	if n, err := s.AddKeys(t.Context(), records.Event{Action: "key.create", Subject: keys[0].ID}, keys); err != nil || n != len(keys) {
		t.Errorf("added %d keys of %d: %v", n, len(keys), err)
	}
}

func TestNodesThatStartTogetherAllSucceed(t *testing.T) {
	onBothDatabases(t, map[string]func(*testing.T, database){
		"on an empty database": func(t *testing.T, db database) {
			p := db(t)
			var nodes sync.WaitGroup
			for i := range 8 {
				nodes.Go(func() {
					s, err := Open(p, nil)
					if err != nil {
						t.Error(err)
						return
					}
					defer s.Close()
					addKeys(t, s.(*store), sampleKey(string(rune('a'+i))))
				})
			}
			nodes.Wait()
			if keys, err := mustOpen(t, p).ListKeys(t.Context(), "", records.Page{Size: 100}); len(keys) != 8 {
				t.Errorf("got %d keys, %v", len(keys), err)
			}
		},
		"on the first schema, whose keys stay": func(t *testing.T, db database) {
			p := db(t)
			old := mustOpen(t, p)
			addKeys(t, old, sampleKey("a"))
			if _, err := old.write.Exec(`DROP TABLE calls; DROP TABLE call_parts; DROP TABLE call_bytes; DELETE FROM migrations WHERE name > '0002'`); err != nil {
				t.Fatal(err)
			}
			s := mustOpen(t, p)
			_, noCalls := s.write.Exec(`DELETE FROM calls`)
			if _, err := s.Key(t.Context(), "a"); err != nil || noCalls != nil {
				t.Error(err, noCalls)
			}
		},
		"unless a newer Weir has been there": func(t *testing.T, db database) {
			p := db(t)
			if _, err := mustOpen(t, p).write.Exec(`INSERT INTO migrations (name) VALUES ('999_later.sql')`); err != nil {
				t.Fatal(err)
			}
			if _, err := Open(p, nil); !errors.Is(err, errNewerSchema) {
				t.Errorf("got %v", err)
			}
		},
		"and namespaces stay apart": func(t *testing.T, db database) {
			first := db(t)
			second := *first
			second.Namespace += "2"
			addKeys(t, mustOpen(t, first), sampleKey("a"))
			if _, err := mustOpen(t, &second).Key(t.Context(), "a"); !errors.Is(err, records.ErrNotFound) {
				t.Errorf("got %v", err)
			}
		},
	})
}

func TestSQLiteIsPrivateAndDurable(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd? #name%20")
	s := mustOpen(t, &policy.Policy{DataDir: dir, Namespace: "weir"})
	addKeys(t, s, sampleKey("a"))
	for _, name := range []string{"", "weir.db", "weir.db-wal", "weir.db-shm"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%q: %v, %v", name, info, err)
		}
	}
	var synchronous int
	if err := s.write.QueryRow(`PRAGMA synchronous`).Scan(&synchronous); synchronous != 2 {
		t.Errorf("synchronous is %d, not FULL: %v", synchronous, err)
	}
}

func TestARestoredSQLiteFileIsMadePrivate(t *testing.T) {
	dir := t.TempDir()
	file := testbed.WriteFile(t, dir, "weir.db", "")
	addKeys(t, mustOpen(t, &policy.Policy{DataDir: dir, Namespace: "weir"}), sampleKey("a"))
	for _, name := range []string{file, file + "-wal", file + "-shm", file + ".lock"} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%q: %v, %v", name, info, err)
		}
	}
}

func TestADeletedSQLiteFileIsAnOutage(t *testing.T) {
	p := &policy.Policy{DataDir: t.TempDir(), Namespace: "weir"}
	s := mustOpen(t, p)
	if err := os.RemoveAll(p.DataDir); err != nil {
		t.Fatal(err)
	}
	mustOpen(t, p)
	if _, err := s.Changes(t.Context(), records.Position{}, nil, nil); err == nil || !strings.Contains(err.Error(), "restart") {
		t.Errorf("got %v", err)
	}
}

func TestPostgresMayBeDownAtTheStartAndStillCommitsToDisk(t *testing.T) {
	t.Parallel()
	server := testbed.StartPostgres(t, "synchronous_commit=off")
	_, port, _ := strings.Cut(server.Addr, ":")
	for _, url := range []string{
		strings.Replace(server.URL, server.Password, "wrong"+server.Password, 1),
		strings.Replace(server.URL, "/postgres?", "/absent?", 1),
		"postgres://127.0.0.1:" + port + "/" + server.Password + "@" + server.Addr,
		"postgres://weir:%zz" + server.Password + "@" + server.Addr,
	} {
		if _, err := Open(&policy.Policy{Records: url, Namespace: "weir"}, nil); err == nil || strings.Contains(err.Error(), server.Password) {
			t.Errorf("a URL that can never work got %v", err)
		}
	}

	server.Stop()
	s := mustOpen(t, &policy.Policy{Records: server.URL, Namespace: "weir"})
	if _, err := s.Key(t.Context(), "a"); err == nil || errors.Is(err, records.ErrNotFound) || strings.Contains(err.Error(), server.Password) {
		t.Errorf("while it is down: %v", err)
	}
	server.Start()
	addKeys(t, s, sampleKey("a"))
	var commits string
	if err := s.write.QueryRow(`SHOW synchronous_commit`).Scan(&commits); commits != "on" {
		t.Errorf("synchronous_commit is %q, %v", commits, err)
	}
}
