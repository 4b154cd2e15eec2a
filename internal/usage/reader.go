package usage

import (
	"io"
	"net/http"
	"strings"

	"github.com/weir/weir/internal/coding"
	"github.com/weir/weir/internal/policy"
)

const (
	// bytesPerToken is the usual ratio for English text.
	bytesPerToken = 4
	// A compressed reply may unpack to freeDecoded bytes, and maxExpansion more for
	// each that it sends, which is past the best that gzip can do.
	freeDecoded  = 16 << 20
	maxExpansion = 1100

	byteOrderMark = "\ufeff"
)

// A layout is how a reply's documents are laid out.
type layout uint8

const (
	unreadable layout = iota
	oneDocument
	manyDocuments
	eventStream
)

// A Reader takes the body of one reply and finds its costs. It is not for concurrent use.
type Reader struct {
	costs []policy.Cost
	// scanners has one for each cost that is not fixed.
	scanners []scanner
	layout   layout
	events   eventSplitter
	// size counts decoded bytes, and marked those of them that were a byte order mark.
	size, marked int64
	cut, closed  bool

	coding string
	// pipe leads to the goroutine that decodes, which owns the fields above until it reports on whole.
	pipe  *io.PipeWriter
	whole chan bool

	room [1]scanner
}

// NewReader returns a Reader for a reply with the given header, in which JSON may
// nest depth deep. A reply that says it is neither JSON nor an event stream has
// no readable cost, since it may be the caller's own text. The exception is
// text/plain without nosniff, which is how Go labels JSON that a handler did not.
func NewReader(costs []policy.Cost, header http.Header, depth int64) *Reader {
	r := &Reader{costs: costs}
	r.scanners = r.room[:0]
	for _, c := range costs {
		if !c.IsFixed() {
			r.scanners = append(r.scanners, scanner{})
		}
	}
	for i, c := range costs {
		if !c.IsFixed() {
			r.scanner(i).init(formatOf(c), int(depth))
		}
	}
	name, err := coding.Of(header["Content-Encoding"])
	if err == nil && len(r.scanners) > 0 && header["Content-Range"] == nil {
		r.layout = layoutOf(header)
	}
	if r.layout != unreadable {
		r.coding = name
	}
	return r
}

func layoutOf(header http.Header) layout {
	contentType := header["Content-Type"]
	if len(contentType) == 0 {
		return manyDocuments
	}
	if contentType[0] == "application/json" {
		return oneDocument
	}
	mediaType, _, _ := strings.Cut(contentType[0], ";")
	switch mediaType = strings.ToLower(strings.TrimSpace(mediaType)); {
	case mediaType == "application/json":
		return oneDocument
	case mediaType == "text/event-stream":
		return eventStream
	case strings.Contains(mediaType, "json"), mediaType == "text/plain" && header["X-Content-Type-Options"] == nil:
		return manyDocuments
	}
	return unreadable
}

func (r *Reader) scanner(i int) *scanner {
	at := 0
	for _, c := range r.costs[:i] {
		if !c.IsFixed() {
			at++
		}
	}
	return &r.scanners[at]
}

// Write takes the next bytes of the body, as they were sent. It keeps none of
// them, and waits for nothing but its own work.
func (r *Reader) Write(p []byte) {
	switch {
	case r.closed || len(p) == 0:
	case r.coding == "":
		r.scan(p)
	default:
		if r.pipe == nil {
			packed, pipe := io.Pipe()
			r.pipe, r.whole = pipe, make(chan bool, 1)
			go func() {
				defer packed.Close()
				r.whole <- r.decode(packed)
			}()
		}
		// An error means that decode has given up, and has said so on whole.
		_, _ = r.pipe.Write(p)
	}
}

// counting counts the bytes that are read through it.
type counting struct {
	io.Reader
	n int64
}

func (c *counting) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.n += int64(n)
	return n, err
}

// decode scans what packed unpacks to, and reports whether it came to a proper end.
func (r *Reader) decode(packed io.Reader) bool {
	source := &counting{Reader: packed}
	plain, err := coding.NewReader(r.coding, source)
	if err != nil {
		return false
	}
	defer plain.Close()
	buf := make([]byte, 8<<10)
	for r.size <= freeDecoded+maxExpansion*source.n {
		n, err := plain.Read(buf)
		if r.scan(buf[:n]); err != nil {
			return err == io.EOF
		}
	}
	return false
}

func (r *Reader) scan(p []byte) {
	for ; r.size == r.marked && r.marked < int64(len(byteOrderMark)) && len(p) > 0 && p[0] == byteOrderMark[r.marked]; p = p[1:] {
		r.size, r.marked = r.size+1, r.marked+1
	}
	r.size += int64(len(p))
	switch r.layout {
	case unreadable:
	case eventStream:
		r.events.write(p, r.scanners)
	default:
		for i := range r.scanners {
			r.scanners[i].write(p)
		}
	}
}

// Cut says that the body stopped early, because either side hung up or failed.
// Running totals cannot show that by themselves.
func (r *Reader) Cut() { r.cut = true }

// Close ends the body and frees the decoder. It must be called, and before Cost or Estimate.
func (r *Reader) Close() {
	if r.pipe != nil && !r.closed {
		r.pipe.Close()
		r.cut = !<-r.whole || r.cut
	}
	r.closed = true
}

// Cost returns the i'th cost, and whether the reply gave it in full.
func (r *Reader) Cost(i int) (n int64, ok bool) {
	if c := r.costs[i]; c.IsFixed() {
		return c.Fixed, true
	}
	s := r.scanner(i)
	// An event may be plain text.
	idle := s.idle() || r.layout == eventStream && s.mode == lost
	whole := idle && (!r.cut || r.layout == oneDocument && s.documents == 1)
	if !s.all.counted || s.spoiled || !whole && !s.all.ended {
		return 0, false
	}
	return s.all.cost(), true
}

// Estimate returns what a preset makes of a call whose i'th cost could not be
// read, and 0 for any other cost. It takes four bytes for a token, of the request
// and of the reply or, in an event stream, of the text that the model wrote. It is
// never less than the figures that the reply did give.
func (r *Reader) Estimate(i int, requestBytes int64) int64 {
	if r.costs[i].Preset == "" {
		return 0
	}
	tokens := func(bytes int64) int64 { return (min(max(bytes, 0), maxAmount) + bytesPerToken - 1) / bytesPerToken }
	s := r.scanner(i)
	t := s.all
	if t.figures[input] == 0 {
		t.figures[input] = tokens(requestBytes)
	}
	written := tokens(r.size)
	if r.layout == eventStream {
		written = max(tokens(s.text), s.pieces)
	}
	t.figures[output] = max(t.figures[output], written)
	return t.cost()
}
