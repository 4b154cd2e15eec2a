package mirror

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

// The reasons for which a key is not accepted.
var (
	ErrUnknown     = errors.New("the key is unknown or revoked")
	ErrEnded       = errors.New("the key has expired or was rotated out")
	ErrUnavailable = errors.New("the records cannot be reached")
)

// A Mirror owns a node's connection to the records, and its copy of them.
type Mirror struct {
	opener records.Opener
	log    *slog.Logger
	policy atomic.Pointer[policy.Policy]
	copy   atomic.Pointer[contents]

	// opened is nil until the records are needed or are found to exist.
	opened  atomic.Pointer[connection]
	opening sync.Mutex

	born    time.Time
	readAt  atomic.Int64 // since born: the start of the last round that succeeded
	failing atomic.Bool
	blind   atomic.Bool
	next    atomic.Pointer[round]
	wake    chan struct{}
	used    chan string

	closed  <-chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup
}

type connection struct {
	records.Store
	place string
}

type contents struct {
	keys      keys.Table
	overrides override.Table
	position  records.Position // belongs to the goroutine that makes rounds
}

// New opens the records if the policy needs them, or if their SQLite file
// exists, and reads them. Otherwise it opens nothing, and watches for that file.
func New(p *policy.Policy, opener records.Opener, log *slog.Logger) (*Mirror, error) {
	ctx, stop := context.WithCancel(context.Background())
	m := &Mirror{
		opener: opener, log: log, born: time.Now(), closed: ctx.Done(), stop: stop,
		wake: make(chan struct{}, 1), used: make(chan string, usesPerFlush),
	}
	m.policy.Store(p)
	m.copy.Store(new(contents))
	m.next.Store(newRound())
	if _, err := m.Store(p.Records != ""); err != nil {
		stop()
		return nil, err
	}
	m.makeRound(ctx)
	m.blind.Store(m.failing.Load())
	m.running.Go(func() { m.follow(ctx) })
	m.running.Go(func() { m.writeUses(ctx) })
	return m, nil
}

// Prepare opens the records if a new policy is the first to need them. It fails
// if they are open and the policy would move them. The caller may still discard the policy.
func (m *Mirror) Prepare(p *policy.Policy) error {
	c, err := m.connect(p, p.Records != "")
	if c != nil && c.place != place(p) {
		return errors.New("records, namespace and data_dir cannot change while the records are open; restart to move them")
	}
	return err
}

// Use puts a prepared policy in force.
func (m *Mirror) Use(p *policy.Policy) { m.policy.Store(p) }

// Store returns the records. If there are none yet, it makes them or returns nil.
func (m *Mirror) Store(create bool) (records.Store, error) {
	c, err := m.connect(m.policy.Load(), create)
	if c == nil {
		return nil, err
	}
	return c.Store, nil
}

// Opened returns the records if they are open, and otherwise nil.
func (m *Mirror) Opened() records.Store {
	if c := m.opened.Load(); c != nil {
		return c.Store
	}
	return nil
}

func (m *Mirror) connect(p *policy.Policy, create bool) (*connection, error) {
	if c := m.opened.Load(); c != nil {
		return c, nil
	}
	if !create && !Exists(p) {
		return nil, nil
	}
	m.opening.Lock()
	defer m.opening.Unlock()
	select {
	case <-m.closed:
		return nil, ErrUnavailable
	default:
	}
	if m.opened.Load() == nil {
		s, err := m.opener(p, m.log)
		if err != nil {
			return nil, err
		}
		m.opened.Store(&connection{s, place(p)})
	}
	return m.opened.Load(), nil
}

// Exists reports whether a policy may have records: it names a server, or its SQLite file has been made.
func Exists(p *policy.Policy) bool {
	if !records.InFile(p) {
		return true
	}
	_, err := os.Stat(records.File(p))
	return err == nil
}

func place(p *policy.Policy) string {
	if records.InFile(p) {
		return records.File(p)
	}
	return p.Records + " " + p.Namespace
}

// Check finds the key that a secret belongs to. A key in the copy costs no query
// and no allocation. Any other waits for the next round, a second at most.
func (m *Mirror) Check(ctx context.Context, secret string) (*keys.Entry, error) {
	hash, age := keys.Hash(secret), time.Since(m.born)
	believed := m.believed(age)
	e := m.copy.Load().keys.Find(&hash)
	if e == nil || !believed {
		if !believed && m.failing.Load() || m.Sync(ctx) != nil {
			return nil, ErrUnavailable
		}
		if e = m.copy.Load().keys.Find(&hash); e == nil {
			return nil, ErrUnknown
		}
	}
	if e.Ended() {
		return nil, ErrEnded
	}
	e.NoteUse(age, m.used)
	return e, nil
}

func (m *Mirror) believed(age time.Duration) bool {
	readAt := time.Duration(m.readAt.Load())
	return readAt != 0 && age-readAt < m.policy.Load().Keys.Grace
}

// Blind reports that the records have been out of reach ever since the start,
// so that there may be overrides, blocks among them, that the copy lacks.
func (m *Mirror) Blind() bool { return m.blind.Load() }

// Knows reports whether a secret is in the copy as it stands.
func (m *Mirror) Knows(secret string) bool {
	hash := keys.Hash(secret)
	return m.copy.Load().keys.Find(&hash) != nil
}

// Override is [override.Table.Apply] on the copy.
func (m *Mirror) Override(l *policy.Limit, rule *meter.Rule, key string) (_ *meter.Rule, _ string, blocked bool) {
	return m.copy.Load().overrides.Apply(l, rule, key)
}

// Close writes the last uses, and closes the records.
func (m *Mirror) Close() error {
	m.stop()
	m.running.Wait()
	m.opening.Lock()
	defer m.opening.Unlock()
	if c := m.opened.Load(); c != nil {
		return c.Close()
	}
	return nil
}
