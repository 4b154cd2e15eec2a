package server

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/internal/held"
)

const (
	// A JSON body can decode to a hundred times its size, so only largeBodies of those over smallBody are taken at once.
	smallBody, largeBodies = 16 << 10, 4
	// readAhead covers the largest body that these listeners take, and roomAhead is for all bodies together.
	readAhead, roomAhead = 1 << 20, 128 << 20
)

// rationed makes requests with large bodies take turns. A body arrives before its turn, so a slow
// sender holds none, and one that waits does not use up the window of an HTTP/2 connection.
func rationed(next http.Handler) http.Handler {
	turns, room := semaphore.NewWeighted(largeBodies), semaphore.NewWeighted(roomAhead)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength < 0 || r.ContentLength > smallBody {
			body := &rationedBody{ReadCloser: r.Body, ctx: r.Context(), turns: turns, ahead: held.Body{Room: room}}
			defer body.release()
			r = r.WithContext(r.Context())
			r.Body = body
		}
		next.ServeHTTP(w, r)
	})
}

// A rationedBody takes nothing until it is read, so a caller who is refused unheard holds up nobody.
type rationedBody struct {
	io.ReadCloser
	ctx     context.Context
	turns   *semaphore.Weighted
	read    int
	ahead   held.Body
	unread  bytes.Reader // of ahead
	hasTurn bool
	err     error
}

func (b *rationedBody) Read(p []byte) (int, error) {
	if b.read > smallBody && !b.hasTurn && b.err == nil {
		if _, b.err = io.CopyBuffer(&b.ahead, io.LimitReader(b.ReadCloser, readAhead), make([]byte, smallBody)); b.err == nil {
			b.err = b.turns.Acquire(b.ctx, 1)
		}
		b.hasTurn = b.err == nil
		b.unread.Reset(b.ahead.Bytes())
	}
	if b.err != nil {
		return 0, b.err
	} else if b.unread.Len() > 0 {
		return b.unread.Read(p)
	}
	n, err := b.ReadCloser.Read(p)
	b.read += n
	return n, err
}

func (b *rationedBody) release() {
	b.ahead.Release()
	if b.hasTurn {
		b.turns.Release(1)
	}
}
