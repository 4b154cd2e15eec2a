package server

import (
	"context"
	"io"
	"net/http"

	"golang.org/x/sync/semaphore"
)

// A JSON body can decode to a hundred times its size, so only largeBodies of those over smallBody are taken at once.
const smallBody, largeBodies = 16 << 10, 4

// rationed makes requests with large bodies take turns. The rest of such a body stays unread until its turn.
func rationed(next http.Handler) http.Handler {
	turns := semaphore.NewWeighted(largeBodies)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength < 0 || r.ContentLength > smallBody {
			body := &rationedBody{ReadCloser: r.Body, ctx: r.Context(), turns: turns}
			defer body.endTurn()
			r = r.WithContext(r.Context())
			r.Body = body
		}
		next.ServeHTTP(w, r)
	})
}

type rationedBody struct {
	io.ReadCloser
	ctx     context.Context
	turns   *semaphore.Weighted
	read    int
	hasTurn bool
}

func (b *rationedBody) Read(p []byte) (int, error) {
	if b.read > smallBody && !b.hasTurn {
		if err := b.turns.Acquire(b.ctx, 1); err != nil {
			return 0, err
		}
		b.hasTurn = true
	}
	n, err := b.ReadCloser.Read(p)
	b.read += n
	return n, err
}

func (b *rationedBody) endTurn() {
	if b.hasTurn {
		b.turns.Release(1)
	}
}
