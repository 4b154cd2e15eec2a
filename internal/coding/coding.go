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
	switch name {
	case "gzip", "x-gzip":
		z := gunzippers.Get().(*gzip.Reader)
		if err := z.Reset(r); err != nil {
			return nil, err
		}
		return &gunzipping{z}, nil
	case "deflate":
		// The standard says zlib, and some senders leave its wrapper off.
		b := bufio.NewReader(r)
		if head, _ := b.Peek(2); len(head) == 2 && head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
			return zlib.NewReader(b)
		}
		return flate.NewReader(b), nil
	case "br":
		return io.NopCloser(brotli.NewReader(r)), nil
	case "zstd":
		d, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	}
	return nil, ErrUnknown
}

// gunzippers are reused because making one costs more than decoding a short body.
var gunzippers = sync.Pool{New: func() any { return new(gzip.Reader) }}

// A gunzipping has the use of a decoder until it is closed.
type gunzipping struct{ z *gzip.Reader }

func (g *gunzipping) Read(p []byte) (int, error) {
	if g.z == nil {
		return 0, fs.ErrClosed
	}
	return g.z.Read(p)
}

func (g *gunzipping) Close() error {
	if g.z != nil {
		gunzippers.Put(g.z)
		g.z = nil
	}
	return nil
}
