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

// bodyRoom is the most that a Content-Length alone can make Weir allocate.
const bodyRoom = 16 << 10

// A body is a request's, read once for all its attributes.
type body struct {
	// text is decoded, and has no byte order mark. packed is what was sent, if that was compressed.
	text, packed        []byte
	mediaType, boundary string
	refusal             *reply.Refusal
}

// rewound gives the bytes that were read, and then whatever was not.
type rewound struct {
	io.Reader
	io.Closer
}

// failed repeats an error, which a body need report only once.
type failed struct{ err error }

func (f failed) Read([]byte) (int, error) { return 0, f.err }

func readBody(r *http.Request, limit int64) *body {
	b := new(body)
	if r.Body != nil && r.Body != http.NoBody {
		b.refusal = b.read(r, limit)
	}
	return b
}

func (b *body) read(r *http.Request, limit int64) *reply.Refusal {
	if r.ContentLength > limit {
		return tooLarge(limit)
	}
	sent, err := readAtMost(r.Body, r.ContentLength, limit)
	var rest io.Reader = r.Body
	if err != nil {
		rest = failed{err}
	}
	r.Body = rewound{io.MultiReader(bytes.NewReader(sent), rest), r.Body}
	if capped, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge(capped.Limit)
	}
	switch {
	case err != nil:
		return reply.Invalid("The request's body did not arrive whole.")
	case int64(len(sent)) > limit:
		return tooLarge(limit)
	case len(sent) == 0:
		return nil
	}

	b.text = sent
	name, err := coding.Of(r.Header["Content-Encoding"])
	if err == nil && name != "" {
		b.packed = sent
		b.text, err = unpack(name, sent, limit)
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

func tooLarge(limit int64) *reply.Refusal {
	return reply.TooLarge(fmt.Sprintf("The request's body is over the %d bytes that this route accepts.", limit))
}

// readAtMost reads to the end, or to one byte past the limit.
func readAtMost(r io.Reader, expected, limit int64) ([]byte, error) {
	buf := bytes.NewBuffer(make([]byte, 0, min(max(expected, 0), bodyRoom)+bytes.MinRead))
	_, err := buf.ReadFrom(io.LimitReader(r, limit+1))
	return buf.Bytes(), err
}

func unpack(name string, packed []byte, limit int64) ([]byte, error) {
	r, err := coding.NewReader(name, bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return readAtMost(r, int64(len(packed)), limit)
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
