package policy

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// optional is get for a key that may be left with no value.
func (m *mapping) optional(key string) *value {
	v := m.get(key)
	if v.set() && isNull(v.node) {
		v.node = nil
	}
	return v
}

// required is the literal of a key that must have one.
func (m *mapping) required(key, hint string) string {
	v := m.need(key, hint)
	text := v.literal()
	if v.set() && text == "" {
		v.failf("is empty")
	}
	return text
}

// literal is a scalar just as it is written, with its spaces and with no variable expanded.
func (v *value) literal() string {
	if !v.set() {
		return ""
	} else if v.node.Kind != yaml.ScalarNode {
		v.failf("must be a single value, not a list or a mapping")
	}
	return v.written()
}

// flag reads a boolean of YAML 1.1.
func (m *mapping) flag(key string) bool {
	v := m.optional(key)
	if letter := strings.ToLower(v.literal()); letter == "y" || letter == "n" {
		return letter == "y"
	}
	return v.boolean(false)
}

// closeLeniently is close, but only warns of a key that belongs at another level.
func (m *mapping) closeLeniently() {
	m.fields = slices.DeleteFunc(m.fields, func(field *value) bool {
		misplaced := slices.Contains(envoyKeys, field.key) && !slices.Contains(m.asked, field.key)
		if misplaced {
			field.warnf("has no effect at this level; check its indentation")
		}
		return misplaced
	})
	m.asked = slices.Compact(m.asked)
	m.close()
}
