package route

import (
	"net/url"
	"strings"
)

// Value returns what the named wildcard stands for in u, which the pattern must
// match. Where readings differ only in what follows a value, as in "42;v=1", the
// shortest is taken, so that a suffix buys no new identity. Where they differ
// otherwise, ok is false.
func (p *Pattern) Value(name string, u *url.URL) (value string, ok bool) {
	if IsPlain(u) {
		return p.valueIn(name, u.Path), true
	}
	path, err := escapedPath(u)
	if err != nil {
		return "", false
	}
	all, err := readings(path)
	if err != nil {
		return "", false
	}
	var values []string
	for _, reading := range all {
		if !p.fits(reading) {
			continue
		}
		v := dropEmptySegments("/" + Unescape(Unescape(p.valueIn(name, reading))))
		if v = Trim(strings.Trim(v, "/")); v == "" {
			continue
		}
		values = append(values, v)
		if value == "" || len(v) < len(value) {
			value = v
		}
	}
	for _, v := range values {
		if !strings.HasPrefix(v, value) {
			return "", false
		}
	}
	return value, true
}

func (p *Pattern) valueIn(name, path string) string {
	for i := range p.segments {
		var part string
		if part, path = nextSegment(path); p.segments[i].wildcard == name {
			return part
		}
	}
	if p.end.wildcard == name {
		return strings.Trim(path, "/")
	}
	return ""
}

// fits reports whether the pattern's path matches one reading.
func (p *Pattern) fits(reading string) bool {
	for _, s := range p.segments {
		if len(reading) <= 1 {
			return false
		}
		var part string
		if part, reading = nextSegment(reading); s.wildcard == "" && segmentKey(part) != s.key {
			return false
		}
	}
	return len(reading) <= 1 || p.end.kind == endSubtree
}
