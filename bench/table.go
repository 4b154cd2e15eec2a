package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
)

// A unit names what a figure counts, and says which way is better.
type unit struct {
	name          string
	lowerIsBetter bool
}

var (
	perSecond   = unit{"/s", false}
	nanoseconds = unit{"ns", true}
)

// A contender is Weir or a peer.
type contender struct {
	name string
	// measure takes one turn and returns its figure.
	measure func() float64
	// target is how many times better than this peer Weir must be. Zero sets none.
	target float64
}

// compare measures Weir and its peers in turns, and prints a table. It returns the medians, Weir's first.
func (r *run) compare(title string, u unit, weir contender, peers ...contender) []float64 {
	all := append([]contender{weir}, peers...)
	samples := make([][]float64, len(all))
	for round := range r.rounds {
		for i := range all {
			i = (i + round) % len(all) // nobody always goes first
			runtime.GC()
			samples[i] = append(samples[i], all[i].measure())
		}
	}

	fmt.Printf("\n%s: %s\n", r.name, title)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	defer table.Flush()
	fmt.Fprintf(table, "  \tmedian\trange\tWeir's lead\ttarget\t\n")
	medians := make([]float64, len(all))
	for i, c := range all {
		s := samples[i]
		slices.Sort(s)
		medians[i] = (s[len(s)/2] + s[(len(s)-1)/2]) / 2
		var lead, target string
		if i > 0 {
			ratio := medians[0] / medians[i]
			if u.lowerIsBetter {
				ratio = 1 / ratio
			}
			if lead = "n/a"; medians[0] != 0 && medians[i] != 0 { // there is no ratio to zero
				lead = fmt.Sprintf("%.2fx", ratio)
			}
			if c.target > 0 {
				target = fmt.Sprintf("%gx %s", c.target, r.verdict(ratio >= c.target))
			}
		}
		fmt.Fprintf(table, "  %s\t%s %s\t%s-%s\t%s\t%s\t\n", c.name, figure(medians[i]), u.name, figure(s[0]), figure(s[len(s)-1]), lead, target)
	}
	return medians
}

// atMost prints a figure that has a ceiling of its own, not a ratio to a peer.
func (r *run) atMost(what string, got, ceiling float64, unitName string) {
	fmt.Printf("  %s: %s %s, target at most %g %s\n", what, figure(got), unitName, ceiling, r.verdict(got <= ceiling))
}

func (r *run) verdict(met bool) string {
	if met {
		return "met"
	}
	r.missed = true
	return "MISSED"
}

func figure(x float64) string {
	if x >= 100 {
		return fmt.Sprintf("%.0f", x)
	}
	return fmt.Sprintf("%.3g", x)
}
