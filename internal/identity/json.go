package identity

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"encoding/json/jsontext"

	"github.com/weir/weir/internal/route"
)

var (
	errTooDeep = errors.New("nested too deep")
	errObject  = errors.New("an object where a value belongs")
)

// A jsonSearch looks for a dotted path in a document.
type jsonSearch struct {
	decoder jsontext.Decoder
	depth   int64
	found   []string
}

var jsonSearches = sync.Pool{New: func() any { return new(jsonSearch) }}

// addJSON adds every value at the attribute's path. A repeated name gives
// several, and so does an array, unless the path picks one element by number.
func (f *finding) addJSON(text []byte, depth int64) {
	s := jsonSearches.Get().(*jsonSearch)
	s.decoder.Reset(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	s.depth = depth
	err := s.value(f.attribute.Field)
	if err == nil && s.decoder.InputOffset() != int64(len(text)) {
		err = io.ErrUnexpectedEOF
	}
	switch {
	case errors.Is(err, errTooDeep):
		f.fail(fmt.Sprintf("cannot be read, because the body is nested more than %d deep", depth))
	case errors.Is(err, errObject):
		f.fail("must be a string or a number")
	case err != nil:
		f.fail("cannot be read, because the body is not valid JSON")
	}
	for _, value := range s.found {
		f.add(value)
	}
	s.found = nil
	s.decoder.Reset(http.NoBody)
	jsonSearches.Put(s)
}

func (s *jsonSearch) token() (jsontext.Token, error) {
	token, err := s.decoder.ReadToken()
	if int64(s.decoder.StackDepth()) > s.depth {
		return token, errTooDeep
	}
	return token, err
}

// value reads one value, in which path is still to be followed.
func (s *jsonSearch) value(path string) error {
	token, err := s.token()
	if err != nil {
		return err
	}
	switch kind := token.Kind(); {
	case kind == '{' && path == "":
		return errObject
	case kind == '{':
		return s.members(path)
	case kind == '[':
		return s.elements(path)
	case path != "":
	case kind == 'n':
		s.keep("")
	case kind == '0':
		s.keep(plainNumber(token.String()))
	default:
		s.keep(token.String())
	}
	return nil
}

func (s *jsonSearch) keep(value string) {
	if len(s.found) == 0 || s.found[len(s.found)-1] != value {
		s.found = append(s.found, value)
	}
}

func (s *jsonSearch) members(path string) error {
	want, rest, _ := strings.Cut(path, ".")
	want = route.Fold(want)
	// Protobuf's JSON takes userName for user_name.
	camel := want[:1] + strings.ReplaceAll(want[1:], "_", "")
	for {
		token, err := s.token()
		if err != nil || token.Kind() == '}' {
			return err
		}
		if name := route.Fold(token.String()); name == want || name == camel {
			err = s.value(rest)
		} else {
			err = s.skip()
		}
		if err != nil {
			return err
		}
	}
}

func (s *jsonSearch) elements(path string) error {
	first, rest, _ := strings.Cut(path, ".")
	picked := -1
	if first != "" && first[0]-'0' <= 9 {
		if n, err := strconv.Atoi(first); err == nil {
			picked, path = n, rest
		}
	}
	for i := 0; s.decoder.PeekKind() != ']'; i++ {
		var err error
		if picked < 0 || picked == i {
			err = s.value(path)
		} else {
			err = s.skip()
		}
		if err != nil {
			return err
		}
	}
	_, err := s.token()
	return err
}

func (s *jsonSearch) skip() error {
	for depth := s.decoder.StackDepth(); ; {
		if _, err := s.token(); err != nil || s.decoder.StackDepth() <= depth {
			return err
		}
	}
}

// plainNumber writes 42.0 and 4.2e1 as 42, which is also how the string "42" counts.
func plainNumber(text string) string {
	if !strings.ContainsAny(text, ".eE") && text != "-0" {
		return text
	}
	n, _ := strconv.ParseFloat(text, 64)
	if n == 0 {
		return "0"
	}
	if math.Abs(n) >= 1e21 {
		return strconv.FormatFloat(n, 'g', -1, 64)
	}
	return strconv.FormatFloat(n, 'f', -1, 64)
}
