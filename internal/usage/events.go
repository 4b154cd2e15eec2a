package usage

import "bytes"

const dataField = "data:"

var newline = []byte{'\n'}

// An eventSplitter passes the data of server-sent events to scanners, without holding a line.
type eventSplitter struct {
	// matched is how much of dataField the line has begun with, or -1 if it is some other line.
	matched int
	// afterCR says that a line feed here is the second half of a line ending.
	afterCR bool
}

func (e *eventSplitter) write(p []byte, scanners []scanner) {
	for len(p) > 0 {
		// Splitting at line feeds first keeps the search for carriage returns linear.
		chunk, rest, lf := bytes.Cut(p, newline)
		for len(chunk) > 0 {
			e.afterCR = false
			i := bytes.IndexByte(chunk, '\r')
			if i < 0 {
				e.text(chunk, scanners)
				break
			}
			e.text(chunk[:i], scanners)
			e.endLine(scanners)
			chunk, e.afterCR = chunk[i+1:], true
		}
		if lf {
			if !e.afterCR {
				e.endLine(scanners)
			}
			e.afterCR = false
		}
		p = rest
	}
}

// text takes part of a line.
func (e *eventSplitter) text(p []byte, scanners []scanner) {
	for ; e.matched >= 0 && e.matched < len(dataField) && len(p) > 0; p = p[1:] {
		if e.matched++; p[0] != dataField[e.matched-1] {
			e.matched = -1
		}
	}
	if e.matched == len(dataField) {
		for i := range scanners {
			scanners[i].write(p)
		}
	}
}

func (e *eventSplitter) endLine(scanners []scanner) {
	for i := range scanners {
		switch s := &scanners[i]; {
		case s.idle():
		case e.matched == 0:
			s.restart()
		case e.matched == len(dataField):
			s.write(newline)
		}
	}
	e.matched = 0
}
