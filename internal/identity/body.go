package identity

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/internal/coding"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
	"github.com/weir/weir/internal/route"
)

// firstRoom is the most that a Content-Length alone can make Weir allocate.
const firstRoom = 4 << 10

var errNoRoom = errors.New("the budget is spent")

// A body is a request's, read once for all its attributes.
type body struct {
	// text is decoded, and has no byte order mark. packed is what was sent, if that was compressed.
	text, packed        []byte
	mediaType, boundary string
	refusal             *reply.Refusal
	// parsing is the budget in which it has a core, if any.
	parsing *Budget
}

// rewound gives the bytes that were read, and then whatever was not.
type rewound struct {
	io.ReadCloser
	read []byte
	// err is repeated after them, since a body need report it only once.
	err error
	// share is nil for a small body. It is apart, so that whoever else releases it does not keep the bytes.
	share *share
}

func (r *rewound) Read(p []byte) (int, error) {
	if len(r.read) == 0 && r.err != nil {
		return 0, r.err
	} else if len(r.read) == 0 {
		return r.ReadCloser.Read(p)
	}
	n := copy(p, r.read)
	if r.read = r.read[n:]; len(r.read) == 0 {
		r.read = nil
		r.share.release()
	}
	return n, nil
}

func (c *Caller) readBody(r *http.Request, sizes *policy.Sizes) *body {
	b := new(body)
	if r.Body == nil || r.Body == http.NoBody {
		return b
	}
	if b.text, b.refusal = c.receive(r, sizes); b.refusal == nil && len(b.text) > 0 {
		b.refusal = b.decode(r, sizes.AttributeBody, c.Budget)
	}
	return b
}

// receive reads the body as it was sent, and puts it back.
func (c *Caller) receive(r *http.Request, sizes *policy.Sizes) ([]byte, *reply.Refusal) {
	limit := sizes.AttributeBody
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	sent, err := readAtMost(r.Body, r.ContentLength, limit, func(n int64) bool {
		if n <= smallBody+1 || c.Budget == nil {
			return true
		}
		if c.share == nil {
			c.share = &share{budget: c.Budget, ip: c.Values[policy.AttrIP]}
		}
		return c.share.grow(n-smallBody, sizes)
	})
	back := &rewound{ReadCloser: r.Body, read: sent, share: c.share}
	if r.Body = back; errors.Is(err, errNoRoom) {
		return nil, &reply.Refusal{Code: reply.Overloaded, Detail: "Too many large request bodies are arriving at once."}
	}
	back.err = err
	if capped, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(capped.Limit)
	} else if err != nil {
		return nil, reply.Unread(err)
	} else if int64(len(sent)) > limit {
		return nil, tooLarge(limit)
	}
	return sent, nil
}

func (b *body) decode(r *http.Request, limit int64, budget *Budget) *reply.Refusal {
	name, err := coding.Of(r.Header["Content-Encoding"])
	if budget != nil && (name != "" || len(b.text) > smallBody) {
		if !budget.beginParsing(r.Context()) {
			return &reply.Refusal{Code: reply.Overloaded, Detail: "The request ended before its body could be read."}
		}
		b.parsing = budget
	}
	if err == nil && name != "" {
		b.packed = b.text
		b.text, err = unpack(name, b.packed, limit)
	}
	switch {
	case err != nil:
		return reply.Invalid("The request's body cannot be decoded. Send it plain, or in one of gzip, deflate, br and zstd.")
	case int64(len(b.text)) > limit:
		return tooLarge(limit)
	}
	b.text = bytes.TrimPrefix(b.text, []byte("\ufeff"))

	var ok bool
	if b.mediaType, b.boundary, ok = contentType(r.Header["Content-Type"]); !ok {
		return reply.Invalid("The request needs one well-formed Content-Type at most, and a body in UTF-8.")
	}
	return nil
}

// close ends the search of b, which may be nil.
func (b *body) close() {
	if b != nil && b.parsing != nil {
		b.parsing.endParsing()
	}
}

func tooLarge(limit int64) *reply.Refusal {
	return reply.TooLarge(fmt.Sprintf("The request's body is over the %d bytes that this route accepts.", limit))
}

