package policy

import "strings"

func (d *decoder) tiers(top *mapping) {
	d.declaredTiers = map[string]bool{}
	for _, item := range top.get("tiers").list() {
		d.declareTier(read(item, "", parseName))
	}
}

// declareTier adds a name to Policy.Tiers, and returns it in lower case.
func (d *decoder) declareTier(name string) string {
	name = strings.ToLower(name)
	if !d.declaredTiers[name] {
		d.declaredTiers[name] = true
		d.p.Tiers = append(d.p.Tiers, name)
	}
	return name
}

// byTier decodes a mapping that is keyed by tier, or returns nil if it has no entries.
func byTier[T any](v *value, decode func(*value) T) map[string]T {
	entries := v.entries()
	if len(entries) == 0 {
		return nil
	}
	d, tiers := v.d, map[string]T{}
	for _, e := range entries {
		name := d.declareTier(e.name())
		if _, twice := tiers[name]; twice {
			e.failf("is set twice; letter case does not tell tiers apart")
		}
		tiers[name] = decode(e)
	}
	d.finally(func() {
		if !d.supplied(d.p.Attributes[AttrTier]) {
			v.failf("nothing selects a tier; give a route auth: key, or declare tier under attributes")
		}
	})
	return tiers
}
