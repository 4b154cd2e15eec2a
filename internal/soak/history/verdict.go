package history

import (
	"fmt"
	"strings"
)

// A Verdict is the outcome of one check.
type Verdict struct {
	Check string
	// Counts say what was looked at, and Failures what was wrong with it.
	Counts, Failures []string
}

var checks = []struct {
	name  string
	judge func(*History, *Verdict)
}{
	{"every fault and kind of load happened", checkWork},
	{"no closed limit over-admits", checkAdmissions},
	{"nothing runs twice, and replays are identical", checkOnce},
	{"runs end, with their events whole", checkRuns},
	{"no request is dropped", checkDrops},
	{"no slot leaks", checkSlots},
	{"memory, goroutines and files level off", checkLevels},
	{"nodes end only when told, and log whole lines", checkNodes},
}

// Judge runs every check.
func (h *History) Judge() []Verdict {
	verdicts := make([]Verdict, len(checks))
	for i, check := range checks {
		verdicts[i].Check = check.name
		check.judge(h, &verdicts[i])
	}
	return verdicts
}

func (v *Verdict) countf(format string, args ...any) {
	v.Counts = append(v.Counts, fmt.Sprintf(format, args...))
}

func (v *Verdict) failf(format string, args ...any) {
	v.Failures = append(v.Failures, fmt.Sprintf(format, args...))
}

// need fails a check that had nothing to look at.
func (v *Verdict) need(n int, what string) {
	if n == 0 {
		v.failf("too little work: no %s", what)
	}
}

func (v Verdict) String() string {
	const shown = 12
	lines := []string{"ok    " + v.Check}
	if len(v.Failures) > 0 {
		lines[0] = "FAIL  " + v.Check
	}
	lines = append(lines, v.Counts...)
	for _, failure := range v.Failures[:min(shown, len(v.Failures))] {
		lines = append(lines, "! "+failure)
	}
	if more := len(v.Failures) - shown; more > 0 {
		lines = append(lines, fmt.Sprintf("! and %d more", more))
	}
	return strings.Join(lines, "\n      ")
}

// Clock is how times are printed.
const Clock = "15:04:05.000"

func (c *Call) String() string {
	answer := strings.Join(strings.Fields(fmt.Sprintln(c.Status, c.Code, c.Err)), " ")
	return fmt.Sprintf("%s call %d to node %d, %s to %s (%s)", c.Kind, c.ID, c.Node, c.Began.Format(Clock), c.Ended.Format(Clock), answer)
}

func count[T any](all []T, match func(T) bool) (n int) {
	for _, one := range all {
		if match(one) {
			n++
		}
	}
	return n
}
