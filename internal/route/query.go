package route

import (
	"net/url"
	"slices"
	"strings"
)

// A Param is one name=value of a query or a form, still escaped.
type Param struct {
	Text string
	// Split says that only a server which also splits at ";" sees it.
	Split bool
}

// Params yields each parameter that any server would find in a query.
func Params(query string, yield func(Param)) {
	semicolons := strings.IndexByte(query, ';') >= 0
	for text := range strings.SplitSeq(query, "&") {
		if text == "" {
			continue
		}
		yield(Param{Text: text})
		if semicolons && strings.IndexByte(text, ';') >= 0 {
			for part := range strings.SplitSeq(text, ";") {
				yield(Param{Text: part, Split: true})
			}
		}
	}
}

// Name returns the parameter's name, as FoldName leaves it.
func (p Param) Name() string {
	if i := simplePrefix(p.Text); i == len(p.Text) || p.Text[i] == '=' {
		return p.Text[:i]
	}
	name, _, _ := strings.Cut(p.Text, "=")
	return FoldName(unescapeParam(name))
}

// Value returns the parameter's value, decoded.
func (p Param) Value() string {
	_, value, _ := strings.Cut(p.Text, "=")
	return unescapeParam(value)
}

func unescapeParam(s string) string {
	if simplePrefix(s) == len(s) {
		return s
	}
	return Unescape(strings.ReplaceAll(s, "+", " "))
}

// simplePrefix counts the bytes at the start of s that no decoding or folding changes.
func simplePrefix(s string) int {
	for i := range len(s) {
		if c := s[i]; c-'a' >= 26 && c-'0' >= 10 && c != '_' && c != '-' {
			return i
		}
	}
	return len(s)
}

// FoldName gives one form to the names that frameworks take for the same
// parameter: in any case, as an array ("a[]", "a[0]"), in brackets ("[a]"), and
// with a dot, a space or a bracket for an underscore.
func FoldName(name string) string {
	if simplePrefix(name) == len(name) {
		return name
	}
	name, _, _ = strings.Cut(name, "\x00")
	name = Fold(Trim(name))
	if inner, ok := strings.CutSuffix(name, "]"); ok {
		if base, ok := strings.CutSuffix(strings.TrimRight(inner, "0123456789"), "["); ok {
			name = base
		}
	}
	return strings.Map(func(r rune) rune {
		switch r {
		case '.', ' ', '[':
			return '_'
		case ']':
			return -1
		}
		return r
	}, strings.TrimLeft(name, "["))
}

func foldValue(value string) string {
	if simplePrefix(value) == len(value) {
		return value
	}
	value, _, _ = strings.Cut(value, "\x00")
	return Fold(Trim(value))
}

// maxExactParams is how many parameters every server reads. Some drop those past a thousand.
const maxExactParams = 500

// A term is a name and a value, as numbered by a queryIndex. Value 0 is any that no condition names.
type term struct{ name, value int32 }

func (t term) compare(u term) int {
	if t.name != u.name {
		return int(t.name - u.name)
	}
	return int(t.value - u.value)
}

// A condition is one value that a query must have.
type condition struct {
	term
	// spellings are the texts that count as exact.
	spellings []string
}

// A sighting is a term in a request. Its text is empty unless every server sees it, always spelled that way.
type sighting struct {
	term
	text string
}

// A queryIndex holds the entries that share a path and have conditions.
type queryIndex struct {
	names map[string]*queryName
	// filed lists, for each value's number, the entries whose rarest condition it is.
	filed [][]*entry
	uses  []int
}

type queryName struct {
	number int32
	values map[string]int32
}

func newQueryIndex() *queryIndex {
	return &queryIndex{names: map[string]*queryName{}, filed: make([][]*entry, 1), uses: make([]int, 1)}
}

// condition numbers a name and a value.
func (q *queryIndex) condition(name, value string) condition {
	n := q.names[FoldName(name)]
	if n == nil {
		n = &queryName{number: int32(len(q.names)), values: map[string]int32{}}
		q.names[FoldName(name)] = n
	}
	number := n.values[foldValue(value)]
	if number == 0 {
		number = int32(len(q.filed))
		n.values[foldValue(value)] = number
		q.filed, q.uses = append(q.filed, nil), append(q.uses, 0)
	}
	q.uses[number]++
	escaped := url.QueryEscape(name) + "=" + url.QueryEscape(value)
	spellings := []string{escaped, strings.ReplaceAll(escaped, "+", "%20"), name + "=" + value}
	if value == "" {
		spellings = append(spellings, name)
	}
	return condition{term{n.number, number}, spellings}
}

// file must follow the last call of condition, when it is known which are rare.
func (q *queryIndex) file(e *entry) {
	rarest := slices.MinFunc(e.conditions, func(a, b condition) int { return q.uses[a.value] - q.uses[b.value] })
	q.filed[rarest.value] = append(q.filed[rarest.value], e)
}

// sightings appends the query's terms, sorted, each once.
func (q *queryIndex) sightings(seen []sighting, query string) []sighting {
	count := 0
	Params(query, func(p Param) {
		count++
		n := q.names[p.Name()]
		if n == nil {
			return
		}
		s := sighting{term{n.number, n.values[foldValue(p.Value())]}, p.Text}
		if p.Split || count > maxExactParams {
			s.text = ""
		}
		seen = append(seen, s)
	})
	if len(seen) < 2 {
		return seen
	}
	slices.SortFunc(seen, func(a, b sighting) int { return a.compare(b.term) })
	kept := seen[:1]
	for _, s := range seen[1:] {
		last := &kept[len(kept)-1]
		if last.name == s.name && last.text != s.text {
			last.text, s.text = "", ""
		}
		if last.term != s.term {
			kept = append(kept, s)
		}
	}
	return kept
}

// meets reports whether the sightings satisfy every condition, and whether they do so exactly.
func meets(seen []sighting, conditions []condition) (met, exact bool) {
	exact = true
	for _, c := range conditions {
		i, found := slices.BinarySearchFunc(seen, c.term, func(s sighting, t term) int { return s.compare(t) })
		if !found {
			return false, false
		}
		exact = exact && slices.Contains(c.spellings, seen[i].text)
	}
	return true, exact
}
