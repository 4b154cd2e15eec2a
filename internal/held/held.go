// Package held keeps request bodies in memory, under one cap for them all.
package held

import (
	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/internal/reply"
)

// A Body takes its share of Room, in bytes, as it arrives. It must be released.
type Body struct {
	Room *semaphore.Weighted
	data []byte
}

// Write never waits: with no room, it returns [reply.ErrNoRoom].
func (b *Body) Write(p []byte) (int, error) {
	if !b.Room.TryAcquire(int64(len(p))) {
		return 0, reply.ErrNoRoom
	}
	b.data = append(b.data, p...)
	return len(p), nil
}

// Bytes returns all that was written.
func (b *Body) Bytes() []byte { return b.data }

// Release gives the room back.
func (b *Body) Release() { b.Room.Release(int64(len(b.data))) }
