package importer

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
)

// A Report is the result of holding a policy against another file.
type Report struct {
	File string `json:"file"`
	// Summary says in a line what agreed.
	Summary string   `json:"summary"`
	Faults  []string `json:"faults"`
	Notes   []string `json:"notes,omitempty"`
}

func (r *Report) faultf(format string, args ...any) {
	r.Faults = append(r.Faults, fmt.Sprintf(format, args...))
}

// Err lists the faults, one to a line, or is nil.
func (r *Report) Err() error {
	if len(r.Faults) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s", r.File, strings.Join(r.Faults, "\n"+r.File+": "))
}

// CheckWrangler holds p against a Wrangler config, read as by [ReadWrangler].
func CheckWrangler(p *policy.Policy, path, env string) (*Report, error) {
	w, err := ReadWrangler(path, env)
	if err != nil {
		return nil, err
	}
	r, agreed := &Report{File: path, Faults: []string{}, Notes: w.Notes}, 0
	byBinding := map[string][]*policy.Limit{}
	for _, l := range p.Limits {
		for _, name := range append([]string{l.Name}, l.Bindings...) {
			byBinding[name] = append(byBinding[name], l)
		}
	}
	for _, b := range w.Bindings {
		faults, limits := len(r.Faults), slices.Compact(byBinding[b.Name])
		if b.Contested {
			r.faultf("binding %q differs between environments, and the top level has none: choose the one that the policy is for", b.Name)
			continue
		} else if len(limits) == 0 {
			r.faultf("binding %q has no limit: declare one of that name, or give one binding: %s", b.Name, quote(b.Name))
		}
		for _, l := range limits {
			if l.Rule == nil {
				r.faultf("binding %q is %s, but the limit %q (line %d) is random", b.Name, b.numbers(), l.Name, l.Line)
			} else if !sameNumbers(l, b) {
				r.faultf("binding %q is %s, but the limit %q (line %d) is %s", b.Name, b.numbers(), l.Name, l.Line, l.Format(l.Rule))
			}
		}
		if len(r.Faults) == faults {
			agreed++
		}
	}
	for _, l := range p.Limits {
		for _, name := range l.Bindings {
			if !w.has(name) {
				r.faultf("there is no binding %q, which the limit %q (line %d) stands for", name, l.Name, l.Line)
			}
		}
	}
	r.Summary = fmt.Sprintf("%d of %d bindings agree with the policy", agreed, len(w.Bindings))
	return r, nil
}

// sameNumbers also takes a bucket that holds the binding's limit and refills it in its period.
func sameNumbers(l *policy.Limit, b Binding) bool {
	r := l.Rule
	return l.Unit == policy.UnitRequests && r.Shape != meter.Concurrency && r.Size == b.Limit && r.Span(r.Size, 0).Round(time.Millisecond) == b.Period
}
