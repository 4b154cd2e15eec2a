package simulate

import (
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"io"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/internal/dashboard/web"
	"github.com/weir/weir/internal/sheet"
)

// Print writes the report for a terminal.
func (r *Report) Print(w io.Writer) error {
	var s sheet.Sheet
	s.Linef("%s from %s to %s UTC, and %s skipped.",
		counted(r.Requests, "request"), r.From.Format(time.DateTime), r.To.Format(time.DateTime), counted(r.Skipped, "line"))
	for _, skip := range r.SkippedLines {
		s.Row(fmt.Sprintf("%s:%d", skip.File, skip.Line), skip.Reason, skip.Text)
	}
	r.print(&s, &r.Result)
	if c := r.Compared; c != nil {
		r.print(&s, &c.Result)
		s.Linef("")
		s.Linef("%s refuses %s that %s admits, and admits %s that it refuses.", c.Policy, counted(c.NewlyRefused, "request"), r.Policy, humanize.Comma(c.NewlyAdmitted))
	}
	return s.Print(w)
}

func (r *Report) print(s *sheet.Sheet, res *Result) {
	s.Linef("")
	s.Linef("%s admits %s and refuses %s (%s).", res.Policy, humanize.Comma(res.Admitted), humanize.Comma(res.Refused), percent(res.Refused, r.Requests))
	for _, code := range slices.Sorted(maps.Keys(res.Codes)) {
		s.Row(code, humanize.Comma(res.Codes[code]))
	}
	for _, l := range res.Limits {
		verb, about := "refuses", ""
		if l.Shadow {
			verb = "would refuse"
		}
		if l.Estimated {
			about = "about "
		}
		s.Linef("")
		s.Linef("%s (%s) %s %s, from %s%s of %s.", l.Name, l.Numbers, verb, counted(l.Refused, "request"), about, humanize.Comma(l.CallersRefused), counted(l.Callers, "caller"))
		for _, c := range l.MostRefused {
			if c.AtLeast {
				s.Row(c.Caller, humanize.Comma(c.Amount)+" or more")
			} else {
				s.Row(c.Caller, humanize.Comma(c.Amount))
			}
		}
		if l.Suggestion != "" {
			s.Linef("  To spare %.4g%% of callers: {%s}", 100*r.Spare, l.Suggestion)
		}
	}
	if len(res.Notes) > 0 {
		s.Linef("")
	}
	for _, note := range res.Notes {
		s.Linef("note: %s.", note)
	}
}

//go:embed report.html
var page string

var importLine = regexp.MustCompile(`(?m)^import .*$`)

// WriteHTML writes the report as one page that loads nothing else.
func (r *Report) WriteHTML(w io.Writer) error {
	theme, err1 := web.Files.ReadFile("theme.css")
	plot, err2 := web.Files.ReadFile("plot.js")
	script, err3 := web.Files.ReadFile("report.js")
	t, err4 := template.New("").Parse(page)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return err
	}
	return t.Execute(w, map[string]any{"Report": r, "Theme": template.CSS(theme), "Script": template.JS(string(plot) + string(importLine.ReplaceAll(script, nil)))})
}
