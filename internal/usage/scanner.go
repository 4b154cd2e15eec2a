package usage

import (
	"bytes"
	"encoding/json/jsontext"
)

// A mode is what the scanner was in the middle of when its input ran out.
type mode uint8

const (
	between   mode = iota // no token
	inName                // a member's name
	inQuoted              // a figure that is written as a string
	inLiteral             // a number, true, false or null
	inString              // any other string
	inSkipped             // an object or array in which nothing matters
	lost                  // text that is not JSON
)

// maxToken is the longest name or figure that can be read.
const maxToken = 128

// A frame is an open object or array in which something matters.
type frame struct {
	node *node
	// index is that of the array's current element, or -1 in an object.
	index int
	// filled says that it holds a value.
	filled bool
}

// A scanner reads one cost from a sequence of JSON documents, in pieces of any size.
type scanner struct {
	root     *node
	maxDepth int

	mode mode
	// next is the node of the value to come, or nil if it does not matter.
	next     *node
	wantName bool
	// escaped says that the last byte was a backslash that escapes the next.
	escaped bool
	stack   []frame
	// skipped counts the open brackets beyond the stack.
	skipped int
	// token holds the start of one that a piece ended in, up to a byte more than maxToken.
	token []byte

	// open is the document being read, and all those that are whole.
	open, all tally
	documents int64
	// text counts the bytes that a model wrote, and pieces the strings that they came in.
	text, pieces int64
	// spoiled says that the reply has a figure that cannot be one, or is nested too deep.
	spoiled bool

	stackRoom [6]frame
}

func (s *scanner) init(root *node, maxDepth int) {
	s.root, s.next, s.maxDepth, s.stack = root, root, maxDepth, s.stackRoom[:0]
}

// idle reports whether the input so far ends between documents.
func (s *scanner) idle() bool { return s.mode == between && len(s.stack) == 0 }

// restart drops an unfinished document.
func (s *scanner) restart() {
	s.mode, s.next, s.stack, s.token, s.open = between, s.root, s.stack[:0], s.token[:0], tally{}
	s.wantName, s.escaped, s.skipped = false, false, 0
}

func (s *scanner) write(p []byte) {
	for len(p) > 0 {
		switch s.mode {
		case between:
			p = s.punctuation(p)
		case inName, inQuoted:
			p = s.quoted(p)
		case inLiteral:
			p = s.literal(p)
		case inString:
			p = s.string(p)
		case inSkipped:
			p = s.skip(p)
		case lost:
			return
		}
	}
}

// punctuation reads up to the start of a token.
func (s *scanner) punctuation(p []byte) []byte {
	for i, c := range p {
		switch {
		case c <= ' ' || c == ':':
		case c == '{' || c == '[':
			if s.enter(c == '['); s.mode != between {
				return p[i+1:]
			}
		case len(s.stack) == 0:
			s.mode = lost
			return nil
		case c == '}' || c == ']':
			s.leave()
		case c == ',':
			if top := &s.stack[len(s.stack)-1]; top.index < 0 {
				s.wantName = true
			} else {
				top.index++
				s.next = s.element(top)
			}
		case c != '"':
			s.mode = inLiteral
			return p[i:]
		case s.wantName:
			s.mode, s.wantName = inName, false
			return p[i+1:]
		default:
			s.beginString()
			return p[i+1:]
		}
	}
	return nil
}

func (s *scanner) is(r role) bool { return s.next != nil && s.next.role&r != 0 }

func (s *scanner) beginString() {
	s.mode = inString
	switch {
	case s.is(counts):
		s.mode = inQuoted
	case s.is(ends):
		s.open.ended = true
	case s.is(generated):
		s.pieces++
	}
}

func (s *scanner) enter(array bool) {
	if len(s.stack) > 0 {
		s.stack[len(s.stack)-1].filled = true
	}
	// Only the outermost array is a list of documents.
	if s.next == nil || s.next.children == nil || array && s.next == s.root && len(s.stack) > 0 {
		s.mode, s.skipped = inSkipped, 1
		return
	}
	s.stack = append(s.stack, frame{node: s.next, index: -1})
	// Each frame is deeper in the tree than the last, so not even "{{{{" can make the stack grow.
	if s.wantName, s.next = !array, nil; array {
		top := &s.stack[len(s.stack)-1]
		top.index = 0
		s.next = s.element(top)
	}
}

func (s *scanner) element(f *frame) *node {
	if f.node == s.root && s.root.children[0].index < 0 && s.root.children[0].name != anyElement {
		return s.root
	}
	return f.node.element(f.index)
}

