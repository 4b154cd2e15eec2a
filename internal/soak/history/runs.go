package history

import (
	"slices"
	"strconv"
)

func checkRuns(h *History, v *Verdict) {
	starters := map[string]*Call{}
	for _, c := range h.Calls {
		if c.Kind == Start && len(c.Visits) > 0 {
			starters[c.Key] = c
		}
	}
	firstViews := map[string]Run{}
	var completed, failed, events int
	for _, r := range h.Runs {
		first, again := firstViews[r.Key]
		if !again {
			firstViews[r.Key] = r
		}
		data, end, inOrder := r.parts()
		firstData, firstEnd, _ := first.parts()
		node := anyNode
		if c := starters[r.Key]; c != nil {
			node = c.Node
		}
		events += len(r.Events)
		switch {
		case !inOrder:
			v.failf("run %s skips or repeats an event: %v", r.ID, r.Events)
		case again && (r.ID != first.ID || end != firstEnd || !slices.Equal(data, firstData)):
			v.failf("two followers of key %s differ: %s has %v, and %s has %v", r.Key, first.ID, first.Events, r.ID, r.Events)
		case end == "run.completed" && slices.Equal(data, r.Want):
			completed++
		case end == "run.failed" && slices.Equal(data, r.Want[:min(len(data), len(r.Want))]):
			if failed++; !h.mayLose(node, r.Span) {
				v.failf("no fault explains that run %s failed, by %s: %v", r.ID, r.Ended.Format(Clock), r.Events)
			}
		default:
			v.failf("run %s did not end with the upstream's events, by %s: %v", r.ID, r.Ended.Format(Clock), r.Events)
		}
	}
	v.countf("%d runs and %d events; %d followers saw theirs complete, and %d saw a fault end it", len(firstViews), events, completed, failed)
	v.need(completed, "run completed")
}

// parts returns the data of the upstream's events and the name of the last event, and reports whether the ids count from 1.
func (r Run) parts() (data []string, end string, inOrder bool) {
	for i, e := range r.Events {
		if e.ID != strconv.Itoa(i+1) {
			return nil, "", false
		}
		if end = e.Name; e.Name == "delta" {
			data = append(data, e.Data)
		}
	}
	return data, end, true
}
