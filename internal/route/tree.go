package route

import "strings"

// A node stands for the paths that begin with some segments.
type node struct {
	// here holds the patterns that end at the node, and below those that take its subtree.
	here, below *group
	wildcard    *node
	// literals is an open-addressed table, at most half full. Its keys come from
	// the policy alone, so a caller cannot lengthen its probes.
	literals []edge
	count    int
}

type edge struct {
	hash uint32
	key  string
	to   *node
}

// A group is the patterns with one host and path.
type group struct {
	entries []*entry
	byQuery *queryIndex
}

// A place is a group that a walk reached.
type place struct {
	group *group
	// rest is the part of the path that the group's segments left over.
	rest string
	// recased says that some literal was matched in another letter case.
	recased bool
}

// hashSegment hashes the first segment of path, blind to the case of ASCII letters, and returns where it ends.
func hashSegment(path string) (hash uint32, end int) {
	for end = 1; end < len(path) && path[end] != '/'; end++ {
		hash = hash*33 + uint32(path[end]|0x20)
	}
	return hash * 0x9e3779b1 >> 8, end
}

// child returns the node for a segment of a pattern, adding it if need be.
func (n *node) child(s segment) *node {
	if s.wildcard != "" {
		if n.wildcard == nil {
			n.wildcard = new(node)
		}
		return n.wildcard
	}
	if n.count*2 >= len(n.literals) {
		old := n.literals
		n.literals = make([]edge, max(4, 2*len(old)))
		for _, e := range old {
			if e.to != nil {
				*n.slot(e.hash, e.key) = e
			}
		}
	}
	hash, _ := hashSegment("/" + s.key)
	e := n.slot(hash, s.key)
	if e.to == nil {
		*e = edge{hash, s.key, new(node)}
		n.count++
	}
	return e.to
}

// slot returns the edge with a key, or the empty one where it would go.
func (n *node) slot(hash uint32, key string) *edge {
	for i := hash; ; i++ {
		if e := &n.literals[i&uint32(len(n.literals)-1)]; e.to == nil || e.hash == hash && e.key == key {
			return e
		}
	}
}

// walk appends the groups that match a path, which is plain or made of segment keys.
func (n *node) walk(places []place, path string, recased bool) []place {
	for {
		if n.below != nil {
			places = append(places, place{n.below, path, recased})
		}
		if len(path) <= 1 {
			if n.here != nil {
				places = append(places, place{n.here, path, recased})
			}
			return places
		}
		if n.count == 0 {
			if n = n.wildcard; n == nil {
				return places
			}
			_, path = nextSegment(path)
			continue
		}
		hash, end := hashSegment(path)
		part, rest := path[1:end], path[end:]
		if n.wildcard != nil {
			places = n.wildcard.walk(places, rest, recased)
		}
		next := n.slot(hash, part).to
		if next == nil {
			if next, recased = n.recased(hash, part), true; next == nil {
				return places
			}
		}
		n, path = next, rest
	}
}

// recased returns the child whose key is part in another letter case.
func (n *node) recased(hash uint32, part string) *node {
	for i := hash; ; i++ {
		if e := &n.literals[i&uint32(len(n.literals)-1)]; e.to == nil || e.hash == hash && strings.EqualFold(e.key, part) {
			return e.to
		}
	}
}
