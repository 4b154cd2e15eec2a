package history

import "slices"

func checkOnce(h *History, v *Verdict) {
	keys := map[string][]*Call{}
	var replies, refusals int
	for _, c := range h.Calls {
		if c.Key != "" {
			keys[c.Key] = append(keys[c.Key], c)
		} else if len(c.Visits) > 1 {
			v.failf("%v reached the upstream %d times", c, len(c.Visits))
		}
		if c.Refused || c.Replayed {
			if refusals++; len(c.Visits) > 0 {
				v.failf("%v reached the upstream, though its reply says that it did not", c)
			}
		}
		if c.Served() && c.Kind != Start && c.Kind != Follow {
			if replies++; !h.faithful(c) {
				v.failf("%v did not get the reply that the upstream wrote for it", c)
			}
		}
	}

	var ran, replays, elsewhere, unknown int
	for key, calls := range keys {
		visits := 0
		for _, c := range calls {
			visits += len(c.Visits)
			if c.Replayed && c.Served() && c.Kind == Order && h.faithful(c) {
				if replays++; h.Calls[c.Source].Node != c.Node {
					elsewhere++
				}
			}
		}
		if ran += min(visits, 1); visits > 1 {
			v.failf("key %s ran %d times: %v", key, visits, calls)
		}
		if i := slices.IndexFunc(calls, func(c *Call) bool { return c.Code == "outcome_unknown" }); i >= 0 {
			unknown++
			h.checkUnknown(calls, calls[i], v)
		}
	}
	v.countf("%d keys, of which %d ran and %d were left unknown by a fault", len(keys), ran, unknown)
	v.countf("%d replays, %d of them from another node", replays, elsewhere)
	v.countf("%d replies matched against the upstream's, and %d refusals and replays against its calls", replies, refusals)
	v.need(elsewhere, "reply was replayed on another node")
}

// faithful reports whether a call got the reply that was written for it, or for its key.
func (h *History) faithful(c *Call) bool {
	if c.Source < 0 || c.Source >= len(h.Calls) {
		return false
	}
	source := h.Calls[c.Source]
	mine := source == c && !c.Replayed || c.Replayed && c.Key != "" && source.Key == c.Key
	return mine && len(source.Visits) > 0 && source.Visits[0].Sum == c.Sum
}

// checkUnknown looks at the calls of a key, one of which was told that its outcome is unknown.
func (h *History) checkUnknown(calls []*Call, told *Call, v *Verdict) {
	explained := false
	for _, c := range calls {
		explained = explained || h.mayLose(c.Node, Span{c.Began, c.lastSeen()})
		if c.Kind != Order || !c.Served() {
			continue
		}
		if i := slices.IndexFunc(calls, func(later *Call) bool { return later.Code == told.Code && later.Began.After(c.Ended) }); i >= 0 {
			v.failf("%v was delivered, and then forgotten: %v", c, calls[i])
		}
	}
	if !explained {
		v.failf("no fault explains %v", told)
	}
}
