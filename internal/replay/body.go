package replay

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/reply"
)

const (
	// inMemory is the largest body that does not go to a file.
	inMemory = 64 << 10
	// mostSpooled caps those files together, at this many bodies of the largest size.
	mostSpooled = 128
)

var errSpoolFull = errors.New("the bodies of calls in progress fill their share of the disk, or the disk is nearly full")

// A Body is the whole body of a request, read before the call is made so that
// the call needs its caller no longer.
type Body struct {
	// Digest stands for the whole request.
	Digest Digest
	// Task reports that the body is a JSON object with "mode":"task".
	Task bool

	ledger *Ledger
	data   io.ReaderAt
	size   int64
	file   *os.File
	// spooled is what the file counts against room.
	spooled, room int64
}

// ReadBody reads r's body to its end. Unless it refuses, the result must be closed.
func (l *Ledger) ReadBody(r *http.Request, sizes *policy.Sizes) (*Body, *reply.Refusal) {
	b := &Body{ledger: l, room: mostSpooled * sizes.KeyedBody}
	refusal := b.read(r, sizes.KeyedBody)
	if refusal == nil {
		refusal = b.sum(r, sizes.JSONDepth)
	}
	if refusal != nil {
		b.Close()
		return nil, refusal
	}
	return b, nil
}

func (b *Body) read(r *http.Request, most int64) *reply.Refusal {
	tooLarge := func() *reply.Refusal {
		return reply.TooLarge(fmt.Sprintf("A body that is kept for a retry or a run may be %s at most.", humanize.IBytes(uint64(most))))
	}
	if r.ContentLength > most {
		return tooLarge()
	}
	var source io.Reader = http.NoBody
	if r.Body != nil {
		source = io.LimitReader(r.Body, most+1)
	}
	start, err := io.ReadAll(io.LimitReader(source, inMemory+1))
	b.data, b.size = bytes.NewReader(start), int64(len(start))
	if err == nil && b.size > inMemory {
		b.size, err = io.Copy(spool{b}, io.MultiReader(bytes.NewReader(start), source))
		b.data = b.file
	}
	_, capped := errors.AsType[*http.MaxBytesError](err)
	_, disk := errors.AsType[*os.PathError](err)
	switch {
	case b.size > most || capped:
		return tooLarge()
	case disk || errors.Is(err, errSpoolFull):
		return b.noRoom(err)
	case err != nil:
		return reply.Unread(err)
	}
	return nil
}

func (b *Body) sum(r *http.Request, depth int64) *reply.Refusal {
	var held int64
	if MayBeJSON(r.Header) {
		held = b.size
	}
	var err error
	sum := func() { b.Digest, b.Task, err = digest(r, io.NewSectionReader(b.data, 0, b.size), depth) }
	if refusal := b.ledger.Parse(r.Context(), held, sum); refusal != nil {
		return refusal
	}
	if errors.Is(err, errTooDeep) {
		return reply.Invalid(fmt.Sprintf("The JSON body is nested more than %d deep.", depth))
	} else if err != nil {
		return b.noRoom(err)
	}
	return nil
}

func (b *Body) noRoom(err error) *reply.Refusal {
	b.ledger.warn("cannot keep the body of a keyed call", err)
	return overloaded("There is no room for the request's body now.")
}

// Attach makes the body r's.
func (b *Body) Attach(r *http.Request) {
	r.Body, r.ContentLength, r.TransferEncoding = http.NoBody, b.size, nil
	if b.size > 0 {
		r.Body = io.NopCloser(io.NewSectionReader(b.data, 0, b.size))
	}
}

// Close gives back the body's room on disk.
func (b *Body) Close() {
	b.ledger.spooled.Add(-b.spooled)
	if b.file != nil {
		_ = b.file.Close()
		_ = os.Remove(b.file.Name()) // for Windows, which could not while it was open
	}
}

// spool writes a body's file, which has no name, so that a crash leaves nothing behind.
type spool struct{ *Body }

func (s spool) Write(p []byte) (n int, err error) {
	s.spooled += int64(len(p))
	if s.ledger.spooled.Add(int64(len(p))) > s.room {
		return 0, errSpoolFull
	}
	if s.file == nil {
		if err := os.MkdirAll(s.ledger.dir, 0o700); err != nil {
			return 0, err
		}
		if s.file, err = os.CreateTemp(s.ledger.dir, "body-"); err != nil {
			return 0, err
		}
		_ = os.Remove(s.file.Name())
	}
	if free, reserved := records.Room(s.ledger.dir); free < reserved {
		return 0, errSpoolFull
	}
	return s.file.Write(p)
}
