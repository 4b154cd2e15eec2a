package policy

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// A mapping is a value with a fixed set of keys. That set is whatever its
// decoder asks for before close, so a key is spelled in one place, and a decoder
// asks for every key whatever the file holds.
type mapping struct {
	*value
	fields []*value
	asked  []string
	wanted []want
	// secret keeps unknown keys out of messages: a stray comma makes a key of half a token.
	secret bool
}

type want struct{ key, hint string }

// mapping opens a value's keys. A value that is absent has none, so its decoder yields the defaults.
func (v *value) mapping() *mapping {
	if v.set() && isNull(v.node) {
		v.failf("has no value; give its keys, write {}, or remove it")
	}
	m := &mapping{value: v, fields: v.pairs()}
	if n := len(v.d.spare) - 1; n >= 0 {
		m.asked, v.d.spare = v.d.spare[n], v.d.spare[:n]
	}
	return m
}

// get returns a key's value, which may be absent.
func (m *mapping) get(key string) *value {
	m.asked = append(m.asked, key)
	for _, field := range m.fields {
		if field.key == key {
			return field
		}
	}
	return &value{d: m.d, parent: m.value, key: key, line: m.line}
}

// need is get for a key that is required. hint says what to write.
func (m *mapping) need(key, hint string) *value {
	v := m.get(key)
	if m.set() && m.node.Kind == yaml.MappingNode && (!v.set() || isNull(v.node)) {
		m.wanted = append(m.wanted, want{key, hint})
		v.node, v.failed = nil, true
	}
	return v
}

// close reports the keys that are unknown, and those that are missing.
func (m *mapping) close() {
	if m.d.known != nil {
		for _, key := range m.asked {
			m.d.known[m.schemaPath()+"/"+key] = true
		}
	}
	for _, field := range m.fields {
		if slices.Contains(m.asked, field.key) || m.parent == nil && strings.HasPrefix(field.key, "x-") {
			continue
		}
		near := m.d.nearest(field.key, slices.Values(m.asked))
		m.wanted = slices.DeleteFunc(m.wanted, func(w want) bool { return w.key == near })
		name := ""
		if isName(field.key) && (near != "" || !m.secret) {
			name = ` "` + field.key + `"`
		}
		m.d.failf(field.line, "%sunknown key%s; %s%s", m.prefix(), name, advice(near, "expected "+oneOf(m.asked)), lookalike(field.key))
		m.spoil()
	}
	for _, w := range m.wanted {
		m.d.failf(m.line, "%s%s is required (%s)", m.prefix(), w.key, w.hint)
		m.spoil()
	}
	m.d.spare, m.asked = append(m.d.spare, m.asked[:0]), nil
}

// entries returns the values of a mapping whose keys are the user's own names, in file order.
func (v *value) entries() []*value {
	entries := v.pairs()
	for _, e := range entries {
		e.wildcard = true
	}
	return entries
}

// pairs returns a mapping's values: its own, then those merged in with << that it does not replace.
func (v *value) pairs() []*value {
	if !v.set() || isNull(v.node) {
		return nil
	}
	if v.node.Kind != yaml.MappingNode {
		v.failf("must be a mapping, such as {key: value}")
		return nil
	}
	return v.appendPairs(make([]*value, 0, len(v.node.Content)/2), v.node, map[string]bool{})
}

func (v *value) appendPairs(pairs []*value, n *yaml.Node, taken map[string]bool) []*value {
	var merges []*yaml.Node
	lines := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		key, node, line := resolve(n.Content[i]), resolve(n.Content[i+1]), n.Content[i].Line
		name := unmask(key.Value)
		switch first, twice := lines[name]; {
		case key.Kind != yaml.ScalarNode:
			v.d.failf(line, "%sa key must be a plain name", v.prefix())
		case key.Tag == "!!merge" && node.Kind == yaml.SequenceNode:
			merges = append(merges, node.Content...)
		case key.Tag == "!!merge":
			merges = append(merges, node)
		case twice:
			v.d.failf(line, "%s%.64q is already set on line %d", v.prefix(), name, first)
		case !taken[name]:
			pairs = append(pairs, &value{d: v.d, node: node, parent: v, key: name, line: line})
			fallthrough
		default:
			lines[name], taken[name] = line, true
		}
	}
	for _, merge := range merges {
		if source := resolve(merge); source.Kind == yaml.MappingNode {
			pairs = v.appendPairs(pairs, source, taken)
		} else {
			v.d.failf(merge.Line, "%s<< needs a mapping, or a list of them", v.prefix())
		}
	}
	return pairs
}

// list returns a list's items. A lone value stands for a list of one.
func (v *value) list() []*value {
	switch {
	case !v.set():
		return nil
	case isNull(v.node):
		v.failf("has no value; write [] for an empty list")
		return nil
	case v.node.Kind == yaml.MappingNode:
		v.failf("must be a list: [a, b], or one item to a line, each after a dash")
		return nil
	case v.node.Kind == yaml.ScalarNode:
		return []*value{v}
	}
	items := make([]*value, len(v.node.Content))
	for i, n := range v.node.Content {
		items[i] = &value{d: v.d, node: resolve(n), parent: v, line: n.Line, wildcard: true}
	}
	return items
}
