package usage

import (
	"strconv"
	"strings"
	"sync"

	"github.com/weir/weir/internal/policy"
)

// A figure is one of the numbers that make up a cost.
type figure uint8

const (
	total figure = iota
	input
	output
	cacheWritten
	cacheRead
	// iterations is the sum over each sampling of an Anthropic message, some of which its other figures leave out.
	iterations
	figures
)

// A role is what a value means. One value may have several.
type role uint8

const (
	counts      role = 1 << iota // it is a figure
	sums                         // it is added to the others at its path in the document
	provisional                  // it opens a stream, and is no cost by itself
	generated                    // it is text that a model wrote
	ends                         // no usage follows its document, unless it is null
	endsIfEmpty                  // likewise if it is an empty array
)

// A node is a place in a document that matters, or that leads to one.
type node struct {
	name string
	// index is the name as an array's index, or -1.
	index    int
	children []*node
	role     role
	figure   figure
}

// anyElement is the step of a path that stands for each element of an array.
const anyElement = "*"

func (n *node) add(path string, r role, f figure) {
	for name := range strings.SplitSeq(path, ".") {
		child := n.member([]byte(name))
		if child == nil {
			child = &node{name: name, index: -1}
			if i, err := strconv.Atoi(name); err == nil {
				child.index = i
			}
			n.children = append(n.children, child)
		}
		if n = child; name == anyElement {
			r |= sums
		}
	}
	n.role, n.figure = r, f
}

func (n *node) member(name []byte) *node {
	for _, child := range n.children {
		if child.name == string(name) {
			return child
		}
	}
	return nil
}

func (n *node) element(i int) *node {
	for _, child := range n.children {
		if child.index == i || child.name == anyElement {
			return child
		}
	}
	return nil
}

// openAI covers chat, completions and embeddings, and the Responses API, whose
// stream ends with an event that holds the whole response.
var openAI = func() *node {
	root := new(node)
	for name, f := range map[string]figure{
		"total_tokens": total, "prompt_tokens": input, "input_tokens": input, "completion_tokens": output, "output_tokens": output,
	} {
		root.add("usage."+name, counts, f)
		root.add("response.usage."+name, counts|ends, f)
	}
	root.add("choices", endsIfEmpty, 0)
	for _, path := range []string{"content", "refusal", "reasoning", "reasoning_content", "tool_calls.*.function.arguments"} {
		root.add("choices.*.delta."+path, generated, 0)
	}
	root.add("choices.*.text", generated, 0)
	root.add("delta", generated, 0)
	return root
}()

// anthropic covers the Messages API, whose stream opens with message_start and gives its totals in message_delta.
var anthropic = func() *node {
	root := new(node)
	for name, f := range map[string]figure{
		"input_tokens": input, "output_tokens": output, "cache_creation_input_tokens": cacheWritten, "cache_read_input_tokens": cacheRead,
	} {
		root.add("usage."+name, counts, f)
		root.add("usage.iterations.*."+name, counts, iterations)
		root.add("message.usage."+name, counts|provisional, f)
	}
	root.add("delta.stop_reason", ends, 0)
	for _, name := range []string{"text", "thinking", "partial_json"} {
		root.add("delta."+name, generated, 0)
	}
	return root
}()

// paths holds the tree of each path that a policy has named.
var paths sync.Map

func formatOf(c policy.Cost) *node {
	switch c.Preset {
	case "openai":
		return openAI
	case "anthropic":
		return anthropic
	}
	if root, ok := paths.Load(c.JSON); ok {
		return root.(*node)
	}
	root := new(node)
	root.add(c.JSON, counts, total)
	paths.Store(c.JSON, root)
	return root
}

// A tally is the figures of a document, or the highest of several.
type tally struct {
	figures [figures]int64
	// counted says that a figure was given which is not provisional, and ended that none will follow.
	counted, ended bool
}

func (t *tally) cost() int64 {
	f := &t.figures
	return max(f[total], f[iterations], f[input]+f[output]+f[cacheWritten]+f[cacheRead])
}
