package replay

import (
	"io"
	"net/http"
	"strconv"
	"strings"

	"golang.org/x/sync/semaphore"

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
func (r *Record) Open(acceptEncoding []string) (http.Header, io.ReadCloser, *reply.Refusal) {
	stored, refusal := r.openBody()
	if refusal != nil {
		return nil, nil, refusal
	}
	name, _ := coding.Of(r.Header["Content-Encoding"])
	if name == "" || accepts(acceptEncoding, name) {
		return r.Header, stored, nil
	}
	e := &expansion{packed: stored}
	if name == "br" || name == "zstd" {
		if refusal := r.ledger.awaitExpanding(); refusal != nil {
			e.release()
			return nil, nil, refusal
		}
		e.turn = r.ledger.expanding
	}
	plain, err := coding.NewReader(name, e.packed)
	if err != nil { // the upstream mislabelled it
		e.release()
		stored, refusal = r.openBody()
		return r.Header, stored, refusal
	}
	e.ReadCloser = plain
	h := r.Header.Clone()
	for _, name := range []string{"Content-Encoding", "Content-Length", "Content-Digest", "Repr-Digest", "Content-Md5"} {
		delete(h, name)
	}
	if tag := h.Get("Etag"); strings.HasPrefix(tag, `"`) {
		h.Set("Etag", "W/"+tag)
	}
	return h, e, nil
}

// An expansion is a stored body with its compression undone.
type expansion struct {
	io.ReadCloser
	packed io.ReadCloser
	turn   *semaphore.Weighted
}

func (e *expansion) release() {
	if _ = e.packed.Close(); e.turn != nil {
		e.turn.Release(1)
	}
}

func (e *expansion) Close() error {
	defer e.release()
	return e.ReadCloser.Close()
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

// Replay answers a request with the stored reply. A refusal is returned unwritten.
func (r *Record) Replay(w http.ResponseWriter, request *http.Request) *reply.Refusal {
	header, body, refusal := r.Open(request.Header["Accept-Encoding"])
	if refusal != nil {
		return refusal
	}
	defer body.Close()
	merge(w.Header(), header)
	setTrailer(w.Header(), r.Trailer)
	w.WriteHeader(r.Status)
	if _, err := io.Copy(w, body); err != nil {
		panic(http.ErrAbortHandler) // the caller must not take a part for the whole
	}
	return nil
}
