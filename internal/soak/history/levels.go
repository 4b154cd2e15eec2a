package history

import "slices"

const mebibyte = 1 << 20

// gauges are what must level off. The slack is for pools of connections and buffers, which fill in their own time.
var gauges = []struct {
	name  string
	of    func(Sample) float64
	slack float64
}{
	{"heap, MiB", func(s Sample) float64 { return s.Heap / mebibyte }, 2},
	{"resident, MiB", func(s Sample) float64 { return s.Resident / mebibyte }, 12},
	{"goroutines", func(s Sample) float64 { return s.Goroutines }, 25},
	{"open files", func(s Sample) float64 { return s.Files }, 25},
}

// restSlack is how many more goroutines a node may have at rest than it had before any load.
const restSlack = 10

// checkLevels compares the least that the node used in each quarter of the soak.
// Load and faults raise the peaks, but only what is never given back raises the floor.
func checkLevels(h *History, v *Verdict) {
	n := len(h.Samples)
	if n < 4*4 {
		v.failf("too little work: %d samples", n)
		return
	}
	v.countf("the floor in each quarter of %d samples of the node that ran throughout:", n)
	for _, g := range gauges {
		var values []float64
		for _, s := range h.Samples {
			values = append(values, g.of(s))
		}
		var floors [4]float64
		for q := range floors {
			floors[q] = slices.Min(values[n*q/4 : n*(q+1)/4])
		}
		v.countf("%-14s %6.1f, with a peak of %.1f", g.name, floors, slices.Max(values))
		if floors[3] > floors[1]+g.slack {
			v.failf("%s rose from %.1f in the second quarter to %.1f in the last, which is more than %v", g.name, floors[1], floors[3], g.slack)
		}
	}
	v.countf("at rest, %v goroutines before and %v after", h.Before.Goroutines, h.After.Goroutines)
	if h.After.Goroutines == 0 {
		v.failf("the node gave no metrics after the load")
	} else if !h.Rested(h.After) {
		v.failf("%v goroutines were left behind", h.After.Goroutines-h.Before.Goroutines)
	}
}

// Rested reports whether a sample shows the node back where it began.
func (h *History) Rested(s Sample) bool { return s.Goroutines <= h.Before.Goroutines+restSlack }
