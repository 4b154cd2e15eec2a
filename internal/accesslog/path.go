package accesslog

import (
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/alias"
	"github.com/weir/weir/internal/policy"
)

const (
	// tokenLength is the length from which a segment that no route spells out may be a token.
	tokenLength = 16
	// mostSegments bounds a line. The rest of a deeper path shares one alias.
	mostSegments = 32
)

// words matches what a person would name an endpoint, such as "getUser", "sign-in" or "oauth2".
// A code, a token or an address for mail seldom looks like that.
var words = regexp.MustCompile(`^([A-Z]?[a-z]{2,}|[-_.])+[0-9]{0,2}$`)

// A vocabulary is what one policy says about the segments of paths, in lower case.
type vocabulary struct {
	policy *policy.Policy
	// written are in a pattern as the file has it, and secret came into one from the environment.
	written map[string]bool
	secret  []string
	// guarded lists, for each wildcard that a hidden attribute reads, the segments of the patterns before it.
	guarded [][]string
}

func segments(pattern string) []string {
	_, path, _ := strings.Cut(strings.ToLower(pattern), "/")
	return strings.Split(path, "/")
}

func newVocabulary(p *policy.Policy) *vocabulary {
	v := &vocabulary{policy: p, written: map[string]bool{}}
	for _, r := range p.Routes {
		written, expanded := segments(r.Written.Match), segments(r.Match)
		for i, segment := range expanded {
			if !slices.Contains(written, segment) && segment != "" {
				unescaped, _ := url.PathUnescape(segment)
				v.secret = append(v.secret, strings.ToLower(unescaped))
			} else if v.written[segment] = true; isHiddenWildcard(p, segment) {
				v.guarded = append(v.guarded, expanded[:i+1])
			}
		}
	}
	return v
}

func isHiddenWildcard(p *policy.Policy, segment string) bool {
	name, ok := strings.CutPrefix(strings.TrimRight(segment, ".}"), "{")
	return ok && slices.ContainsFunc(p.Attributes, func(a *policy.Attribute) bool {
		return a.Source == policy.FromPath && strings.EqualFold(a.Field, name) && !alias.Shown(p, a, "")
	})
}

// guards reports whether the last of some segments stands where a route has a
// hidden wildcard. It holds for requests that the route did not match, too.
func (v *vocabulary) guards(path []string) bool {
	return slices.ContainsFunc(v.guarded, func(pattern []string) bool {
		if len(path) > len(pattern) && strings.HasSuffix(pattern[len(pattern)-1], "...}") {
			return fits(pattern, path[:len(pattern)])
		}
		return fits(pattern, path)
	})
}

func fits(pattern, path []string) bool {
	return slices.EqualFunc(pattern, path, func(want, got string) bool { return want == got || strings.HasPrefix(want, "{") })
}

// path returns u's path with an alias for each segment that may be a secret.
// hidden is the request's attributes that are.
func (s *Scribe) path(p *policy.Policy, u *url.URL, hidden []string) string {
	v := s.paths.Load()
	if v == nil || v.policy != p {
		v = newVocabulary(p)
		s.paths.Store(v)
	}
	parts := strings.SplitN(u.EscapedPath(), "/", mostSegments)
	var before []string
	for i, part := range parts {
		if part == "" {
			continue
		}
		text, _ := url.PathUnescape(part) // EscapedPath is well formed
		lower := strings.ToLower(text)
		name, _, _ := strings.Cut(lower, ";")
		before = append(before, name)
		holds := func(secret string) bool { return strings.Contains(lower, strings.ToLower(secret)) }
		if !v.written[lower] && (len(text) >= tokenLength || lower != name || !alias.Plain(p, text) ||
			len(text) > 3 && !words.MatchString(text) || slices.ContainsFunc(hidden, holds) || slices.ContainsFunc(v.secret, holds) || v.guards(before)) {
			parts[i] = s.Salt.Of(text)
		}
	}
	return strings.Join(parts, "/")
}
