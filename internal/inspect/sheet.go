package inspect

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

// A sheet gathers lines, and indented rows that align with their neighbours.
// Control characters become spaces, so no value can steer the terminal.
type sheet struct{ text bytes.Buffer }

func printable(s string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) {
			return ' '
		}
		return c
	}, s)
}

func (s *sheet) linef(format string, args ...any) {
	s.text.WriteString(printable(fmt.Sprintf(format, args...)) + "\n")
}

func (s *sheet) row(cells ...string) {
	for i := range cells {
		cells[i] = printable(cells[i])
	}
	s.text.WriteString("  " + strings.Join(cells, "\t") + "\n")
}

var padding = regexp.MustCompile(` +\n`)

func (s *sheet) write(w io.Writer) error {
	var aligned bytes.Buffer
	table := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	_, errWrite := s.text.WriteTo(table)
	if err := cmp.Or(errWrite, table.Flush()); err != nil {
		return err
	}
	_, err := w.Write(padding.ReplaceAll(aligned.Bytes(), []byte("\n")))
	return err
}
