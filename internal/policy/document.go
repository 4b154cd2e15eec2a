package policy

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// YAML takes the braces of ${NAME} for syntax inside {…} and […]. They are
// swapped for two private characters while it parses, so that a variable needs
// no quotes, and what the variable holds never meets the parser.
const maskOpen, maskClose = "\uF8F0", "\uF8F1"

var (
	variable = regexp.MustCompile(`\$\{([A-Za-z_]\w*)\}`)
	// reference also finds the escape, $${NAME}, and a ${ that opens no name.
	reference = regexp.MustCompile(`\$?\$\{([A-Za-z_]\w*\})?`)
)

func unmask(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, maskOpen, "{"), maskClose, "}")
}

// prepare returns the text for the parser, with each line where it was.
func prepare(data []byte) []byte {
	if bytes.Contains(data, []byte("${")) {
		data = variable.ReplaceAll(data, []byte("$$"+maskOpen+"${1}"+maskClose))
	}
	// The parser keeps every token of a leading {…}, in case it proves to be a key. After --- it cannot be one.
	if bytes.HasPrefix(data, []byte("{")) {
		data = append([]byte("--- "), data...)
	}
	return data
}

// expand replaces each ${NAME} in a value, once.
func expand(text string) (string, error) {
	if !strings.Contains(text, "$") {
		return text, nil
	}
	var err error
	text = reference.ReplaceAllStringFunc(unmask(text), func(ref string) string {
		if strings.HasPrefix(ref, "$$") {
			return ref[1:]
		}
		name, closed := strings.CutSuffix(ref[2:], "}")
		content, set := os.LookupEnv(name)
		if !closed {
			err = errors.New("write a variable as ${NAME}, or $${ for the text itself")
		} else if !set {
			err = fmt.Errorf("the environment variable %s is not set", name)
		}
		return content
	})
	return text, err
}

// document returns the file's top mapping, or nil after reporting why not.
func (d *decoder) document(data []byte, limit int64) *yaml.Node {
	if int64(len(data)) > limit {
		d.failf(0, "the %s is larger than %s; set %s to allow more", d.form.noun, humanize.IBytes(uint64(limit)), MaxSizeVariable)
		return nil
	}
	var docs []yaml.Node
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err == nil {
		err = yaml.Load(prepare(data), &docs, yaml.WithAllDocuments())
	}
	if err != nil {
		d.syntax(err, data)
		return nil
	}
	docs = slices.DeleteFunc(docs, func(doc yaml.Node) bool { return len(doc.Content) == 0 || isNull(doc.Content[0]) })
	switch {
	case len(docs) == 0:
		d.failf(0, "the %s is empty; it needs %s at least", d.form.noun, d.form.least)
	case len(docs) > 1:
		d.failf(docs[1].Line, "a second YAML document begins here; a %s is one, so remove the ---", d.form.noun)
	case docs[0].Content[0].Kind != yaml.MappingNode:
		d.failf(docs[0].Line, "a %s is a mapping, with keys such as %s", d.form.noun, d.form.keys)
	case d.weigh(docs[0].Content[0], 2*limit, map[*yaml.Node]int64{}) <= 2*limit:
		return docs[0].Content[0]
	}
	return nil
}

// syntax reports the parser's complaint, with the usual cause where the line shows one.
func (d *decoder) syntax(err error, data []byte) {
	var fault *yaml.LoadError
	if !errors.As(err, &fault) {
		d.failf(0, "not valid YAML: %v", err)
		return
	}
	var line []byte
	if lines := bytes.SplitN(data, []byte("\n"), fault.Mark.Line+1); fault.Mark.Line > 0 && fault.Mark.Line <= len(lines) {
		line = lines[fault.Mark.Line-1]
	}
	message := fault.Message
	switch {
	case fault.Stage == yaml.ReaderStage:
		message += "; save the file as UTF-8 text"
	case strings.HasPrefix(message, "unknown anchor"):
		// The parser would quote it, and it may be a token that begins with a star.
		message = "an alias names no anchor; quote a value that begins with *"
	case bytes.HasPrefix(line, []byte("```")):
		message = "remove the ``` lines, which are Markdown"
	case bytes.Contains(line, []byte("\u00A0")):
		message += "; the line has a no-break space, so retype its spaces"
	case bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
		message += "; indent with spaces, not tabs"
	case bytes.Contains(line, []byte("/{")), bytes.Contains(line, []byte("${")):
		message += "; inside {…} or […], quote a value that has braces"
	case bytes.Contains(data, []byte(":\u00A0")): // the parser notices only on a later line
		before, _, _ := bytes.Cut(data, []byte(":\u00A0"))
		message += fmt.Sprintf("; line %d has a no-break space, so retype its spaces", 1+bytes.Count(before, []byte("\n")))
	case fault.ContextMark.Line > 0 && fault.ContextMark.Line != fault.Mark.Line:
		message += fmt.Sprintf(" (%s, from line %d)", fault.ContextMsg, fault.ContextMark.Line)
	}
	d.failf(fault.Mark.Line, "not valid YAML: %s", message)
}

// weigh returns the size of a node with its aliases written out, and reports
// where that passes limit. Each node is visited once, so a file of aliases of
// aliases is refused in the time that it takes to read.
func (d *decoder) weigh(n *yaml.Node, limit int64, anchored map[*yaml.Node]int64) int64 {
	if n.Kind == yaml.AliasNode {
		weight, done := anchored[n.Alias]
		if !done {
			d.failf(n.Line, "an alias refers to a value that contains it")
			return limit + 1
		}
		return weight
	}
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") {
		d.failf(n.Line, "YAML tags are not supported; quote a value that begins with !")
		return limit + 1
	}
	weight := 1 + int64(len(n.Value))
	for _, child := range n.Content {
		part := d.weigh(child, limit, anchored)
		if part > limit {
			return part
		}
		if weight += part; weight > limit {
			d.failf(child.Line, "aliases expand the policy past %s; use fewer, or raise %s", humanize.IBytes(uint64(limit)), MaxSizeVariable)
			return weight
		}
	}
	if n.Anchor != "" {
		anchored[n] = weight
	}
	return weight
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }
