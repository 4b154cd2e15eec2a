package egress

import (
	"net/http"
	"strings"
	"sync"
)

// A reply has its buffer for as long as it lasts. Streams of events are many
// and long, and get small ones; a download gets a large one, for fewer system calls.
var small, medium, large = poolOf(2 << 10), poolOf(32 << 10), poolOf(256 << 10)

func poolOf(size int) *sync.Pool {
	return &sync.Pool{New: func() any { return new(make([]byte, size)) }}
}

// A replyBuffer is the [httputil.BufferPool] of one call.
type replyBuffer struct {
	pool *sync.Pool
	lent *[]byte
}

func (b *replyBuffer) choose(resp *http.Response) error {
	switch {
	case resp.ContentLength > 8<<20:
		b.pool = large
	case strings.HasPrefix(resp.Header.Get("Content-Type"), "text/event-stream"):
		b.pool = small
	default:
		b.pool = medium
	}
	return nil
}

func (b *replyBuffer) Get() []byte {
	b.lent = b.pool.Get().(*[]byte)
	return *b.lent
}

func (b *replyBuffer) Put([]byte) { b.pool.Put(b.lent) }
