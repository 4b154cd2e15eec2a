package logfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unsafe"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// longestLine bounds memory. A longer one is skipped.
const longestLine = 1 << 20

// A Source is one log, gzipped or not.
type Source struct {
	Name string
	io.Reader
}

// A Skip is a line that could not be read.
type Skip struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Reason string `json:"reason"`
	// Text is how the line begins, short of any query.
	Text string `json:"text"`
}

// A file gives a source's entries in the order of its lines.
type file struct {
	parser
	name  string
	lines *bufio.Reader
	line  int
	skip  func(Skip)
	// head is the entry that next read.
	head Entry
	// scratch holds a line's values until they are copied to kept.
	scratch []Value
	kept    arena
}

func open(s Source, o Options, skip func(Skip)) (*file, error) {
	raw := bufio.NewReaderSize(s, 64<<10)
	var r io.Reader = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		var err error
		if r, err = gzip.NewReader(raw); err != nil {
			return nil, fmt.Errorf("%s: %w", s.Name, err)
		}
	}
	r = transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	return &file{Options: o, name: s.Name, lines: bufio.NewReaderSize(r, longestLine+len("\r\n")), skip: skip}, nil
}

// next reads the next entry into head, or returns io.EOF.
func (f *file) next() error {
	for {
		raw, err := f.lines.ReadSlice('\n')
		raw = bytes.TrimSpace(raw)
		// The line is good only until the next read, so whatever outlives it is copied.
		line, reason := unsafe.String(unsafe.SliceData(raw), len(raw)), error(nil) //nolint:gosec // see above
		if errors.Is(err, bufio.ErrBufferFull) || len(raw) > longestLine {
			line, reason = strings.Clone(line), errors.New("it is longer than 1 MiB")
		}
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = f.lines.ReadSlice('\n')
		}
		if f.line++; err != nil && (line == "" || err != io.EOF) {
			return err
		} else if line == "" {
			continue
		}
		if f.head = (Entry{Values: f.scratch[:0]}); reason == nil && strings.Contains(line, "\r") {
			reason = errors.New("it has a bare CR: lines must end in LF or CRLF")
		} else if reason == nil {
			reason = f.parse(line, &f.head)
		}
		if f.scratch = f.head.Values; reason == nil {
			f.kept.adopt(&f.head)
			return nil
		}
		start, _, _ := strings.Cut(line[:min(len(line), 80)], "?")
		f.skip(Skip{f.name, f.line, reason.Error(), strings.Clone(start)})
	}
}
