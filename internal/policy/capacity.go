package policy

import (
	"cmp"
	"errors"
	"strings"
	"time"
)

// A Priority is a route's class when the upstream is full.
type Priority string

// The priorities.
const (
	Critical    Priority = "critical"
	Interactive Priority = "interactive"
	Background  Priority = "background"
)

// Capacity bounds the calls that each upstream gets at once from this node.
type Capacity struct {
	// Concurrency is the number of slots, or 0 for auto.
	Concurrency int
	FairBy      *Attribute
	// Weights is keyed by tier. A tier that it lacks weighs 1.
	Weights   map[string]float64
	QueueWait time.Duration
	QueueSize int
}

func (d *decoder) capacity(top *mapping) {
	m := top.get("capacity").mapping()
	defer m.close()
	queue := m.get("queue").mapping()
	defer queue.close()
	fairBy := m.get("fair_by")
	c := &Capacity{
		Concurrency: read(m.get("concurrency"), 0, parseSlots),
		FairBy:      cmp.Or(fairBy.attribute(), d.p.Attributes[AttrTenant]),
		Weights:     byTier(m.get("weights"), func(v *value) float64 { return v.number(1, 0.001, 1000) }),
		QueueWait:   queue.get("wait").duration(time.Second, 0),
		QueueSize:   int(queue.get("size").integer(1000, 0, 1_000_000)),
	}
	if !m.set() {
		return
	}
	d.p.Capacity = c
	d.finally(func() {
		if fairBy.set() && !d.supplied(c.FairBy) {
			fairBy.warnf("nothing supplies %s, so slots are shared by address", c.FairBy.Name)
		}
	})
}

func parseSlots(text string) (int, error) {
	if strings.EqualFold(text, "auto") {
		return 0, nil
	}
	slots, err := parseInteger(text, 1, 1_000_000)
	if err != nil {
		return 0, errors.New("must be auto, or a whole number from 1 to 1000000")
	}
	return int(slots), nil
}
