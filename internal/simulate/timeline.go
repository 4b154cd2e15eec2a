package simulate

// mostSteps is as many as a plot can show.
const mostSteps = 512

// A timeline counts requests over time. Its steps double in length as the log goes on.
type timeline struct {
	// Start and Step are in milliseconds.
	Start    int64   `json:"start"`
	Step     int64   `json:"step"`
	Admitted []int64 `json:"admitted"`
	Refused  []int64 `json:"refused"`
}

func newTimeline(start int64) timeline { return timeline{Start: start / 1e6 * 1e3, Step: 1e3} }

func (t *timeline) add(at int64, admitted bool) {
	i := int((at/1e3 - t.Start) / t.Step)
	for ; i >= mostSteps; i /= 2 {
		t.Admitted, t.Refused, t.Step = halve(t.Admitted), halve(t.Refused), 2*t.Step
	}
	for len(t.Admitted) <= i {
		t.Admitted, t.Refused = append(t.Admitted, 0), append(t.Refused, 0)
	}
	if admitted {
		t.Admitted[i]++
	} else {
		t.Refused[i]++
	}
}

func halve(counts []int64) []int64 {
	halved := make([]int64, (len(counts)+1)/2, mostSteps)
	for i, n := range counts {
		halved[i/2] += n
	}
	return halved
}
