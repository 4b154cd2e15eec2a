package runs

import (
	"bytes"
	"slices"
)

// The names of the events that Weir adds to the upstream's.
const (
	accepted       = "request.accepted"
	terminalPrefix = "run."
)

var reserved = []string{accepted, terminalPrefix + completed, terminalPrefix + failed, terminalPrefix + cancelled}

// A splitter reads an event stream as a browser does, however it is cut into
// writes. It keeps each event's name and data; comments, ids and retry times
// concern the upstream's connection, and are dropped.
type splitter struct {
	line, name, data []byte
	// afterCR reports that the last byte was a carriage return, which may be half of a line ending.
	afterCR, pastFirst bool
}

func (s *splitter) held() int { return len(s.line) + len(s.name) + len(s.data) }

// split returns the events that p completes, each as the text to send after its id.
func (s *splitter) split(p []byte) (events [][]byte) {
	for len(p) > 0 {
		if s.afterCR && p[0] == '\n' {
			p = p[1:]
		}
		end := bytes.IndexAny(p, "\r\n")
		if s.afterCR = end >= 0 && p[end] == '\r'; end < 0 {
			s.line = append(s.line, p...)
			break
		}
		s.line = append(s.line, p[:end]...)
		line := s.line
		if s.line, p = line[:0], p[end+1:]; !s.pastFirst {
			line, s.pastFirst = bytes.TrimPrefix(line, []byte("\uFEFF")), true
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimPrefix(value, []byte(" "))
		switch {
		case string(field) == "event":
			s.name = append(s.name[:0], value...)
		case string(field) == "data":
			s.data = append(append(append(s.data, "data: "...), value...), '\n')
		case len(line) == 0:
			if len(s.data) > 0 {
				events = append(events, slices.Concat(s.nameLine(), s.data, []byte("\n")))
			}
			s.name, s.data = s.name[:0], s.data[:0]
		}
	}
	return events
}

func (s *splitter) nameLine() []byte {
	switch name := string(s.name); {
	case name == "":
		return nil
	case slices.Contains(reserved, name): // it would end a follower's stream early
		return []byte("event: upstream." + name + "\n")
	default:
		return []byte("event: " + name + "\n")
	}
}
