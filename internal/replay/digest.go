package replay

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"
)

// A Digest stands for a request: two that mean the same have the same one.
type Digest [sha256.Size]byte

// digest covers the method, path, query and body. A body that does not parse as
// its type says is taken byte for byte, which can only tell more requests apart.
// task reports a JSON object that has "mode":"task".
func digest(r *http.Request, body *io.SectionReader, depth int64) (d Digest, task bool, err error) {
	query := r.URL.RawQuery
	if values, err := url.ParseQuery(query); err == nil {
		query = values.Encode()
	}
	var sum []byte
	form, err := "bytes", errors.ErrUnsupported
	if MayBeJSON(r.Header) {
		form = "json"
		sum, task, err = sumJSON(body, depth)
	} else if kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); strings.HasPrefix(kind, "multipart/") {
		form = "multipart"
		sum, err = sumMultipart(body, params["boundary"])
	}
	if errors.Is(err, errTooDeep) {
		return d, false, err
	}
	if err != nil {
		form = "bytes"
		if sum, err = sumBytes(io.NewSectionReader(body, 0, body.Size())); err != nil {
			return d, false, err
		}
	}
	return Digest(NameOf(r.Method, r.URL.EscapedPath(), query, form, string(sum))), task, nil
}

// MayBeJSON reports whether a request's type is JSON, or is what a client sends
// when it is told no type: none at all, or curl's form.
func MayBeJSON(h http.Header) bool {
	kind := MediaType(h)
	return IsJSON(kind) || kind == "" || kind == "application/x-www-form-urlencoded"
}

// IsJSON reports whether a media type is a kind of JSON.
func IsJSON(kind string) bool { return kind == "application/json" || strings.HasSuffix(kind, "+json") }

// MediaType is the Content-Type in lower case, without its parameters.
func MediaType(h http.Header) string {
	kind, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(kind))
}

func sumBytes(r io.Reader) ([]byte, error) {
	h := sha256.New()
	_, err := io.CopyBuffer(h, r, make([]byte, 4<<10))
	return h.Sum(nil), err
}

// longestPartHead bounds what is read in search of a part's content. The parser alone would hold 10 MiB of it.
const longestPartHead = 64 << 10

// sumMultipart covers each part's headers and bytes, in order.
func sumMultipart(body io.Reader, boundary string) ([]byte, error) {
	source := &io.LimitedReader{R: body}
	parts, h, piece := multipart.NewReader(source, boundary), sha256.New(), make([]byte, 4<<10)
	content := sha256.New()
	var head bytes.Buffer
	for {
		source.N = longestPartHead
		part, err := parts.NextRawPart()
		if source.N == 0 {
			return nil, multipart.ErrMessageTooLarge
		} else if source.N = math.MaxInt64; err == io.EOF { // a wrapped EOF is a body that lacks its last boundary
			return h.Sum(nil), nil
		} else if err != nil {
			return nil, err
		}
		head.Reset()
		content.Reset()
		_ = http.Header(part.Header).Write(&head) // sorted by name
		if _, err := io.CopyBuffer(content, part, piece); err != nil {
			return nil, err
		}
		h.Write(content.Sum(appendField(nil, head.Bytes())))
	}
}
