package usage

import (
	"net/http"
	"strings"
	"sync"

	"github.com/weir/weir/internal/coding"
	"github.com/weir/weir/internal/policy"
)

const (
	// bytesPerToken is the usual ratio for English text.
	bytesPerToken = 4
	byteOrderMark = "\ufeff"
)

// A layout is how a reply's documents are laid out.
type layout uint8

const (
	unreadable layout = iota
	oneDocument
	manyDocuments
	eventStream
	// unlabelled may be JSON whose handler set no type, or words that the caller chose.
	unlabelled
)

// A Reader takes the body of one reply and finds its costs. It is not for concurrent use.
type Reader struct {
	// scanners has one for each cost.
	scanners []scanner
	layout   layout
	events   eventSplitter
	// size counts decoded bytes, and marked those of them that were a byte order mark.
	size, marked int64
	cut          bool
	unpacker     unpacker
}

var readers = sync.Pool{New: func() any { return new(Reader) }}

// NewReader returns a Reader of costs, none of them fixed, for a reply with the
// given header, in which JSON may nest depth deep.
func NewReader(costs []policy.Cost, header http.Header, depth int64) *Reader {
	r := readers.Get().(*Reader)
	for range costs {
		r.scanners = append(r.scanners, scanner{})
	}
	for i, c := range costs {
		r.scanners[i].init(formatOf(c), int(depth))
	}
	name, err := coding.Of(header["Content-Encoding"])
	if err == nil && header["Content-Range"] == nil {
		r.layout = layoutOf(header)
	}
	if r.layout != unreadable {
		r.unpacker.coding = name
	}
	return r
}

// IsEventStream reports whether a reply with this header is one.
func IsEventStream(header http.Header) bool {
	const name = "text/event-stream"
	lines := header["Content-Type"]
	return len(lines) > 0 && len(lines[0]) >= len(name) && strings.EqualFold(lines[0][:len(name)], name)
}

func layoutOf(header http.Header) layout {
	lines := header["Content-Type"]
	switch {
	case len(lines) == 0:
		return unlabelled
	case lines[0] == "application/json":
		return oneDocument
	case IsEventStream(header):
		return eventStream
	}
	mediaType, _, _ := strings.Cut(lines[0], ";")
	switch mediaType = strings.ToLower(strings.TrimSpace(mediaType)); {
	case mediaType == "application/json":
		return oneDocument
	case strings.Contains(mediaType, "json"):
		return manyDocuments
	case mediaType == "text/plain":
		return unlabelled
	}
	return unreadable
}

// Write takes the next bytes of the body, as they were sent. It waits for nothing but its own work.
func (r *Reader) Write(p []byte) {
	if r.unpacker.coding == "" {
		r.scan(p)
	} else if len(p) > 0 {
		r.unpacker.write(r, p)
	}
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

// End ends the body. It must be called once, before Cost or Estimate. cut says that the body
// stopped early, because either side hung up or failed, which running totals cannot show.
func (r *Reader) End(cut bool) {
	r.cut = r.unpacker.coding != "" && !r.unpacker.end(r) || cut
}

// Release lets a Reader that has ended serve another reply.
func (r *Reader) Release() {
	*r = Reader{scanners: r.scanners[:0], unpacker: unpacker{held: r.unpacker.held[:0]}}
	readers.Put(r)
}

// Cost returns what the reply's figures come to for the i'th cost. Unless they are
// final, the call may have cost more: they were cut short, or could be the caller's own words.
func (r *Reader) Cost(i int) (n int64, final bool) {
	s := &r.scanners[i]
	// An event may be plain text.
	idle := s.idle() || r.layout == eventStream && s.mode == lost
	whole := idle && (!r.cut || r.layout == oneDocument && s.documents == 1)
	return s.all.cost(), s.all.counted && !s.spoiled && (whole || s.all.ended) && r.layout != unlabelled
}

// Estimate returns the i'th cost of a call whose figures are not final, and is never
// less than they are. A preset takes four bytes for a token, of the request and of
// the reply or, in an event stream, of the text that the model wrote.
func (r *Reader) Estimate(i int, requestBytes int64) int64 {
	s := &r.scanners[i]
	t := s.all
	if s.root != openAI && s.root != anthropic {
		return t.cost()
	}
	tokens := func(bytes int64) int64 { return (min(max(bytes, 0), maxAmount) + bytesPerToken - 1) / bytesPerToken }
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
