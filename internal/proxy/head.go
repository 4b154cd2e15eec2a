package proxy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// maxHead caps the head of a reply, and its trailers.
const maxHead = 256 << 10

// A field is one line of a header, with its name in canonical form.
type field struct{ name, value string }

func (f field) append(b []byte) []byte {
	b = append(append(b, f.name...), ": "...)
	return append(append(b, f.value...), "\r\n"...)
}

func hopByHop(name string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Transfer-Encoding", "Upgrade":
		return true
	}
	return false
}

// connectionNames returns the further headers that a Connection header keeps to its own hop.
func connectionNames(values []string) map[string]bool {
	var names map[string]bool
	for _, value := range values {
		for name := range strings.SplitSeq(value, ",") {
			if name = textproto.TrimString(name); !strings.EqualFold(name, "keep-alive") && !strings.EqualFold(name, "close") {
				if names == nil {
					names = map[string]bool{}
				}
				names[http.CanonicalHeaderKey(name)] = true
			}
		}
	}
	return names
}

// A head is the start of an HTTP/1 reply.
type head struct {
	status int
	fields []field
	// length is the Content-Length, or -1.
	length         int64
	chunked, close bool
	// listed holds the names in the Connection header.
	listed map[string]bool
}

// readBlock reads up to and including an empty line.
func readBlock(r *bufio.Reader) (string, error) {
	var block []byte
	for lineStart := 0; len(block) < maxHead; {
		if block == nil { // most often it is all in the buffer, and is copied once
			if _, err := r.Peek(1); err != nil {
				return "", err
			}
			buffered, _ := r.Peek(r.Buffered())
			if end := blockEnd(buffered); end > 0 {
				text := string(buffered[:end])
				_, err := r.Discard(end)
				return text, err
			}
		}
		part, err := r.ReadSlice('\n')
		block = append(block, part...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case errors.Is(err, io.EOF):
			return "", io.ErrUnexpectedEOF
		case err != nil:
			return "", err
		case blockEnd(block[lineStart:]) > 0:
			return string(block), nil
		default:
			lineStart = len(block)
		}
	}
	return "", fmt.Errorf("the reply's headers are over %d KiB", maxHead>>10)
}

// blockEnd returns the place just after the first empty line, or 0.
func blockEnd(b []byte) int {
	for at := 0; ; {
		n := bytes.IndexByte(b[at:], '\n')
		if n < 0 {
			return 0
		}
		if n == 0 || n == 1 && b[at] == '\r' {
			return at + n + 1
		}
		at += n + 1
	}
}

func cutLine(text string) (line, rest string) {
	line, rest, _ = strings.Cut(text, "\n")
	return strings.TrimSuffix(line, "\r"), rest
}

// parseFields appends the fields of a block to fields. They share its memory.
func parseFields(block string, fields []field) ([]field, error) {
	for line, rest := cutLine(block); line != ""; line, rest = cutLine(rest) {
		name, value, ok := strings.Cut(line, ":")
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fields, errors.New("malformed header in the reply")
		}
		fields = append(fields, field{http.CanonicalHeaderKey(name), textproto.TrimString(value)})
	}
	return fields, nil
}

// parseHead refuses any reply whose end could be read in two ways, for what
// follows it on the connection goes to another caller.
func parseHead(block string, fields []field) (h head, err error) {
	line, rest := cutLine(block)
	version, status, _ := strings.Cut(line, " ")
	status, _, _ = strings.Cut(status, " ")
	code, err := strconv.ParseUint(status, 10, 16)
	if err != nil || len(status) != 3 || code < 100 || version != "HTTP/1.1" && version != "HTTP/1.0" {
		return h, errors.New("the reply is not HTTP/1.1: check the upstream's scheme and port")
	}
	h = head{status: int(code), length: -1}
	if h.fields, err = parseFields(rest, fields); err != nil {
		return h, err
	}
	connection := make([]string, 0, 2)
	for _, f := range h.fields {
		switch f.name {
		case "Content-Length":
			n, err := strconv.ParseUint(f.value, 10, 63)
			if err != nil || h.length >= 0 && h.length != int64(n) {
				return h, errors.New("malformed Content-Length in the reply")
			}
			h.length = int64(n)
		case "Transfer-Encoding":
			if h.chunked || version == "HTTP/1.0" || !strings.EqualFold(f.value, "chunked") {
				return h, errors.New("unsupported Transfer-Encoding in the reply")
			}
			h.chunked = true
		case "Connection":
			connection = append(connection, f.value)
		}
	}
	h.listed = connectionNames(connection)
	h.close = httpguts.HeaderValuesContainsToken(connection, "close") ||
		version == "HTTP/1.0" && !httpguts.HeaderValuesContainsToken(connection, "keep-alive")
	if h.chunked && h.length >= 0 {
		h.length, h.close = -1, true
	}
	return h, nil
}
