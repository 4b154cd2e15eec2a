package engine

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/weir/weir/internal/memstore"
	"github.com/weir/weir/internal/policy"
)

// savePace bounds the bytes a second that saving writes, so a large file is saved less often.
const savePace = 20 << 20

// A saver keeps memory counters in a file. It holds a lock beside that file,
// because two processes would overwrite each other's counts.
type saver struct {
	path string
	lock *flock.Flock
	log  *slog.Logger
	// failing is set while the file is behind because saves fail.
	failing bool
	// due is the earliest time for the next save.
	due time.Time
}

// openSaver also returns the counters that were saved, or nil if there are none.
func openSaver(p *policy.Policy, log *slog.Logger) (*saver, *memstore.Store, error) {
	path := filepath.Join(p.DataDir, p.Namespace+".counters")
	s := &saver{path: path, lock: flock.New(path + ".lock"), log: log}
	if err := os.MkdirAll(p.DataDir, 0o700); err != nil {
		return nil, nil, fmt.Errorf("data_dir: %w", err)
	}
	if locked, err := s.lock.TryLock(); err != nil {
		return nil, nil, fmt.Errorf("data_dir: %w", err)
	} else if !locked {
		return nil, nil, fmt.Errorf("another Weir is saving its counters to %s: give this one its own data_dir or namespace", path)
	}
	store, err := s.restore(p.Limits)
	if err != nil {
		return nil, nil, errors.Join(err, s.lock.Close())
	}
	return s, store, nil
}

func (s *saver) restore(limits []*policy.Limit) (*memstore.Store, error) {
	snapshot, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading saved counters: %w", err)
	}
	store, dropped, err := memstore.Restore(snapshot, limits, memstore.Options{})
	if errors.Is(err, memstore.ErrNewer) {
		return nil, fmt.Errorf("%s: %w: run that version, or move the file away to start afresh", s.path, err)
	} else if err != nil {
		aside := s.path + ".damaged-" + time.Now().UTC().Format("20060102T150405Z")
		s.log.Error("the snapshot of counters is damaged: it is set aside, and every balance starts full", "reason", err, "moved_to", aside)
		return nil, os.Rename(s.path, aside)
	}
	for _, identity := range dropped {
		s.log.Warn("saved counters are dropped, because their limit is gone or its per, unit or shape changed", "limit", identity)
	}
	return store, nil
}

// saveChanges logs a run of failures once.
func (s *saver) saveChanges(store *memstore.Store) {
	began := time.Now()
	if began.Before(s.due) || !s.failing && !store.Changed() {
		return
	}
	err := s.save(store)
	if file, err := os.Stat(s.path); err == nil {
		s.due = began.Add(time.Duration(file.Size()/(savePace/1000)) * time.Millisecond)
	}
	if err != nil && !s.failing {
		s.log.Error("cannot save counters: a restart now would forget what was spent since the last save", "error", err)
	} else if err == nil && s.failing {
		s.log.Info("counters are being saved again")
	}
	s.failing = err != nil
}

// save replaces the file in one step. The draft has one name, so crashes leave no pile of them.
func (s *saver) save(store *memstore.Store) error {
	draft, err := os.OpenFile(s.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(store.Save(draft), draft.Sync(), draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	if err := os.Rename(draft.Name(), s.path); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(s.path)); err == nil {
		_, _ = dir.Sync(), dir.Close() // so that a power cut keeps the new name, where a folder can be synced
	}
	return nil
}

func (s *saver) close(store *memstore.Store) error {
	if err := errors.Join(s.save(store), s.lock.Close()); err != nil {
		return fmt.Errorf("saving counters: %w", err)
	}
	return nil
}
