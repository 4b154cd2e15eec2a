package mirror

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/internal/records"
)

const (
	interval = 250 * time.Millisecond
	// pause follows each round, and failedPause one that failed.
	pause, failedPause = 10 * time.Millisecond, 100 * time.Millisecond
	// patience is how long a request waits for a round.
	patience = time.Second
	// silence is how long a round waits for the database to say anything more.
	silence = 5 * time.Second
)

type round struct {
	done chan struct{}
	err  error
}

func newRound() *round { return &round{done: make(chan struct{})} }

// Sync waits, a second at most, until the copy has every change that was committed before the call.
func (m *Mirror) Sync(ctx context.Context) error {
	r := m.next.Load()
	select {
	case m.wake <- struct{}{}:
	default:
	}
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	select {
	case <-r.done:
		return r.err
	case <-timeout.C:
	case <-m.closed:
	case <-ctx.Done():
	}
	return ErrUnavailable
}

func (m *Mirror) follow(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.wake:
		case <-time.After(interval):
		}
		if m.makeRound(ctx); m.failing.Load() {
			time.Sleep(failedPause)
		} else {
			time.Sleep(pause)
		}
	}
}

func (m *Mirror) makeRound(ctx context.Context) {
	r, began := m.next.Swap(newRound()), time.Since(m.born)
	if r.err = m.refresh(ctx, began); ctx.Err() != nil {
		r.err = ErrUnavailable
	} else if failing := r.err != nil; m.failing.Swap(failing) != failing {
		if failing {
			m.log.Error("records: cannot read keys and overrides", "error", r.err, "grace", m.policy.Load().Keys.Grace)
		} else {
			m.log.Info("records: reading keys and overrides again")
		}
	}
	close(r.done)
}

func (m *Mirror) refresh(ctx context.Context, began time.Duration) error {
	store, err := m.Store(false)
	if store == nil {
		return err
	}
	c := m.copy.Load()
	if err = c.read(ctx, store); errors.Is(err, records.ErrRewound) {
		m.log.Warn("records: the database has another history than before, and is being read afresh")
		c = new(contents)
		err = c.read(ctx, store)
	}
	if err == nil {
		m.copy.Store(c)
		m.readAt.Store(int64(max(began, 1)))
		m.blind.Store(false)
	}
	return err
}

// read may take as long as it needs, so long as rows keep coming.
func (c *contents) read(ctx context.Context, store records.Store) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog, rows := time.AfterFunc(silence, cancel), 0
	defer watchdog.Stop()
	progress := func() {
		if rows++; rows%1024 == 0 {
			watchdog.Reset(silence)
		}
	}
	c.position, err = store.Changes(ctx, c.position,
		func(s *records.Secret) { c.keys.Put(s); progress() },
		func(o *records.Override) { c.overrides.Put(o); progress() })
	if errors.Is(err, context.Canceled) {
		return errors.New("the database did not answer")
	}
	return err
}
