package replay

import (
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/coding"
	"github.com/weir/weir/internal/reply"
)

// ReplayedHeader marks an answer that was stored.
const ReplayedHeader = "Idempotent-Replayed"

// storedHeader leaves out what must not be said twice: credentials, which are
// for the first caller alone, and what is true only at the moment.
func storedHeader(h http.Header) http.Header {
	kept := make(http.Header, len(h))
	for name, values := range h {
		switch name = http.CanonicalHeaderKey(name); name {
		case "Set-Cookie", "Set-Cookie2", "Authorization", "Authentication-Info", "Proxy-Authentication-Info",
			"Date", "Connection", "Keep-Alive", "Transfer-Encoding":
		default:
			if !strings.HasPrefix(name, "Ratelimit") && !strings.HasPrefix(name, "X-Ratelimit-") && !strings.HasPrefix(name, "X-Provisioned-Ms") {
				kept[name] = values
			}
		}
	}
	return kept
}

// merge puts a reply's header over what the handlers around Weir have set.
func merge(dst, src http.Header) {
	for name, values := range src {
		if name == "Vary" || name == "Set-Cookie" {
			values = append(dst[name], values...)
		}
		dst[name] = values
	}
}

func setTrailer(dst, trailer http.Header) {
	for name, values := range trailer {
		dst[http.TrailerPrefix+name] = values
	}
}

// NotStored is the answer where a call was made, but its reply was not kept.
func NotStored() *reply.Refusal {
	return &reply.Refusal{Code: reply.ReplyNotStored, Detail: "The call was made, and its reply was too large to keep. It will not be made again under this key."}
}

// Open reads the stored body, and returns the header that goes with it. A body
// that is compressed in a way that acceptEncoding does not list is expanded.
func (r *Record) Open(acceptEncoding []string) (http.Header, io.ReadCloser) {
	if name, _ := coding.Of(r.Header["Content-Encoding"]); name != "" && !accepts(acceptEncoding, name) {
		if plain, err := coding.NewReader(name, &storedBody{record: r}); err == nil {
			h := r.Header.Clone()
			for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Digest", "Repr-Digest", "Content-Md5"} {
				delete(h, name)
			}
			if tag := h.Get("Etag"); strings.HasPrefix(tag, `"`) {
				h.Set("Etag", "W/"+tag)
			}
			return h, plain
		}
	}
	return r.Header, io.NopCloser(&storedBody{record: r})
}

// accepts takes a caller that says nothing to understand no compression, as curl does not.
func accepts(lines []string, encoding string) (accepted bool) {
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(lines, ",")), ",") {
		name, weight, _ := strings.Cut(strings.ReplaceAll(item, " ", ""), ";q=")
		q, err := strconv.ParseFloat(weight, 64)
		if wanted := err != nil || q > 0; name == encoding {
			return wanted
		} else if name == "*" {
			accepted = wanted
		}
	}
	return accepted
}

// Replay answers a request with the stored reply.
func (r *Record) Replay(w http.ResponseWriter, request *http.Request) {
	header, body := r.Open(request.Header["Accept-Encoding"])
	defer body.Close()
	merge(w.Header(), header)
	setTrailer(w.Header(), r.Trailer)
	w.WriteHeader(r.Status)
	piece := make([]byte, min(32<<10, r.Parts*partSize+int64(len(r.Tail))+512))
	if _, err := io.CopyBuffer(struct{ io.Writer }{w}, body, piece); err != nil {
		panic(http.ErrAbortHandler) // the caller must not take a part for the whole
	}
}
