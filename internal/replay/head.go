package replay

import (
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
)

const (
	// headVersion is the first byte of a stored head. It stands for the form of the record's parts too.
	headVersion = 1
	// editionSize covers that byte and the random nonce that follows it.
	editionSize = 1 + 12
)

var errDamaged = errors.New("a stored reply is damaged")

// A Head is all of a record but the parts of a long body.
type Head struct {
	Digest Digest
	// Run is the run that a key started, and Note what a run says of itself.
	Run  string
	Note []byte

	// Status is zero unless a reply is stored.
	Status          int
	Header, Trailer http.Header
	// Tail is the end of the body, which follows the parts. A short body is all tail.
	Tail []byte
}

func (h *Head) seal(aead cipher.AEAD) []byte {
	b := make([]byte, 0, 256+len(h.Note)+len(h.Tail))
	b = binary.BigEndian.AppendUint16(append(b, h.Digest[:]...), uint16(h.Status))
	b = appendField(appendField(b, h.Run), h.Note)
	b = appendHeader(appendHeader(b, h.Header), h.Trailer)
	return aead.Seal([]byte{headVersion}, nil, append(b, h.Tail...), nil)
}

func openHead(aead cipher.AEAD, sealed []byte) (h Head, err error) {
	if len(sealed) == 0 {
		return h, errDamaged
	}
	if sealed[0] != headVersion {
		return h, fmt.Errorf("a stored reply has format %d, which needs a newer Weir", sealed[0])
	}
	b, err := aead.Open(nil, nil, sealed[1:], nil)
	if err != nil {
		return h, errDamaged
	}
	return parseHead(b)
}

// parseHead trusts nothing: a caller knows the key that seals its own records.
func parseHead(b []byte) (h Head, err error) {
	if len(b) < len(h.Digest)+2 {
		return h, errDamaged
	}
	b = b[copy(h.Digest[:], b):]
	h.Status, b = int(binary.BigEndian.Uint16(b)), b[2:]
	f := fields{rest: b}
	h.Run, h.Note = string(f.next()), f.next()
	h.Header, h.Trailer = f.header(), f.header()
	if h.Tail = f.rest; f.damaged {
		return Head{}, errDamaged
	}
	return h, nil
}

// appendHeader writes each name, then a field that holds its values, and last an empty name.
// A name with no values is kept, since that is what stops net/http from guessing a Content-Type.
func appendHeader(b []byte, h http.Header) []byte {
	list := make([]byte, 0, 128)
	for name, values := range h {
		list = list[:0]
		for _, value := range values {
			list = appendField(list, value)
		}
		if name != "" {
			b = appendField(appendField(b, name), list)
		}
	}
	return appendField(b, "")
}

// fields reads what appendField wrote.
type fields struct {
	rest    []byte
	damaged bool
}

func (f *fields) next() (field []byte) {
	size, n := binary.Uvarint(f.rest)
	if n <= 0 || size > uint64(len(f.rest)-n) {
		f.rest, f.damaged = nil, true
		return nil
	}
	field, f.rest = f.rest[n:][:size], f.rest[n:][size:]
	return field
}

func (f *fields) header() (h http.Header) {
	for name := string(f.next()); name != ""; name = string(f.next()) {
		if h == nil {
			h = http.Header{}
		}
		list := fields{rest: f.next()}
		for h[name] = nil; len(list.rest) > 0; {
			h[name] = append(h[name], string(list.next()))
		}
		f.damaged = f.damaged || list.damaged
	}
	return h
}
