package route

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// A Pattern is a parsed "[METHOD ][host]/path".
type Pattern struct {
	// Method is empty for any.
	Method string
	// Host is in lower case and has no port. It is empty for any.
	Host string

	port     string
	segments []segment
	end      ending
}

// A segment is a literal or a wildcard.
type segment struct {
	// written is the literal as the pattern spells it, text is that unescaped, and key is that folded.
	written, text, key string
	wildcard           string
}

// An ending is what a pattern allows after its segments.
type ending struct {
	kind endKind
	// wildcard is the name in {name...}.
	wildcard string
}

type endKind uint8

const (
	endBare     endKind = iota // /a
	endSlash                   // /a/{$}
	endSubtree                 // /a/ and /a/{rest...}
	endAsterisk                // OPTIONS *
)

// maxSegments bounds the depth of a pattern, and so of a walk.
const maxSegments = 128

// Parse reads a pattern as http.ServeMux spells them, or "OPTIONS *". It rejects
// one that no request could match.
func Parse(match string) (Pattern, error) {
	var p Pattern
	fields := strings.Fields(match)
	switch {
	case len(fields) == 2 && !strings.Contains(fields[0], "/"):
		p.Method = fields[0]
		if strings.ContainsFunc(p.Method, func(r rune) bool { return (r < 'A' || r > 'Z') && r != '-' && r != '_' }) {
			return p, fmt.Errorf("method %q must be one word in capitals, such as POST; leave it out to match every method", p.Method)
		}
	case len(fields) != 1:
		return p, errors.New(`a pattern is "[METHOD ][host]/path", with one method at most and %20 for a space in the path`)
	}
	target := fields[len(fields)-1]
	if target == "*" && p.Method == http.MethodOptions {
		p.end.kind = endAsterisk
		return p, nil
	}
	host, path, found := strings.Cut(target, "/")
	switch {
	case !found:
		return p, errors.New(`the path is missing: it starts with "/", and "/" alone matches everything`)
	case strings.Contains(target, "://"):
		return p, errors.New("leave out the scheme: write host/path")
	case strings.ContainsAny(path, "?#"):
		return p, errors.New("a pattern has no query or fragment: put conditions under query")
	case strings.Count(path, "/") >= maxSegments:
		return p, fmt.Errorf("the path has more than %d segments: end it sooner, with a slash for the subtree", maxSegments)
	}
	if err := p.parseHost(host); err != nil {
		return p, err
	}
	return p, p.parsePath(strings.Split(path, "/"))
}

func (p *Pattern) parseHost(host string) error {
	if host == "" {
		return nil
	}
	p.Host, p.port = SplitHost(host)
	odd := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && !strings.ContainsRune("-._[]:", r)
	}
	if p.Host == "" || strings.ContainsFunc(p.Host, odd) || strings.Trim(p.port, "0123456789") != "" {
		return fmt.Errorf("host %q must be a plain name in ASCII, with no wildcard; leave it out to match every host", host)
	}
	return nil
}

func (p *Pattern) parsePath(parts []string) error {
	for i, part := range parts {
		last := i == len(parts)-1
		name, open := strings.CutPrefix(part, "{")
		name, closed := strings.CutSuffix(name, "}")
		name, rest := strings.CutSuffix(name, "...")
		switch {
		case part == "" && last:
			p.end.kind = endSubtree
		case part == "":
			return errors.New("the path has a doubled slash: write one, which matches both")
		case part == "*" || part == "**":
			return errors.New("* is no wildcard: end the path with a slash for a subtree, or write {name} for one segment")
		case part[0] == ':':
			return fmt.Errorf("%s is no wildcard: write {%s}, or %%3A for a colon", part, part[1:])
		case !strings.ContainsAny(part, "{}"):
			text, err := url.PathUnescape(part)
			if err != nil {
				return fmt.Errorf("%q has a bad escape: write %%25 for a percent sign", part)
			}
			if _, err := readings("/" + part); err != nil {
				return fmt.Errorf("no request can match %q: %w", part, err)
			}
			p.segments = append(p.segments, segment{written: part, text: text, key: segmentKey(part)})
		case !open || !closed:
			return fmt.Errorf("a wildcard must be a whole segment, and %q is not", part)
		case (rest || name == "$") && !last:
			return fmt.Errorf("%s must end the path", part)
		case part == "{$}":
			p.end.kind = endSlash
		case !isIdentifier(name):
			return fmt.Errorf("wildcard %s needs a name of letters, digits and underscores", part)
		case slices.Contains(p.Wildcards(), name):
			return fmt.Errorf("wildcard {%s} appears twice: rename one", name)
		case rest:
			p.end = ending{endSubtree, name}
		default:
			p.segments = append(p.segments, segment{wildcard: name})
		}
	}
	return nil
}

func isIdentifier(name string) bool {
	for i, r := range name {
		if !unicode.IsLetter(r) && r != '_' && (i == 0 || !unicode.IsDigit(r)) {
			return false
		}
	}
	return name != ""
}

// Wildcards lists the names of the pattern's wildcards.
func (p Pattern) Wildcards() []string {
	var names []string
	for _, s := range p.segments {
		if s.wildcard != "" {
			names = append(names, s.wildcard)
		}
	}
	if p.end.wildcard != "" {
		names = append(names, p.end.wildcard)
	}
	return names
}

// Depth is the number of path segments that the pattern fixes.
func (p Pattern) Depth() int { return len(p.segments) }

// spells reports whether an escaped path is written just as the pattern is.
func (p *Pattern) spells(path string) bool {
	for _, s := range p.segments {
		var part string
		part, path = nextSegment(path)
		if part == "" || s.wildcard == "" && part != s.written && part != (&url.URL{Path: s.text}).EscapedPath() {
			return false
		}
	}
	return p.end.kind.spells(path)
}

// spells reports whether rest, which follows a pattern's segments, is just what the ending asks for.
func (k endKind) spells(rest string) bool {
	switch k {
	case endBare:
		return rest == ""
	case endSlash:
		return rest == "/"
	}
	return rest != ""
}

// nextSegment splits "/a/b" into "a" and "/b".
func nextSegment(path string) (part, rest string) {
	if path == "" {
		return "", ""
	}
	if i := strings.IndexByte(path[1:], '/'); i >= 0 {
		return path[1 : i+1], path[i+1:]
	}
	return path[1:], ""
}

// SplitHost returns the name in a Host header, in lower case and with no trailing dot, and its port.
func SplitHost(host string) (name, port string) {
	i := 0
	for i < len(host) && (host[i]-'a' < 26 || host[i]-'-' <= '9'-'-') {
		i++
	}
	if i == len(host) && !strings.HasSuffix(host, ".") {
		return host, ""
	}
	if i := strings.LastIndexByte(host, ']') + 1; i < len(host) {
		if j := strings.IndexByte(host[i:], ':'); j >= 0 {
			host, port = host[:i+j], host[i+j+1:]
		}
	}
	return strings.ToLower(strings.TrimRight(host, ".")), port
}
