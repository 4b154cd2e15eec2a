package route

import (
	"errors"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// The reasons why a request cannot be matched. Each is fit to show to the caller.
var (
	ErrDotSegment = errors.New(`the path has a "." or ".." segment`)
	ErrTarget     = errors.New(`the request target is not a path, or has a "#"`)
	ErrAmbiguous  = errors.New("the path can be read in too many ways")
)

// The caps on the readings of one path.
const (
	maxReadings     = 96
	maxReadingBytes = 128 << 10
)

// habits are what servers do to an escaped path before they route it, in the
// order in which a chain of them would. Each may or may not happen.
var habits = []func(string) string{
	dropParams,                            // servlet containers
	strings.NewReplacer(`\`, "/").Replace, // WHATWG URL parsers
	slashes.Replace,                       // nginx, WSGI, routers that use Go's URL.Path
	Unescape,                              // a proxy that forwards what it decoded
	slashes.Replace,
	strings.NewReplacer(`\`, "/", "%5C", "/", "%5c", "/").Replace, // IIS
	dropTail,
	func(path string) string { return dropParams(semicolons.Replace(path)) },
	trimSegments,
	dropEmptySegments,
}

var (
	slashes    = strings.NewReplacer("%2F", "/", "%2f", "/")
	semicolons = strings.NewReplacer("%3B", ";", "%3b", ";")
)

// readings lists what servers might take an escaped path for, itself first.
func readings(path string) ([]string, error) {
	all := append(make([]string, 0, 4), path)
	size := 0
	for _, habit := range habits {
		for _, before := range all {
			after := habit(before)
			if slices.Contains(all, after) {
				continue
			}
			all = append(all, after)
			if size += len(after); size > maxReadingBytes || len(all) > maxReadings {
				return nil, ErrAmbiguous
			}
		}
	}
	if slices.ContainsFunc(all, hasDotSegment) {
		return nil, ErrDotSegment
	}
	return all, nil
}

func hasDotSegment(path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		if part == "" || part[0]|0x20-'a' < 26 {
			continue
		}
		if part = Trim(Unescape(part)); part == "." || part == ".." {
			return true
		}
	}
	return false
}

// mapSegments rewrites each segment of a path, and allocates only if one changes.
func mapSegments(path string, change func(string) string) string {
	var b strings.Builder
	for rest := path; rest != ""; {
		done := len(path) - len(rest)
		var part string
		part, rest = nextSegment(rest)
		changed := change(part)
		if b.Cap() == 0 {
			if changed == part {
				continue
			}
			b.Grow(len(path))
			b.WriteString(path[:done])
		}
		b.WriteByte('/')
		b.WriteString(changed)
	}
	if b.Cap() == 0 {
		return path
	}
	return b.String()
}

func dropParams(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	return mapSegments(path, func(part string) string {
		part, _, _ = strings.Cut(part, ";")
		return part
	})
}

// dropTail ends a path where a second parser, or a C string, would.
func dropTail(path string) string {
	if i := strings.IndexAny(path, "?#\x00"); i >= 0 {
		path = path[:i]
	}
	path, _, _ = strings.Cut(path, "%00")
	return path
}

// trimSegments drops the spaces around each segment and the dots after it, as Windows and Spring do.
func trimSegments(path string) string {
	return mapSegments(path, func(part string) string {
		text := Unescape(part)
		if trimmed := strings.TrimRight(Trim(text), ". "); trimmed != text {
			return url.PathEscape(trimmed)
		}
		return part
	})
}

func dropEmptySegments(path string) string {
	if !strings.Contains(path, "//") {
		return path
	}
	return "/" + strings.Join(strings.FieldsFunc(path, func(r rune) bool { return r == '/' }), "/")
}

// segmentKey is the form in which an escaped segment is looked up. It holds no slash.
func segmentKey(part string) string {
	return strings.ReplaceAll(Fold(Unescape(part)), "/", "\xff")
}

// Unescape decodes each valid %XX and keeps the rest, as lenient servers do.
func Unescape(s string) string {
	i := strings.IndexByte(s, '%')
	if i < 0 {
		return s
	}
	b := append(make([]byte, 0, len(s)), s[:i]...)
	for ; i < len(s); i++ {
		c := s[i]
		if c == '%' && i+2 < len(s) && isHex(s[i+1]) && isHex(s[i+2]) {
			c = hexValue(s[i+1])<<4 | hexValue(s[i+2])
			i += 2
		}
		b = append(b, c)
	}
	return string(b)
}

func isHex(c byte) bool { return c-'0' < 10 || c|0x20-'a' < 6 }

func hexValue(c byte) byte { return c&0xf + c>>6*9 }

// Fold puts s in lower case, so that letters which any server takes for one
// another become the same: "ſ" is "s", and "ı" is "i".
func Fold(s string) string {
	for i := range len(s) {
		if s[i] >= 0x80 {
			return strings.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, s)
		}
	}
	return strings.ToLower(s)
}

// Trim drops the spaces, control characters and byte order marks around s.
func Trim(s string) string {
	if s == "" || s[0]-'!' <= '~'-'!' && s[len(s)-1]-'!' <= '~'-'!' {
		return s
	}
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) || r == '\ufeff' })
}

// The classes of a path's bytes, besides 0 for one that means nothing special.
const (
	classOdd = 1 + iota // some habit reacts to it, or it needs an escape
	classSlash
	classDot
)

var classes = func() (table [256]uint8) {
	for c := range table {
		if !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_~:@=,+&$!*'()", rune(c)) {
			table[c] = classOdd
		}
	}
	table['/'] = classSlash
	table['.'] = classDot
	return table
}()

// IsPlain reports whether u's path is its own only reading, and holds no escape.
func IsPlain(u *url.URL) bool {
	path := u.Path
	if path == "" || path[0] != '/' || path[len(path)-1] == '.' || u.RawPath != "" && u.RawPath != path {
		return false
	}
	var before uint8
	for i := range len(path) {
		class := classes[path[i]]
		if class != 0 && (class == classOdd || class == classSlash && before != 0) {
			return false
		}
		before = class
	}
	return true
}

// escapedPath returns u's path as it was sent.
func escapedPath(u *url.URL) (string, error) {
	path := u.RawPath
	if path == "" || Unescape(path) != u.Path {
		path = u.EscapedPath()
	}
	if u.Opaque != "" || strings.Contains(path, "#") {
		return "", ErrTarget
	}
	if !strings.HasPrefix(path, "/") {
		path = "/" + path
	}
	return path, nil
}
