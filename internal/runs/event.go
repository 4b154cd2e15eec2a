package runs

import (
	"bytes"
	"slices"

	"github.com/weir/weir/internal/records"
	"github.com/weir/weir/internal/replay"
)

// The names of the events that Weir adds to the upstream's.
const (
	accepted       = "request.accepted"
	terminalPrefix = "run."
)

var reserved = []string{accepted, terminalPrefix + completed, terminalPrefix + failed, terminalPrefix + cancelled}

const (
	// stride is how far apart the numbers of two events' last parts are: event n ends
	// with part n*stride. The earlier parts of a long one follow those of event n-1.
	stride = 1 << 24
	// longestLine is the most that is kept of a line that is not data.
	longestLine = 1 << 10
)

// A splitter reads an event stream as a browser does, however it is cut into
// writes, and turns it into parts. It keeps each event's name and data; comments,
// ids and retry times concern the upstream's connection, and are dropped.
type splitter struct {
	// line is the start of the present line, and text the event's data that is in no part yet.
	line, text []byte
	name       string
	// named is the name that the event's first part gave it.
	named string
	// number is that of the last part.
	number int64
	parts  []records.Part

	// afterCR reports that the last byte was a carriage return, which may be half of a line ending.
	afterCR, pastFirst, inData bool
	// overlong reports a name that was cut short.
	overlong bool
}

// split returns the parts that p completes. Those of one event make the text to send after its id.
func (s *splitter) split(p []byte) []records.Part {
	s.parts = nil
	for len(p) > 0 {
		if s.afterCR && p[0] == '\n' {
			p = p[1:]
		}
		end := bytes.IndexAny(p, "\r\n")
		if s.afterCR = end >= 0 && p[end] == '\r'; end < 0 {
			s.extendLine(p)
			break
		}
		s.extendLine(p[:end])
		s.endLine()
		p = p[end+1:]
	}
	return s.parts
}

func (s *splitter) field() (name string, value []byte) {
	line := s.line
	if !s.pastFirst {
		line = bytes.TrimPrefix(line, []byte("\uFEFF"))
	}
	field, value, _ := bytes.Cut(line, []byte(":"))
	switch {
	case len(line) == 0:
		return "", nil
	case string(field) == "data":
		return "data", value
	case string(field) == "event":
		return "event", value
	}
	return "other", nil
}

func (s *splitter) extendLine(p []byte) {
	if !s.inData {
		n := min(len(p), longestLine-len(s.line))
		s.line, p = append(s.line, p[:n]...), p[n:]
		field, value := s.field()
		if s.overlong = s.overlong || field == "event" && len(p) > 0; field != "data" || len(value) == 0 {
			return
		}
		s.beginData(value)
	}
	s.addText(p)
}

func (s *splitter) beginData(value []byte) {
	s.inData, s.text = true, append(append(s.text, "data: "...), bytes.TrimPrefix(value, []byte(" "))...)
}

func (s *splitter) addText(p []byte) {
	// Some text always stays, and so shows that the event has data.
	for s.text = append(s.text, p...); len(s.text) > replay.PartSize; s.text = s.text[replay.PartSize:] {
		s.addPart(s.number+1, s.text[:replay.PartSize])
	}
}

func (s *splitter) endLine() {
	switch field, value := s.field(); field {
	case "data":
		if !s.inData {
			s.beginData(nil)
		}
		s.addText([]byte("\n"))
	case "event":
		s.name = string(bytes.TrimPrefix(value, []byte(" ")))
	case "":
		if len(s.text) > 0 {
			if s.number%stride != 0 && s.name != s.named {
				s.text = append(s.text, nameLine(s.name)...) // the last name counts, wherever it stands
			}
			s.addPart((s.number/stride+1)*stride, append(s.text, '\n'))
		}
		s.name, s.text = "", nil
	}
	s.line, s.inData, s.pastFirst = s.line[:0], false, true
}

func (s *splitter) addPart(number int64, data []byte) {
	if s.number%stride == 0 {
		if s.named = s.name; s.name != "" {
			data = append([]byte(nameLine(s.name)), data...)
		}
	}
	s.number, s.parts = number, append(s.parts, records.Part{Number: number, Data: data})
}

func nameLine(name string) string {
	if slices.Contains(reserved, name) { // it would end a follower's stream early
		name = "upstream." + name
	}
	return "event: " + name + "\n"
}
