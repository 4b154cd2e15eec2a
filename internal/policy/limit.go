package policy

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/internal/meter"
)

// The units that Weir measures by itself. Time counts in microseconds.
const (
	UnitRequests = "requests"
	UnitTime     = "time"
)

// A Posture is what a limit does when it cannot be counted.
type Posture string

// The postures.
const (
	Open   Posture = "open"
	Closed Posture = "closed"
	Local  Posture = "local"
)

// Missing is what a limit does with a request that lacks one of its attributes.
type Missing string

// The choices for a missing attribute.
const (
	MissingIP     Missing = "ip"
	MissingSkip   Missing = "skip"
	MissingRefuse Missing = "refuse"
)

// A Limit is a named allowance.
type Limit struct {
	Name string
	// Index is its place in Policy.Limits.
	Index int
	// Identity joins its name, shape, unit and the names in Per. Balances outlive
	// a reload or a restart for as long as it stays the same.
	Identity string
	Per      []*Attribute
	Unit     string
	Shape    meter.Shape
	// Rule and Tiers are nil for the random shape. Tier names are in lower case.
	Rule  *meter.Rule
	Tiers map[string]*meter.Rule
	// Hold is the estimate charged at admission: 1 by default, and for time the first estimate, 100 ms.
	Hold int64
	// Random is set for the random shape.
	Random    Random
	OnFailure Posture
	OnMissing Missing
	Shadow    bool
	MaxKeys   int
	// LocalShare is the part of the limit that the local posture allows, or 0 to divide it among the nodes.
	LocalShare float64
	// Line is its place in the file.
	Line int
	// Bindings names the Cloudflare bindings that it stands for, which weir check --wrangler holds it against.
	Bindings []string

	// NewRule starts from these.
	numbers     Numbers
	tierNumbers map[string]Numbers
	align       meter.Align
	zone        *time.Location
}

// Random refuses a share of requests, for testing a client's backoff.
type Random struct {
	Refuse     float64
	RetryAfter time.Duration
}

func (d *decoder) limits(top *mapping) {
	d.p.limits = map[string]*Limit{}
	for i, v := range top.get("limits").entries() {
		v.subject = &subject{"limit", v.key}
		l := &Limit{Name: v.name(), Index: i, Line: v.line}
		l.decode(v.mapping())
		d.p.Limits, d.p.limits[l.Name] = append(d.p.Limits, l), l
	}
}

func (l *Limit) decode(m *mapping) {
	var shape *value
	for s := meter.Bucket; s <= meter.Random; s++ {
		if v := m.get(s.String()); v.set() && shape != nil {
			v.failf("the limit is already a %s, and can have one shape; declare a second limit", l.Shape)
		} else if v.set() {
			l.Shape, shape = s, v
		}
	}
	if l.Shape == meter.Random || shape == nil {
		l.Per = m.get("per").per()
	} else {
		l.Per = m.need("per", "such as [ip] or [tenant], or [] for one counter that everyone shares").per()
	}
	unit, hold, tiers, zone, share := m.get("unit"), m.get("hold"), m.get("tiers"), m.get("timezone"), m.get("local_share")
	l.Unit = strings.ToLower(read(unit, UnitRequests, parseName))
	l.OnFailure = choice(m.need("on_failure", "open, closed or local"), "", Open, Closed, Local)
	l.OnMissing = choice(m.get("on_missing"), MissingIP, MissingIP, MissingSkip, MissingRefuse)
	l.Shadow = m.get("shadow").boolean(false)
	l.MaxKeys = int(m.get("max_keys").integer(2_000_000, 1, 1_000_000_000))
	l.LocalShare = share.number(0, 0.0001, 1)
	l.Bindings = m.get("binding").bindings(l.Name)
	l.Identity = fmt.Sprintf("%s|%s|%s|%s", l.Name, l.Shape, l.Unit, strings.Join(Names(l.Per), ","))
	m.close()
	if shape == nil {
		m.failf("needs a shape: bucket, window, concurrency or random")
		return
	}

	l.Hold = 1
	if l.Unit == UnitTime {
		l.Hold = (100 * time.Millisecond).Microseconds()
	}
	if l.Hold = hold.amount(l.Hold, l.Unit); l.Hold == 0 {
		hold.failf("must be above 0, or a spent balance would still admit calls")
	}
	if l.Shape == meter.Concurrency || l.Shape == meter.Random {
		if l.Unit != UnitRequests {
			unit.failf("%s counts only requests", l.Shape)
		}
		if hold.set() {
			hold.failf("is for a bucket or a window")
		}
	}
	if share.set() && l.OnFailure != Local {
		share.warnf("has no effect without on_failure: local")
	}
	if zone.set() && l.Shape != meter.Window {
		zone.failf("is for a window with align: calendar")
	}

	s := shape.mapping()
	switch l.Shape {
	case meter.Random:
		l.Random.Refuse = s.need("refuse", "the share to refuse, from 0 to 1").number(0, 0, 1)
		l.Random.RetryAfter = s.get("retry_after").duration(time.Second, time.Millisecond)
		s.close()
		if tiers.set() {
			tiers.failf("a random limit has no tiers")
		}
		return
	case meter.Window:
		l.decodeAlignment(s, zone)
	}
	l.numbers, l.Rule = l.decodeRule(s, s.need)
	if l.Rule != nil && tiers.set() {
		l.tierNumbers = map[string]Numbers{}
		l.Tiers = byTier(tiers, func(v *value) *meter.Rule {
			t := v.mapping()
			numbers, rule := l.decodeRule(t, func(key, _ string) *value { return t.get(key) })
			l.tierNumbers[strings.ToLower(v.key)] = numbers
			return rule
		})
	}
}

