package policy

import (
	"errors"
	"fmt"
	"net/textproto"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"
	"golang.org/x/net/http/httpguts"
)

// A value is one place in the file, whether or not the file fills it. Its
// readers return their fallback if it is absent or wrong, and report the fault.
type value struct {
	d *decoder
	// node is nil if the value is absent, and is never an alias.
	node   *yaml.Node
	parent *value
	key    string
	line   int
	// subject, if set, stands for the whole path in messages.
	subject *subject
	// wildcard marks a list's item, or an entry under a name of the user's choosing.
	wildcard bool
	// failed is set once a fault is reported at or under the value.
	failed bool
}

// A subject is what a message is about, as in: limit "login".
type subject struct{ noun, label string }

func (v *value) set() bool { return v.node != nil }

// prefix opens a message about the value, as in: limit "login": bucket.rate:
func (v *value) prefix() string {
	var keys []string
	about := ""
	for at := v; at != nil && about == ""; at = at.parent {
		switch {
		case at.subject != nil:
			about = fmt.Sprintf("%s %.100q: ", at.subject.noun, at.subject.label)
		case isName(at.key):
			keys = append(keys, at.key)
		case at.key != "":
			keys = append(keys, fmt.Sprintf("%.64q", at.key))
		}
	}
	if len(keys) == 0 {
		return about
	}
	slices.Reverse(keys)
	return about + strings.Join(keys, ".") + ": "
}

// schemaPath names the kind of place, as in /limits/*/bucket.
func (v *value) schemaPath() string {
	switch {
	case v.parent == nil:
		return ""
	case v.wildcard:
		return v.parent.schemaPath() + "/*"
	}
	return v.parent.schemaPath() + "/" + v.key
}

// failf reports a fault, unless the value has one already: the second is usually an echo of the first.
func (v *value) failf(format string, args ...any) {
	if !v.failed {
		v.d.failf(v.line, "%s%s", v.prefix(), fmt.Sprintf(format, args...))
	}
	v.spoil()
}

// spoil marks the value, and those that hold it, as having a fault.
func (v *value) spoil() {
	for at := v; at != nil; at = at.parent {
		at.failed = true
	}
}

// warnf notes something that loads, but is probably not what was meant.
func (v *value) warnf(format string, args ...any) {
	v.d.warnf(v.line, "%s%s", v.prefix(), fmt.Sprintf(format, args...))
}

// written is a scalar as the file spells it, and so holds nothing from the environment.
func (v *value) written() string { return unmask(v.node.Value) }

// scalar returns the value's text with its variables expanded. It may be empty.
func (v *value) scalar() (string, bool) {
	switch {
	case !v.set():
	case isNull(v.node):
		v.failf("has no value; give it one, or remove it")
	case v.node.Kind != yaml.ScalarNode:
		v.failf("must be a single value, not a list or a mapping")
	default:
		text, err := expand(v.node.Value)
		if err == nil {
			return strings.TrimSpace(text), true
		}
		v.failf("%v", err)
	}
	return "", false
}

// read converts a scalar. parse's errors must not quote the text, which may be a secret.
func read[T any](v *value, fallback T, parse func(string) (T, error)) T {
	text, ok := v.scalar()
	if !ok {
		return fallback
	}
	if text == "" {
		v.failf("is empty")
		return fallback
	}
	result, err := parse(text)
	if err != nil {
		v.failf("%v%s", err, lookalike(text))
		return fallback
	}
	return result
}

func (v *value) text(fallback string) string {
	return read(v, fallback, func(s string) (string, error) { return s, nil })
}

// choice reads one of a few words, in any letter case.
func choice[S ~string](v *value, fallback S, words ...S) S {
	return read(v, fallback, func(s string) (S, error) {
		names := make([]string, len(words))
		for i, word := range words {
			if names[i] = string(word); strings.EqualFold(s, names[i]) {
				return word, nil
			}
		}
		if near := v.d.nearest(s, slices.Values(names)); near != "" {
			return "", fmt.Errorf("must be %s; %s", oneOf(words), advice(near, ""))
		}
		return "", fmt.Errorf("must be %s", oneOf(words))
	})
}

func (v *value) boolean(fallback bool) bool {
	return read(v, fallback, func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, errors.New("must be true or false")
	})
}

func (v *value) integer(fallback, least, most int64) int64 {
	return read(v, fallback, func(s string) (int64, error) { return parseInteger(s, least, most) })
}

func (v *value) number(fallback, least, most float64) float64 {
	return read(v, fallback, func(s string) (float64, error) {
		if f, err := strconv.ParseFloat(s, 64); err == nil && f >= least && f <= most {
			return f, nil
		}
		return 0, fmt.Errorf("must be a number from %v to %v", least, most)
	})
}

// duration reads a length of time that is least or more.
func (v *value) duration(fallback, least time.Duration) time.Duration {
	return read(v, fallback, func(s string) (time.Duration, error) {
		length, err := ParseDuration(s)
		if err == nil && length < least {
			err = fmt.Errorf("must be at least %s", FormatDuration(least))
		}
		return length, err
	})
}

// file reads the path of a file that Weir will open. One that is not there is
// only a warning, since a policy is often checked away from where it runs.
func (v *value) file() string {
	path := read(v, "", v.d.abs)
	if path != "" {
		if _, err := os.Stat(path); err != nil {
			v.warnf("%v", errors.Unwrap(err))
		}
	}
	return path
}

const maxName = 64

var errName = fmt.Errorf("a name has up to %d letters, digits and _ . -, and begins with none of . -", maxName)

// isName reports whether s can stand unescaped in a structured header, a metric's label or a store's key.
func isName(s string) bool {
	for i, c := range []byte(s) {
		word := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_'
		if !word && (i == 0 || c != '.' && c != '-') {
			return false
		}
	}
	return s != "" && len(s) <= maxName
}

func parseName(s string) (string, error) {
	if !isName(s) {
		return "", errName
	}
	return s, nil
}

// name returns an entry's key, which must be a name.
func (v *value) name() string {
	if !isName(v.key) {
		v.failf("%v", errName)
	}
	return v.key
}

func parseHeaderName(s string) (string, error) {
	if !httpguts.ValidHeaderFieldName(s) {
		return "", errors.New("must be the name of a header, such as X-Tenant")
	}
	return textproto.CanonicalMIMEHeaderKey(s), nil
}
