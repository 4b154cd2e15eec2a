package records

import (
	"context"
	"errors"
	"time"
)

// Retention is how long the audit trail keeps an event.
const Retention = 400 * 24 * time.Hour

// ErrRewound reports that a Position is not in the store's history: the database
// was restored from a backup, say. The reader must start again from nothing.
var ErrRewound = errors.New("the records are not the ones that were last read")

// An Event is one change in the audit trail. It holds no secret.
type Event struct {
	// The store sets Revision and At. Revisions rise in the order of their commits.
	Revision int64     `json:"revision"`
	At       time.Time `json:"at"`
	Actor    string    `json:"actor"`
	Action   string    `json:"action"`
	// Subject is the ID of the key or override.
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
}

// A Position is a point in a store's history. The zero Position is its start.
type Position struct {
	Revision int64
	// At tells that revision from one of the same number in another history.
	At int64
}

// A Page asks for at most Size rows, starting after the one that After names.
type Page struct {
	After string
	Size  int
}

// History is the order in which keys and overrides changed.
type History interface {
	// Changes passes on the present state of everything that changed after from,
	// and returns where to go on from. It may pass on the same state twice. When
	// nothing has changed it costs one small query.
	Changes(ctx context.Context, from Position, secret func(*Secret), override func(*Override)) (Position, error)
	// Audit lists the events before a revision, newest first, about one subject or all if that is empty.
	Audit(ctx context.Context, subject string, before int64, size int) ([]Event, error)
	// Note adds an event for something that was done elsewhere.
	Note(ctx context.Context, e Event) error
}
