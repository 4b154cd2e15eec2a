// Package sheet lays out text for a terminal.
package sheet

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"
	"unicode"
)

// A Sheet gathers lines, and indented rows that align with their neighbours.
// Control characters become spaces, so no value can steer the terminal.
type Sheet struct{ text bytes.Buffer }

func printable(s string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) {
			return ' '
		}
		return c
	}, s)
}

// Linef adds a line.
func (s *Sheet) Linef(format string, args ...any) {
	s.text.WriteString(printable(fmt.Sprintf(format, args...)) + "\n")
}

// Row adds a row.
func (s *Sheet) Row(cells ...string) {
	for i := range cells {
		cells[i] = printable(cells[i])
	}
	s.text.WriteString("  " + strings.Join(cells, "\t") + "\n")
}

var padding = regexp.MustCompile(` +\n`)

// Print writes it all to w.
func (s *Sheet) Print(w io.Writer) error {
	var aligned bytes.Buffer
	table := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	_, errWrite := s.text.WriteTo(table)
	if err := cmp.Or(errWrite, table.Flush()); err != nil {
		return err
	}
	_, err := w.Write(padding.ReplaceAll(aligned.Bytes(), []byte("\n")))
	return err
}
