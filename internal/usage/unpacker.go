package usage

import (
	"bytes"
	"io"
	"sync"

	"github.com/weir/weir/internal/coding"
)

const (
	// maxHeld is the longest compressed reply that is kept until it ends, which takes no goroutine.
	maxHeld = 4 << 10
	// A compressed reply may unpack to freeDecoded bytes, and maxExpansion more for
	// each that it sends, which is past the best that gzip can do.
	freeDecoded  = 16 << 20
	maxExpansion = 1100
)

// An unpacker decodes a compressed reply for its Reader. Decoders pull and replies
// are pushed, so a long one takes a goroutine, which owns the Reader until it reports on whole.
type unpacker struct {
	coding string
	held   []byte
	pipe   *io.PipeWriter
	whole  chan bool
}

func (u *unpacker) write(r *Reader, p []byte) {
	if u.pipe == nil {
		if len(u.held)+len(p) <= maxHeld {
			u.held = append(u.held, p...)
			return
		}
		rest, pipe := io.Pipe()
		u.pipe, u.whole = pipe, make(chan bool, 1)
		go func() {
			defer rest.Close()
			u.whole <- u.decode(r, io.MultiReader(bytes.NewReader(u.held), rest))
		}()
	}
	// An error means that decode has given up, and has said so on whole.
	_, _ = u.pipe.Write(p)
}

// end reports whether the reply came to a proper end.
func (u *unpacker) end(r *Reader) bool {
	if u.pipe == nil {
		return u.decode(r, bytes.NewReader(u.held))
	}
	u.pipe.Close()
	return <-u.whole
}

var buffers = sync.Pool{New: func() any { return new([8 << 10]byte) }}

func (u *unpacker) decode(r *Reader, packed io.Reader) (whole bool) {
	source := &counting{Reader: packed}
	plain, err := coding.NewReader(u.coding, source)
	if err != nil {
		return false
	}
	defer plain.Close()
	buffer := buffers.Get().(*[8 << 10]byte)
	defer buffers.Put(buffer)
	for r.size <= freeDecoded+maxExpansion*source.n {
		n, err := plain.Read(buffer[:])
		if r.scan(buffer[:n]); err != nil {
			return err == io.EOF
		}
	}
	return false
}

// counting counts the bytes that are read through it.
type counting struct {
	io.Reader
	n int64
}

func (c *counting) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.n += int64(n)
	return n, err
}
