package history

// Taken is how many of the probe's calls the upstream had at once.
func (p Probe) Taken() int {
	n, _ := peak(p.Calls, func(c *Call) Span { return c.Visits[0].Span })
	return n
}

func checkSlots(h *History, v *Verdict) {
	slots, taken := 0, 0
	for _, p := range h.Probes {
		slots, taken = slots+p.Slots, taken+p.Taken()
		if p.Taken() != p.Slots {
			v.failf("%s let %d calls run at once, and should have %d slots", p.Of, p.Taken(), p.Slots)
		}
	}
	v.countf("after the load, %d of %d slots could be taken, in %d probes", taken, slots, len(h.Probes))
	v.need(slots, "slot was probed")
}
