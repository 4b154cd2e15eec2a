package replay

import (
	"bufio"
	"bytes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"net/http"
	"net/textproto"
)

// headVersion is the first byte of a stored head.
const headVersion = 1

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
	for _, header := range []http.Header{h.Header, h.Trailer} {
		var text bytes.Buffer
		_ = header.Write(&text)
		b = appendField(b, text.Bytes())
	}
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
	// The seal vouches that the bytes are what Head.seal wrote.
	b = b[copy(h.Digest[:], b):]
	h.Status, b = int(binary.BigEndian.Uint16(b)), b[2:]
	field := func() (f []byte) {
		size, n := binary.Uvarint(b)
		f, b = b[n:][:size], b[n:][size:]
		return f
	}
	h.Run, h.Note = string(field()), field()
	h.Header, h.Trailer = parseHeader(field()), parseHeader(field())
	h.Tail = b
	return h, nil
}

// parseHeader stops at a line that HTTP cannot carry.
func parseHeader(text []byte) http.Header {
	if len(text) == 0 {
		return nil
	}
	h, _ := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(text), len(text))).ReadMIMEHeader()
	return http.Header(h)
}