// readAtMost reads to the end, or to one byte past the limit. It asks room before each larger buffer.
func readAtMost(r io.Reader, expected, limit int64, room func(size int64) bool) ([]byte, error) {
	var buf []byte
	for {
		if have := int64(len(buf)); have > limit {
			return buf, nil
		} else if len(buf) == cap(buf) {
			size := max(2*have-1, firstRoom+1) // a power of two, and a spare byte to find the end with
			if expected >= max(have, 1) {
				size = min(size, expected+1)
			}
			size = min(size, limit+1)
			if !room(size) {
				return buf, errNoRoom
			}
			buf = append(make([]byte, 0, size), buf...)
		}
		n, err := r.Read(buf[len(buf):cap(buf)])
		if buf = buf[:len(buf)+n]; err == io.EOF {
			return buf, nil
		} else if err != nil {
			return buf, err
		}
	}
}

func unpack(name string, packed []byte, limit int64) ([]byte, error) {
	r, err := coding.NewReader(name, bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(io.LimitReader(r, limit+1))
}

// contentType reads the header's lines. It fails where an upstream might find
// another boundary in them, or a charset in which ASCII is spelled otherwise.
func contentType(lines []string) (mediaType, boundary string, ok bool) {
	if len(lines) != 1 {
		return "", "", len(lines) == 0
	}
	lower := strings.ToLower(lines[0])
	if !strings.Contains(lower, "charset") && !strings.Contains(lower, "multipart/") {
		mediaType, _, _ = strings.Cut(lower, ";")
		return strings.TrimSpace(mediaType), "", true
	}
	mediaType, params, err := mime.ParseMediaType(lines[0])
	ok = err == nil && strings.Count(lower, "charset") <= 1 && strings.Count(lower, "boundary=") <= 1 && !strings.Contains(lower, "*=") &&
		slices.Contains([]string{"", "utf-8", "utf8", "us-ascii", "iso-8859-1"}, strings.ToLower(params["charset"]))
	return mediaType, params["boundary"], ok
}

// addBody reads the body in each way that an upstream might, since many go by
// what it looks like and not by its Content-Type.
func (f *finding) addBody(b *body, depth int64) {
	text := bytes.TrimSpace(b.text)
	if f.refusal = b.refusal; f.refusal != nil || len(text) == 0 {
		return
	}
	if b.packed != nil {
		// An upstream may ignore Content-Encoding.
		f.addForm(string(b.packed))
	}
	wantJSON := f.attribute.Source == policy.FromJSON
	saysJSON := strings.HasSuffix(b.mediaType, "json")
	switch {
	case text[0] == '{' || text[0] == '[' || wantJSON && saysJSON:
		f.addJSON(text, depth)
		if !wantJSON || !saysJSON {
			f.addForm(string(text))
		}
	case strings.HasPrefix(b.mediaType, "multipart/"):
		if b.packed != nil || !f.addParts(b.text, b.boundary) {
			f.fail("cannot be read, because the multipart body is malformed or compressed")
		}
	default:
		f.addForm(string(text))
		// A NUL gives away UTF-16, and a brace JSON behind a comment, both of which lenient parsers accept.
		if bytes.IndexByte(text, 0) >= 0 || bytes.IndexByte(text, '=') < 0 || wantJSON && bytes.IndexByte(text, '{') >= 0 {
			f.fail("cannot be read, because the body is neither JSON nor a form, in UTF-8")
		}
	}
}

// addParts reports whether the body is so well formed that every parser finds the same parts in it.
func (f *finding) addParts(text []byte, boundary string) bool {
	want := route.FoldName(f.attribute.Field)
	parts := multipart.NewReader(bytes.NewReader(text), boundary)
	for count := 0; ; count++ {
		part, err := parts.NextRawPart()
		if err != nil {
			// A body that is cut short gives an error that wraps io.EOF.
			return err == io.EOF && bytes.Count(text, []byte("--"+boundary)) == count+1 //nolint:errorlint // only the bare EOF is the proper end
		}
		name, disposition := part.FormName(), part.Header["Content-Disposition"]
		if name == "" || len(disposition) != 1 {
			return false
		}
		if lower := strings.ToLower(disposition[0]); strings.Count(lower, "name*") != strings.Count(lower, "filename*") {
			return false
		}
		if route.FoldName(route.Unescape(name)) != want {
			continue
		}
		_, _, readable := contentType(part.Header["Content-Type"])
		transfer := strings.ToLower(strings.Join(part.Header["Content-Transfer-Encoding"], ","))
		value, err := io.ReadAll(part)
		if err != nil || !readable || !slices.Contains([]string{"", "7bit", "8bit", "binary"}, transfer) {
			return false
		}
		f.add(string(value))
	}
}
