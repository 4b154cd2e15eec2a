package client

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	// maxPeek and peekPatience bound the look into the body of an answer that may be a refusal.
	maxPeek      = 64 << 10
	peekPatience = 250 * time.Millisecond
	// smallBody is the longest declared length at which any successful JSON or XML answer is looked into.
	smallBody = 1 << 10
	// glancePatience bounds the look into a success that shows no sign of being a refusal.
	glancePatience = 50 * time.Millisecond
)

// peek returns the start of resp's body, if a refusal may be in it, and leaves the body whole.
//
// A timed read costs about a microsecond, so a small body gets its first read
// directly unless strict is set. That waits only for a server that has declared a length, and sent none of it.
func peek(resp *http.Response, req *http.Request, strict bool) []byte {
	if b, ok := resp.Body.(*peeked); ok {
		return decoded(b.head)
	}
	failed := resp.StatusCode >= http.StatusBadRequest
	if resp.Body == nil || resp.Body == http.NoBody || !failed && resp.StatusCode != http.StatusOK {
		return nil
	}
	media := mediaType(resp.Header)
	document := hasSuffixFold(media, "/json") || hasSuffixFold(media, "+json") || hasSuffixFold(media, "xml")
	small := resp.ContentLength > 0 && resp.ContentLength <= smallBody
	var b *peeked
	switch {
	case !document && (!failed || strings.Contains(media, "stream") || strings.HasSuffix(media, "ndjson") || strings.HasSuffix(media, "jsonl")):
		return nil
	case failed || suspect(resp.Header, req):
		b = &peeked{rest: resp.Body}
		b.fillFor(peekPatience, failed || encoded(resp.Header))
	case small && !strict:
		b = &peeked{rest: resp.Body, head: make([]byte, resp.ContentLength)}
		n, err := resp.Body.Read(b.head)
		if b.head, b.err = b.head[:n], err; n < int(resp.ContentLength) {
			b.fillFor(glancePatience, encoded(resp.Header))
		}
	case small, resp.ContentLength <= maxPeek && mayBeGraphQL(req):
		b = &peeked{rest: resp.Body}
		b.fillFor(glancePatience, small && encoded(resp.Header))
	default:
		return nil
	}
	resp.Body = b
	return decoded(b.head)
}

// mayBeGraphQL reports a POST whose body begins like a GraphQL call, or cannot be read again to tell.
func mayBeGraphQL(req *http.Request) bool {
	switch {
	case req == nil || req.Method != http.MethodPost || !hasBody(req):
		return false
	case req.GetBody == nil || hasSuffixFold(mediaType(req.Header), "/graphql"):
		return true
	}
	body, err := req.GetBody()
	if err != nil {
		return true
	}
	defer body.Close()
	start := make([]byte, 32)
	n, _ := io.ReadFull(body, start)
	return slices.ContainsFunc(graphQLFields, func(field string) bool { return bytes.Contains(start[:n], []byte(field)) })
}

func encoded(h http.Header) bool { return first(h, "Content-Encoding") != "" }

// suspect reports a 200 that is worth a look whatever its length.
func suspect(h http.Header, req *http.Request) bool {
	if first(h, "Retry-After") != "" || strings.HasPrefix(first(h, "X-Provisioned-Ms-Remaining"), "-") {
		return true
	}
	if req == nil || req.URL == nil {
		return false
	}
	path := req.URL.Path
	return strings.HasSuffix(strings.TrimSuffix(path, ".json"), "/graphql") || path == "/cmd" || strings.HasPrefix(path, "/cmd/")
}

// envelope reports whether the body of a success begins like one that can hold a refusal.
func envelope(body []byte) bool {
	start := body[:min(len(body), 128)]
	return bytes.Contains(start, []byte("response")) || bytes.Contains(start, []byte("errors")) || bytes.Contains(start, []byte("extensions"))
}

func trimStart(body []byte) []byte {
	return bytes.TrimLeft(bytes.TrimPrefix(body, []byte("\xef\xbb\xbf")), " \t\r\n")
}

// decoded undoes gzip, which reaches this far when the caller asked for it by name.
func decoded(head []byte) []byte {
	if !bytes.HasPrefix(head, []byte("\x1f\x8b")) {
		return head
	}
	z, err := gzip.NewReader(bytes.NewReader(head))
	if err != nil {
		return nil
	}
	plain, _ := io.ReadAll(io.LimitReader(z, maxPeek))
	return plain
}

// A peeked body yields its head, then whatever read was under way when the look ended, then the rest.
type peeked struct {
	head    []byte
	given   int
	pending chan chunk
	err     error
	rest    io.ReadCloser
	// cancel ends the attempt's context, if it has one of its own.
	cancel context.CancelCauseFunc
}

type chunk struct {
	data []byte
	err  error
}

// fillFor reads until the body ends, the head is full or patience runs out.
// Unless told to read the whole, it also stops at a start that is no envelope.
func (b *peeked) fillFor(patience time.Duration, whole bool) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	next := make(chan chunk, 1)
	for b.err == nil && len(b.head) < maxPeek && (whole || len(b.head) < len(`{"extensions"`) || envelope(b.head)) {
		b.head = slices.Grow(b.head, smallBody)
		space := b.head[len(b.head):min(cap(b.head), maxPeek)]
		go func() {
			n, err := b.rest.Read(space)
			next <- chunk{space[:n], err}
		}()
		select {
		case c := <-next:
			b.add(c)
		case <-timer.C:
			b.pending = next
			return
		}
	}
}

// add takes in a chunk, which was read into the space after the head.
func (b *peeked) add(c chunk) { b.head, b.err = b.head[:len(b.head)+len(c.data)], c.err }

func (b *peeked) Read(p []byte) (int, error) {
	if b.given == len(b.head) && b.pending != nil {
		b.add(<-b.pending)
		b.pending = nil
	}
	switch {
	case b.given < len(b.head):
		n := copy(p, b.head[b.given:])
		b.given += n
		return n, nil
	case b.err != nil:
		return 0, b.err
	}
	return b.rest.Read(p)
}

func (b *peeked) Close() error {
	if b.cancel != nil {
		defer b.cancel(nil)
	}
	return b.rest.Close()
}

// first is Header.Get for a name in canonical form.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func mediaType(h http.Header) string {
	media := first(h, "Content-Type")
	if i := strings.IndexByte(media, ';'); i >= 0 {
		media = media[:i]
	}
	return strings.TrimSpace(media)
}

func hasSuffixFold(s, suffix string) bool {
	return len(s) >= len(suffix) && strings.EqualFold(s[len(s)-len(suffix):], suffix)
}
