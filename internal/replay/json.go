package replay

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"
	"slices"
	"sync"

	"encoding/json/jsontext"
	"github.com/cespare/xxhash/v2"
)

var (
	errTooDeep  = errors.New("JSON nested too deeply")
	errTrailing = errors.New("more than one JSON value")
)

// mostMembers bounds memory. An object with more is sorted in blocks, so its order begins to matter.
const mostMembers = 500_000

// A member is one name and value of an object that is still open.
type member struct {
	name  uint64 // a hash; two names that share one merely keep their order
	place uint32
	sum   [16]byte
}

// A jsonSummer hashes a document as it streams by, so that spacing, escapes and
// the order of an object's members do not matter. Numbers count as they are
// written, and so never lose a digit. Members with one name keep their order,
// since parsers differ on which of them wins.
//
// It holds the longest string, and 32 bytes for each member of the open objects.
type jsonSummer struct {
	dec     jsontext.Decoder
	hashes  []hash.Hash // one for each level of objects
	members []member
	text    []byte
	scratch [sha256.Size]byte
	task    bool
}

var summers = sync.Pool{New: func() any { return new(jsonSummer) }}

func sumJSON(body *io.SectionReader, depth int64) (sum []byte, task bool, err error) {
	s := summers.Get().(*jsonSummer)
	if body.Size() <= inMemory { // a summer that has grown large is let go
		defer summers.Put(s)
	}
	s.dec.Reset(body, jsontext.AllowDuplicateNames(true))
	s.members, s.task = s.members[:0], false
	h := s.hash(0)
	if err := s.value(h, 0, depth); err != nil {
		return nil, false, err
	}
	if _, err := s.dec.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, false, errTrailing
	}
	return h.Sum(nil), s.task, nil
}

func (s *jsonSummer) hash(level int) hash.Hash {
	if level == len(s.hashes) {
		s.hashes = append(s.hashes, sha256.New())
	}
	s.hashes[level].Reset()
	return s.hashes[level]
}

// value writes the next value to h. room is how many more levels may open.
func (s *jsonSummer) value(h hash.Hash, level int, room int64) error {
	kind := s.dec.PeekKind()
	if kind != '{' && kind != '[' {
		return s.scalar(h)
	}
	if room == 0 {
		return errTooDeep
	}
	if _, err := s.dec.ReadToken(); err != nil {
		return err
	}
	s.mark(h, byte(kind), 0)
	if kind == '{' {
		if err := s.object(h, level+1, room-1); err != nil {
			return err
		}
	}
	for kind == '[' && s.dec.PeekKind() != ']' {
		if err := s.value(h, level, room-1); err != nil {
			return err
		}
	}
	s.mark(h, ']', 0)
	_, err := s.dec.ReadToken()
	return err
}

func (s *jsonSummer) object(h hash.Hash, level int, room int64) error {
	first := len(s.members)
	for s.dec.PeekKind() != '}' {
		inner := s.hash(level)
		if err := s.scalar(inner); err != nil {
			return err
		}
		name := xxhash.Sum64(s.text)
		mode := s.dec.StackDepth() == 1 && string(s.text) == "mode"
		isString := s.dec.PeekKind() == '"'
		if err := s.value(inner, level, room); err != nil {
			return err
		}
		if mode {
			s.task = isString && string(s.text) == "task"
		}
		s.members = append(s.members, member{name, uint32(len(s.members)), [16]byte(inner.Sum(s.scratch[:0]))})
		if len(s.members) >= mostMembers {
			s.sumMembers(h, first)
		}
	}
	s.sumMembers(h, first)
	return nil
}

// sumMembers writes the members from first on to h, sorted, and forgets them.
func (s *jsonSummer) sumMembers(h hash.Hash, first int) {
	own := s.members[first:]
	slices.SortFunc(own, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.place, b.place))
	})
	s.mark(h, ':', len(own))
	for i := range own {
		h.Write(own[i].sum[:])
	}
	s.members = s.members[:first]
}

// scalar leaves the value in s.text, until the next token is read.
func (s *jsonSummer) scalar(h hash.Hash) (err error) {
	if s.text, err = s.dec.ReadValue(); err != nil {
		return err
	}
	kind := s.text[0]
	if kind == '"' && bytes.IndexByte(s.text, '\\') < 0 {
		s.text = s.text[1 : len(s.text)-1]
	} else if kind == '"' {
		s.text, err = jsontext.AppendUnquote(make([]byte, 0, len(s.text)), s.text)
	}
	s.mark(h, kind, len(s.text))
	h.Write(s.text)
	return err
}

func (s *jsonSummer) mark(h hash.Hash, kind byte, n int) {
	h.Write(binary.AppendUvarint(append(s.scratch[:0], kind), uint64(n)))
}