// decodeAlignment reads where a window begins. Its timezone may be beside it, in outer.
func (l *Limit) decodeAlignment(window *mapping, outer *value) {
	switch choice(window.get("align"), "first_use", "first_use", "calendar", "epoch") {
	case "calendar":
		l.align = meter.Calendar
	case "epoch":
		l.align = meter.Epoch
	}
	inner := window.get("timezone")
	for _, v := range []*value{inner, outer} {
		if v.set() && l.zone != nil {
			v.failf("is already set in the window")
		} else if v.set() && l.align != meter.Calendar {
			v.failf("is for a window with align: calendar")
		}
		l.zone = read(v, l.zone, v.d.zone)
	}
}

func (d *decoder) zone(text string) (*time.Location, error) {
	if zone := d.zones[text]; zone != nil {
		return zone, nil
	}
	if strings.EqualFold(text, "UTC") {
		return time.UTC, nil
	}
	// Local would let the nodes of one fleet disagree about midnight.
	if zone, err := time.LoadLocation(text); err == nil && zone != time.Local {
		d.zones[text] = zone
		return zone, nil
	}
	return nil, errors.New("must be UTC or an IANA zone in its own letter case, such as America/New_York")
}

// decodeRule reads the numbers of the limit's shape and closes m. need fetches
// those that a limit must have and a tier may leave out. The rule is nil after a fault.
func (l *Limit) decodeRule(m *mapping, need func(key, hint string) *value) (Numbers, *meter.Rule) {
	var n Numbers
	places := map[string]*value{}
	text := func(key string, v *value) string {
		places[key] = v
		return v.text("")
	}
	if l.Shape == meter.Bucket {
		n.Rate = text("rate", need("rate", "such as 30/1m, or 1000ms/s for time"))
		n.Burst = text("burst", m.get("burst"))
		grow := m.get("grow").mapping()
		n.GrowStep = text("grow.step", grow.need("step", "the rate to add each second, such as 5ms/s"))
		n.GrowMax = text("grow.max", grow.need("max", "the highest rate, such as 10000ms/s"))
		grow.close()
	} else {
		n.Limit = text("limit", need("limit", "how many to allow"))
	}
	if l.Shape == meter.Window {
		n.Period = text("period", need("period", "such as 5m, day or month"))
	}
	if m.close(); m.failed {
		return n, nil
	}
	rule, err := l.NewRule("", n)
	if wrong, ok := errors.AsType[*numberError](err); ok {
		cmp.Or(places[wrong.key], m.value).failf("%v", wrong.err)
	} else if err != nil {
		m.failf("%v", err)
	}
	return n, rule
}

func (v *value) amount(fallback int64, unit string) int64 {
	return read(v, fallback, func(s string) (int64, error) { return ParseAmount(s, unit) })
}

// bindings reads true, for a binding of the limit's own name, or the bindings' names.
func (v *value) bindings(own string) (names []string) {
	for _, item := range v.list() {
		switch name := item.text(""); {
		case v.node.Kind != yaml.ScalarNode || v.node.Tag != "!!bool":
			names = append(names, name)
		case v.boolean(false):
			names = append(names, own)
		}
	}
	return names
}
