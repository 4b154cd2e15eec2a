// Package sheet lays out text for a terminal.
package sheet

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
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

// Print writes what has gathered to w, and empties the sheet.
func (s *Sheet) Print(w io.Writer) error {
	var aligned bytes.Buffer
	table := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	_, errWrite := s.text.WriteTo(table)
	if err := cmp.Or(errWrite, table.Flush()); err != nil {
		return err
	}
	for line := range bytes.Lines(aligned.Bytes()) {
		s.text.Write(bytes.TrimRight(line, " \n"))
		s.text.WriteByte('\n')
	}
	_, err := s.text.WriteTo(w)
	return err
}
