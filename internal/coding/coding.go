// Package coding undoes the content codings of HTTP, with bounded memory.
package coding

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
)

// zstdWindow is the largest that RFC 9659 lets an HTTP message use.
const zstdWindow = 8 << 20

// ErrUnknown is the error for a coding that NewReader lacks, or for several at once.
var ErrUnknown = errors.New("the coding is not one of gzip, deflate, br and zstd")

var names = []string{"gzip", "x-gzip", "deflate", "br", "zstd"}

// Known reports whether NewReader takes a name, which is in lower case.
func Known(name string) bool { return slices.Contains(names, name) }

// Of returns the coding that the lines of a Content-Encoding header name, or "" for none.
func Of(lines []string) (name string, err error) {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			item = strings.ToLower(strings.TrimSpace(item))
			if item == "" || item == "identity" {
				continue
			}
			if name != "" || !Known(item) {
				return "", ErrUnknown
			}
			name = item
		}
	}
	return name, nil
}

// NewReader decodes r, in the calling goroutine. The caller bounds how much it reads.
func NewReader(name string, r io.Reader) (io.ReadCloser, error) {
	var spare *sync.Pool
	switch name {
	case "gzip", "x-gzip":
		spare = &gzips
	case "br":
		spare = &brotlis
	case "zstd":
		spare = &zstds
	case "deflate":
		// The standard says zlib, and some senders leave its wrapper off.
		b := bufio.NewReader(r)
		if head, _ := b.Peek(2); len(head) == 2 && head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
			return zlib.NewReader(b)
		}
		return flate.NewReader(b), nil
	default:
		return nil, ErrUnknown
	}
	d := spare.Get().(decoder)
	if err := d.Reset(r); err != nil {
		return nil, err
	}
	return &loan{decoder: d, from: spare}, nil
}

type decoder interface {
	io.Reader
	Reset(io.Reader) error
}

// Decoders are reused because making one costs more than decoding a short body.
var (
	gzips   = sync.Pool{New: func() any { return new(gzip.Reader) }}
	brotlis = sync.Pool{New: func() any { return brotli.NewReader(nil) }}
	zstds   = sync.Pool{New: func() any {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow)) // the options are valid
		return d
	}}
)

// A loan is the use of a decoder until it is closed.
type loan struct {
	decoder decoder
	from    *sync.Pool
	// finished says that it came to a proper end. Any other may have input left in it, and is not reused.
	finished bool
}

func (l *loan) Read(p []byte) (int, error) {
	if l.decoder == nil {
		return 0, fs.ErrClosed
	}
	n, err := l.decoder.Read(p)
	l.finished = errors.Is(err, io.EOF)
	return n, err
}

func (l *loan) Close() error {
	if l.finished {
		l.from.Put(l.decoder)
	}
	*l = loan{}
	return nil
}