func (s *scanner) leave() {
	top := s.stack[len(s.stack)-1]
	s.stack, s.next, s.wantName = s.stack[:len(s.stack)-1], nil, false
	if top.node.role&endsIfEmpty != 0 && !top.filled {
		s.open.ended = true
	}
	if top.node != s.root {
		return
	}
	if s.open.cost() > 0 || s.open.counted {
		for f, n := range s.open.figures {
			s.all.figures[f] = max(s.all.figures[f], n)
		}
		s.all.counted, s.all.ended = s.all.counted || s.open.counted, s.open.ended
	}
	s.open = tally{}
	if len(s.stack) == 0 {
		s.next = s.root
		s.documents++
	}
}

// endOfString returns the index of the quote that ends the current string, or -1.
func (s *scanner) endOfString(p []byte) int {
	start := 0
	if s.escaped {
		start, s.escaped = 1, false
	}
	for start < len(p) {
		end := len(p)
		if i := bytes.IndexByte(p[start:], '"'); i >= 0 {
			end = start + i
		}
		escaped := false
		for i := end - 1; i >= start && p[i] == '\\'; i-- {
			escaped = !escaped
		}
		if end == len(p) {
			s.escaped = escaped
		} else if !escaped {
			return end
		}
		start = end + 1
	}
	return -1
}

func (s *scanner) string(p []byte) []byte {
	end := s.endOfString(p)
	length := end
	if end < 0 {
		length = len(p)
	}
	if s.skipped == 0 && s.is(generated) {
		s.text += int64(length)
	}
	if end < 0 {
		return nil
	}
	if s.mode = between; s.skipped > 0 {
		s.mode = inSkipped
	}
	return p[end+1:]
}

// structural marks the bytes that matter in a value that does not.
var structural = [256]bool{'"': true, '{': true, '[': true, '}': true, ']': true}

func (s *scanner) skip(p []byte) []byte {
	for i := 0; i < len(p); i++ {
		if !structural[p[i]] {
			continue
		}
		switch p[i] {
		case '"':
			end := s.endOfString(p[i+1:])
			if end < 0 {
				s.mode = inString
				return nil
			}
			i += end + 1
		case '{', '[':
			s.skipped++
			s.spoiled = s.spoiled || len(s.stack)+s.skipped > s.maxDepth
		default:
			if s.skipped--; s.skipped == 0 {
				s.mode = between
				return p[i+1:]
			}
		}
	}
	return nil
}

// gather returns the whole token that p ends, or keeps p if the token goes on.
func (s *scanner) gather(p []byte, whole bool) []byte {
	if whole && len(s.token) == 0 {
		return p[:min(len(p), maxToken+1)]
	}
	s.token = append(s.token, p[:min(len(p), maxToken+1-len(s.token))]...)
	token := s.token
	if whole {
		s.token = s.token[:0]
	}
	return token
}

func (s *scanner) quoted(p []byte) []byte {
	end := s.endOfString(p)
	if end < 0 {
		s.gather(p, false)
		return nil
	}
	if token := s.gather(p[:end], true); s.mode == inName {
		s.name(token)
	} else {
		s.figure(token)
	}
	s.mode = between
	return p[end+1:]
}

func (s *scanner) name(token []byte) {
	n := s.stack[len(s.stack)-1].node
	if s.next = n.member(token); s.next == nil && bytes.IndexByte(token, '\\') >= 0 {
		if name, err := jsontext.AppendUnquote(nil, `"`+string(token)+`"`); err == nil {
			s.next = n.member(name)
		}
	}
}

// delimiter marks the bytes that end a literal.
var delimiter = [256]bool{',': true, '}': true, ']': true, ' ': true, '\t': true, '\r': true, '\n': true}

func (s *scanner) literal(p []byte) []byte {
	end := 0
	for end < len(p) && !delimiter[p[end]] {
		end++
	}
	token := s.gather(p[:end], end < len(p))
	if end == len(p) {
		return nil
	}
	switch s.mode = between; {
	case s.next == s.root && string(token) == "DONE":
		// OpenAI ends a stream with [DONE], which reads as an array of one word.
		s.all.ended = true
	case s.is(counts) && string(token) != "null":
		s.figure(token)
	}
	return p[end:]
}

func (s *scanner) figure(token []byte) {
	n, ok := parseAmount(string(token), 1)
	f := &s.open.figures[s.next.figure]
	if s.is(sums) {
		n += *f
	}
	if !ok || n > maxAmount || len(token) > maxToken {
		s.spoiled = true
		return
	}
	*f = max(*f, n)
	s.open.counted = s.open.counted || !s.is(provisional)
	s.open.ended = s.open.ended || s.is(ends)
}
