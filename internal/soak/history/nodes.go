package history

import (
	"encoding/json/jsontext"
	"regexp"
	"strings"
)

var alarming = regexp.MustCompile(`.*(panic|fatal error|outlasted timeouts\.drain).*`)

func checkNodes(h *History, v *Verdict) {
	drained := 0
	for _, life := range h.Lives {
		switch {
		case !life.Ordered:
			v.failf("node %d ended by itself, with status %d", life.Node, life.Exit)
		case !life.Killed && life.Exit != 0:
			v.failf("node %d drained with status %d", life.Node, life.Exit)
		case !life.Killed:
			drained++
		}
		if line := alarming.FindString(life.Log); line != "" {
			v.failf("node %d logged: %s", life.Node, line)
		}
	}
	// A full disk may leave the start of a line, but that must not spoil the next one.
	var whole, torn int
	for node, log := range h.AccessLogs {
		for line := range strings.Lines(log) {
			if jsontext.Value(line).IsValid() {
				whole++
			} else if torn++; strings.LastIndex(line, `{"weir":`) > 0 {
				v.failf("node %d joined two lines of its access log: %s", node, strings.TrimSpace(line))
			}
		}
	}
	v.countf("%d processes, of which %d drained with status 0; %d whole lines of access log, and %d torn", len(h.Lives), drained, whole, torn)
	v.need(drained, "node drained")
	v.need(whole, "line in the access logs")
}
