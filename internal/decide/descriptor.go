package decide

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	envoy "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/identity"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

const (
	// limitKey is the key of the entry by which a descriptor names one of the policy's own limits.
	limitKey = "weir_limit"
	// addressKey is Envoy's name for the attribute ip.
	addressKey = "remote_address"
)

// A claim is what one descriptor asks for.
type claim struct {
	// limit is nil if nothing is counted.
	limit       *policy.Limit
	numbers     *meter.Rule
	key, anchor string
	hits        int64
	negative    bool
	// rule is the file's rule that it matched, unless it brings its own numbers.
	rule *policy.EnvoyRule
	// unit is that of its numbers, which last for so many of them.
	unit  policy.EnvoyUnit
	units uint32
	// named says that the limit is one of the policy's own, and values is then the caller's attributes.
	named  bool
	values []string

	// charge is its place on the ticket, and through the hits on that charge up to and including its own.
	charge  int
	through int64
	// over and the rest are the outcome, if counted.
	over, counted bool
	left          int64
	reset         time.Duration
}

// match finds a descriptor's rule and counter, as envoyproxy/ratelimit does.
func (c *claim) match(domain *policy.EnvoyDomain, d *envoy.RateLimitDescriptor) error {
	if domain == nil {
		return nil
	}
	key := make([]byte, 0, 128)
	node := &domain.EnvoyNode
	for _, entry := range d.GetEntries() {
		start := len(key)
		var pattern []byte
		key, pattern = appendEntry(key, entry)
		parent := node
		if node = parent.Children[string(pattern)]; node == nil && parent.Wildcards != nil {
			if node = firstWildcard(parent.Wildcards, string(pattern)); node != nil && node.Shared {
				key = append(binary.AppendUvarint(key[:start], uint64(len(node.Pattern))), node.Pattern...)
			}
		}
		if node == nil {
			node = parent.Children[entry.GetKey()]
		}
		if node == nil {
			break
		}
	}
	if node != nil && node.Rule != nil {
		if c.rule = node.Rule; c.rule.Limit != nil {
			c.limit, c.numbers, c.key, c.unit, c.units = c.rule.Limit, c.rule.Limit.Rule, string(key), c.rule.Unit, 1
			c.anchor = c.key
		}
	}
	if d.GetLimit() != nil {
		return c.override(domain, d)
	}
	return nil
}

// appendEntry adds an entry's length and its pattern to a key, and also returns that pattern.
func appendEntry(key []byte, entry *envoy.RateLimitDescriptor_Entry) (_, pattern []byte) {
	key = binary.AppendUvarint(key, uint64(len(entry.GetKey())+1+len(entry.GetValue())))
	start := len(key)
	key = append(append(append(key, entry.GetKey()...), '_'), entry.GetValue()...)
	return key, key[start:]
}

func firstWildcard(nodes []*policy.EnvoyNode, text string) *policy.EnvoyNode {
	for _, n := range nodes {
		last := len(n.Parts) - 1
		rest, ok := strings.CutPrefix(text, n.Parts[0])
		for i := 1; ok && i < last; i++ {
			_, rest, ok = strings.Cut(rest, n.Parts[i])
		}
		if ok && strings.HasSuffix(rest, n.Parts[last]) {
			return n
		}
	}
	return nil
}

// override puts a descriptor's own numbers in place of its rule's. It stays on
// the rule's counter if that has the same values and the same window.
func (c *claim) override(domain *policy.EnvoyDomain, d *envoy.RateLimitDescriptor) (err error) {
	unit, units := policy.EnvoyUnit(d.GetLimit().GetUnit()), max(1, d.GetLimit().GetUnitMultiplier().GetValue())
	if unit < 1 || int(unit) >= len(policy.EnvoyUnits) {
		return errors.New("a descriptor's limit needs a unit")
	}
	length := policy.EnvoyUnits[unit].Length
	if time.Duration(units) > meter.MaxWait/length {
		return errors.New("a descriptor's limit lasts more than 100 years")
	}
	var key []byte
	for _, entry := range d.GetEntries() {
		key, _ = appendEntry(key, entry)
	}
	if c.limit == nil || c.unit != unit || units != 1 || c.key != string(key) {
		c.limit, c.key = domain.Overrides[unit], strconv.FormatUint(uint64(units), 10)+"x"+string(key)
	} else if c.limit.Shadow {
		enforced := *c.limit
		enforced.Shadow, c.limit = false, &enforced
	}
	c.rule, c.anchor, c.unit, c.units = nil, c.key, unit, units
	c.numbers, err = meter.NewWindow(int64(d.GetLimit().GetRequestsPerUnit()), meter.Period{Length: length * time.Duration(units), Align: meter.Epoch})
	return err
}

// name reads a descriptor whose first entry names a limit, and whose others are attributes.
// It refuses a caller who cannot be charged at all, and one whom a random limit picks.
func (c *claim) name(ctx context.Context, p *policy.Policy, e *engine.Engine, d *envoy.RateLimitDescriptor) (*reply.Refusal, error) {
	entries := d.GetEntries()
	l := p.Limit(entries[0].GetValue())
	switch {
	case l == nil:
		return nil, fmt.Errorf("the limit %.64q is not declared", entries[0].GetValue())
	case l.Shape == meter.Concurrency:
		return nil, fmt.Errorf("the limit %s is on concurrency, and this protocol cannot say which call ended", l.Name)
	case d.GetLimit() != nil:
		return nil, fmt.Errorf("a descriptor that names the limit %s cannot bring its own numbers", l.Name)
	}
	values := make([]string, len(p.Attributes))
	for _, entry := range entries[1:] {
		a := p.Attribute(entry.GetKey())
		if a == nil && entry.GetKey() == addressKey {
			a = p.Attributes[policy.AttrIP]
		} else if a == nil {
			return nil, fmt.Errorf("the attribute %.64q is not declared", entry.GetKey())
		}
		values[a.Index] = identity.Canonical(a, entry.GetValue())
	}
	if err := checkCountable(l, values); err != nil {
		return nil, err
	}
	c.named, c.values = true, values
	var t engine.Ticket
	if refusal := e.Add(&t, &policy.PlanLimit{Limit: l, Posture: l.OnFailure}, values); refusal != nil {
		return refusal, nil
	} else if len(t.Charges) == 0 {
		return e.Admit(ctx, &t), nil
	}
	c.limit, c.numbers, c.key, c.anchor = l, t.Charges[0].Rule, t.Charges[0].Key, t.Charges[0].Anchor
	return nil, nil
}

// measure sets the claim's hits. forAll is the request's, where 0 is none given.
func (c *claim) measure(d *envoy.RateLimitDescriptor, forAll uint32) {
	hits := uint64(forAll)
	if own := d.GetHitsAddend(); own != nil {
		hits = own.GetValue()
	} else if hits == 0 && c.limit.Unit == policy.UnitRequests {
		hits = uint64(c.limit.Hold)
	}
	c.hits, c.negative = engine.Measure(c.limit.Unit, int64(min(hits, meter.MaxAmount))), d.GetIsNegativeHits()
}
