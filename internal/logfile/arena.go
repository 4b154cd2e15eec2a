package logfile

import "strings"

// An arena packs the little that is wanted of each line into shared blocks. A waiting
// entry then costs the same however long its line was, and is replayed from the cache.
type arena struct {
	text   strings.Builder
	values []Value
}

// A block lives as long as any entry in it, so blocks are small.
const blockBytes, blockValues = 4 << 10, 64

// adopt makes e refer to the arena alone.
func (a *arena) adopt(e *Entry) {
	e.Method, e.Host, e.Target, e.Peer = a.copy(e.Method), a.copy(e.Host), a.copy(e.Target), a.copy(e.Peer)
	if len(e.Values) == 0 {
		e.Values = nil
		return
	}
	if len(e.Values) > cap(a.values)-len(a.values) {
		a.values = make([]Value, 0, max(blockValues, len(e.Values)))
	}
	from := len(a.values)
	for _, v := range e.Values {
		a.values = append(a.values, Value{v.Kind, a.copy(v.Name), a.copy(v.Text)})
	}
	e.Values = a.values[from:len(a.values):len(a.values)]
}

func (a *arena) copy(s string) string {
	if len(s) > a.text.Cap()-a.text.Len() {
		a.text.Reset()
		a.text.Grow(max(blockBytes, len(s)))
	}
	from := a.text.Len()
	a.text.WriteString(s)
	return a.text.String()[from:]
}
