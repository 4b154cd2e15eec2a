package proxy

import (
	"errors"
	"io"
	"sync"
)

type (
	cup    [2 << 10]byte
	bucket [128 << 10]byte
)

var (
	cups    = sync.Pool{New: func() any { return new(cup) }}
	buckets = sync.Pool{New: func() any { return new(bucket) }}
)

// pour passes a body to put, piece by piece. It holds a large buffer only while
// the pieces are large, so that a quiet stream is cheap to keep open. With
// bulky, it expects the first piece to be.
func pour(body io.Reader, bulky bool, put func(piece []byte, last bool) error) (err error) {
	for last := false; !last && err == nil; bulky = !bulky {
		if bulky {
			b := buckets.Get().(*bucket)
			last, err = pourWith(b[:], body, put)
			buckets.Put(b)
		} else {
			c := cups.Get().(*cup)
			last, err = pourWith(c[:], body, put)
			cups.Put(c)
		}
	}
	return err
}

// pourWith returns at the body's end, or after a piece that suits the other size of buffer.
func pourWith(buffer []byte, body io.Reader, put func([]byte, bool) error) (last bool, err error) {
	for {
		n, readErr := body.Read(buffer)
		if last = errors.Is(readErr, io.EOF); n > 0 {
			err = put(buffer[:n], last)
		}
		if err == nil && !last {
			err = readErr
		}
		if err != nil || last || (n >= len(cup{})) != (len(buffer) > len(cup{})) {
			return last, err
		}
	}
}

func writeTo(w io.Writer) func([]byte, bool) error {
	return func(piece []byte, _ bool) error {
		_, err := w.Write(piece)
		return err
	}
}

// A sizedBody is a body of declared length. It gives io.EOF along with its last
// bytes, and io.ErrUnexpectedEOF if it ends short.
type sizedBody struct {
	from io.Reader
	left int64
}

func (b *sizedBody) Read(p []byte) (int, error) {
	n, err := b.from.Read(p[:min(b.left, int64(len(p)))])
	if b.left -= int64(n); b.left == 0 {
		return n, io.EOF
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
