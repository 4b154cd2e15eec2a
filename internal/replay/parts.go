package replay

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/reply"
)

const (
	// mostParts is the most that one query asks for.
	mostParts = 256
	// partPatience covers the wait behind other readers. To give up cuts a reply that has begun.
	partPatience = time.Minute
)

// ErrUnread stands for any failure of the store to give a part. Its own error might pass for io.EOF.
var ErrUnread = errors.New("a stored reply cannot be read")

// A PartReader reads a record's parts in order, with a part or a loan in memory. It must be closed.
type PartReader struct {
	record     *Record
	read, last int64
	loan       loan
	// usual is the mean size of the last parts, by which the next query is sized.
	usual  int
	buffer []byte
	ready  []records.Part
}

// ReadParts starts on the parts whose numbers are above after, up to last, which must be that of a part.
func (r *Record) ReadParts(after, last int64) *PartReader {
	return &PartReader{record: r, read: after, last: last, usual: PartSize}
}

// Next returns a part, which is good until the next call, or io.EOF.
func (p *PartReader) Next() (part records.Part, _ error) {
	if len(p.ready) == 0 && p.read >= p.last {
		return part, io.EOF
	} else if len(p.ready) == 0 {
		if err := p.fetch(); err != nil {
			p.record.ledger.warn("cannot read a stored reply", err)
			p.ready = nil
			return part, ErrUnread
		}
	}
	part, p.ready = p.ready[0], p.ready[1:]
	return part, nil
}

func (p *PartReader) fetch() error {
	ctx, cancel := context.WithTimeout(context.Background(), partPatience)
	defer cancel()
	r := p.record
	p.loan.ask(&r.ledger.memory)
	p.buffer = p.buffer[:0]
	var damage error
	err := r.ledger.store.CallParts(ctx, r.id, r.fence, p.read+1, p.last, min(max(p.loan.size()/p.usual, 1), mostParts), func(part records.Part) bool {
		start := len(p.buffer)
		if len(part.Data) >= PartSize && start == 0 && cap(p.buffer) < p.loan.size() {
			p.buffer = make([]byte, 0, p.loan.size())
		}
		if p.buffer, damage = r.aead.Open(p.buffer, nil, part.Data, nil); damage != nil {
			return false
		}
		p.ready = append(p.ready, records.Part{Number: part.Number, Data: p.buffer[start:]})
		return len(p.buffer) < p.loan.size()
	})
	if err = errors.Join(err, damage); err != nil {
		return err
	} else if len(p.ready) == 0 {
		return errors.New("a reply expired while it was being read")
	}
	p.read, p.usual = p.ready[len(p.ready)-1].Number, max(len(p.buffer)/len(p.ready), 1)
	return nil
}

// Close gives back the reader's memory.
func (p *PartReader) Close() error {
	p.loan.repay()
	return nil
}

// A storedBody is the parts of a body, and then its tail.
type storedBody struct {
	*PartReader
	rest  []byte
	ended bool
}

// openBody reads the first part at once, so that a store that is down is met while a refusal can still be sent.
func (r *Record) openBody() (io.ReadCloser, *reply.Refusal) {
	b := &storedBody{PartReader: r.ReadParts(0, r.Parts)}
	if err := b.fill(); errors.Is(err, ErrUnread) {
		_ = b.Close()
		return nil, r.ledger.unavailable(err)
	}
	return b, nil
}

func (b *storedBody) fill() error {
	for len(b.rest) == 0 {
		if b.ended {
			return io.EOF
		}
		part, err := b.Next()
		if b.rest, b.ended = part.Data, errors.Is(err, io.EOF); b.ended {
			b.rest = b.record.Tail
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (b *storedBody) Read(p []byte) (int, error) {
	err := b.fill()
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	return n, err
}

// WriteTo spares io.Copy a buffer.
func (b *storedBody) WriteTo(w io.Writer) (written int64, err error) {
	for err = b.fill(); err == nil; err = b.fill() {
		n, err := w.Write(b.rest)
		if written, b.rest = written+int64(n), nil; err != nil {
			return written, err
		}
	}
	if b.ended {
		return written, nil
	}
	return written, err
}
