package policy

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// maxFaults is how many faults one load spells out. The rest are only counted.
const maxFaults = 20

// A Problem is a fault or a warning, at its place in the file. Its message
// holds no token and no URL, and quotes a variable as ${NAME}.
type Problem struct {
	File string `json:"file,omitempty"`
	// Line is 0 for a problem of the whole file.
	Line    int    `json:"line,omitempty"`
	Message string `json:"message"`
	// Unrouted marks a warning that no route does something which a Go program can
	// do without one: pay a limit, or report a cost.
	Unrouted bool `json:"-"`
}

func (p Problem) String() string {
	file := cmp.Or(p.File, "policy")
	if p.Line == 0 {
		return file + ": " + p.Message
	}
	return fmt.Sprintf("%s:%d: %s", file, p.Line, p.Message)
}

// An Error lists why a policy was refused, in file order.
type Error struct {
	Problems []Problem
	// More counts the faults beyond those listed.
	More int
}

func (e *Error) Error() string {
	var lines []string
	for _, p := range e.Problems {
		lines = append(lines, p.String())
	}
	if e.More > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", e.More))
	}
	return strings.Join(lines, "\n")
}

func (e *Error) full() bool { return len(e.Problems) == maxFaults }

func (e *Error) add(file string, line int, message string) {
	if e.full() {
		e.More++
		return
	}
	e.Problems = append(e.Problems, Problem{File: file, Line: line, Message: message})
}

func (e *Error) orNil() error {
	if len(e.Problems) == 0 {
		return nil
	}
	sortByLine(e.Problems)
	return e
}

func (d *decoder) failf(line int, format string, args ...any) {
	d.faults.add(d.p.File, line, fmt.Sprintf(format, args...))
}

func (d *decoder) err() error { return d.faults.orNil() }

func sortByLine(problems []Problem) {
	slices.SortStableFunc(problems, func(a, b Problem) int { return a.Line - b.Line })
}

// nearest returns the name that word is most likely a slip for, or "". It gives
// up once faults are only counted, so that many slips among many names stay cheap.
func (d *decoder) nearest(word string, names iter.Seq[string]) string {
	if d.faults.full() || len(word) > maxName {
		return ""
	}
	best, least := "", max(len(word)/3, min(2, len(word)-2))+1
	for name := range names {
		distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(name))
		if distance < least || distance == least && best != "" && name < best {
			best, least = name, distance
		}
	}
	return best
}

// advice suggests a near name if there is one, and otherwise says what to do.
func advice(near, otherwise string) string {
	if near == "" {
		return otherwise
	}
	return fmt.Sprintf("did you mean %q?", near)
}

// lookalike explains why text that seems right, such as a pasted word, may not be.
func lookalike(text string) string {
	if strings.ContainsFunc(text, func(c rune) bool { return c > unicode.MaxASCII }) {
		return " (it has a character outside ASCII; retype it)"
	}
	return ""
}

// oneOf writes "a, b or c".
func oneOf[S ~string](words []S) string {
	var b strings.Builder
	for i, word := range words {
		if i > 0 && i == len(words)-1 {
			b.WriteString(" or ")
		} else if i > 0 {
			b.WriteString(", ")
		}
		b.WriteString(string(word))
	}
	return b.String()
}
