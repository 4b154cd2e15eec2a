package drill

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// The checks, by the name of the fault that each looks for.
const (
	EarlyRetry   = "early_retry"
	NoBackoff    = "no_backoff"
	NoJitter     = "no_jitter"
	ChangedKey   = "changed_key"
	RetriedFinal = "retried_final"
	UnsafeRetry  = "unsafe_retry"
	NeverRetried = "never_retried"
)

const (
	maxExamples = 3
	// leastPauses is how many backoffs it takes to tell jitter from none.
	leastPauses = 6
)

// A Report is a client's grade.
type Report struct {
	// Passed says that calls were refused, and that no fault was found.
	Passed   bool    `json:"passed"`
	Seed     uint64  `json:"seed"`
	Calls    int     `json:"calls"`
	Attempts int     `json:"attempts"`
	Refused  int     `json:"refused"`
	Retried  int     `json:"retried"`
	Faults   []Fault `json:"faults"`
	// Notes tell what could not be judged, and what the client left unretried. They do not fail it.
	Notes []string `json:"notes"`
}

// A Fault is one kind of mistake, with the number of calls that made it.
type Fault struct {
	Check    string   `json:"check"`
	Count    int      `json:"count"`
	Examples []string `json:"examples"`
}

type tally struct {
	calls, attempts, refused, retried int
	early                             Fault
}

func (f *Fault) add(example string) {
	f.Count++
	f.Examples = append(slices.Clone(f.Examples), example)
	slices.Sort(f.Examples)
	f.Examples = f.Examples[:min(len(f.Examples), maxExamples)]
}

// Report grades what has happened so far.
func (d *Drill) Report() Report {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := &d.tally
	r := Report{Seed: d.o.Seed, Calls: t.calls, Attempts: t.attempts, Refused: t.refused, Retried: t.retried, Faults: []Fault{}, Notes: []string{}}
	faults, dropped, alike := map[string]Fault{EarlyRetry: t.early}, map[string]bool{}, false
	for _, c := range d.calls {
		if !c.done && c.attempts == 1 && !c.mustStop() {
			dropped[c.trial.String()] = true
		}
		if c.alike {
			alike = true
			continue
		}
		for check, example := range c.doubts {
			f := faults[check]
			f.add(example)
			faults[check] = f
		}
	}
	for _, check := range slices.Sorted(maps.Keys(faults)) {
		if f := faults[check]; f.Count > 0 {
			r.Faults = append(r.Faults, Fault{check, f.Count, f.Examples})
		}
	}
	r.gradePauses(slices.Sorted(slices.Values(d.pauses)))
	if alike {
		r.Notes = append(r.Notes, "Some calls looked alike, so only their waits were judged. Give each call a URL or body of its own.")
	}
	names := strings.Join(slices.Sorted(maps.Keys(dropped)), "; ")
	switch {
	case t.refused == 0:
		r.Notes = append(r.Notes, "No call was refused, so there is nothing to grade. Make 30 calls or more, each to a URL of its own.")
	case t.retried == 0 && names != "":
		r.Faults = append(r.Faults, Fault{NeverRetried, len(dropped), []string{names}})
	case names != "":
		r.Notes = append(r.Notes, "Safe to retry, but not retried: "+names+".")
	}
	r.Passed = t.refused > 0 && len(r.Faults) == 0
	return r
}

// gradePauses looks at the sorted backoffs as a whole, since any one may be short, or like another, by chance.
func (r *Report) gradePauses(pauses []time.Duration) {
	n := len(pauses)
	if n >= leastPauses/2 && pauses[n*3/4] < leastBackoff {
		r.Faults = append(r.Faults, Fault{NoBackoff, n, []string{fmt.Sprintf("with no wait named, calls came back after about %v", pauses[n/2].Round(time.Millisecond))}})
		return
	}
	if n < leastPauses {
		r.Notes = append(r.Notes, fmt.Sprintf("Jitter was not judged: that takes %d retries of refusals that name no wait, and there were %d.", leastPauses, n))
		return
	}
	most := (3*n + 3) / 4 // three in four, which leaves room for a few that were merely late
	for i := 0; i+most <= n; i++ {
		if low, high := pauses[i], pauses[i+most-1]; high-low <= max(10*time.Millisecond, low/50) {
			r.Faults = append(r.Faults, Fault{NoJitter, most, []string{fmt.Sprintf("with no wait named, %d of %d calls came back after the same %v", most, n, low.Round(time.Millisecond))}})
			return
		}
	}
}

func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d calls in %d attempts; %d refused, %d retried (seed %d)\n", r.Calls, r.Attempts, r.Refused, r.Retried, r.Seed)
	for _, f := range r.Faults {
		fmt.Fprintf(&b, "%s: %d\n", f.Check, f.Count)
		for _, example := range f.Examples {
			fmt.Fprintf(&b, "  %s\n", example)
		}
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&b, "note: %s\n", note)
	}
	if r.Passed {
		return b.String() + "PASS\n"
	}
	return b.String() + "FAIL\n"
}
