package queue

// A table finds flows by key. It chains them through a link of their own, so a
// flood of strangers, each of which replaces an idle flow, costs a few stores
// where a map would hash three times. Keys must be secretly seeded hashes. It never shrinks.
type table struct {
	chains []*flow // a power of two, and at least twice count
	count  int
}

const minChains = 16

// place returns the link that leads to the key's flow, or else the nil link that ends its chain.
func (t *table) place(key uint64) **flow {
	link := &t.chains[key&uint64(len(t.chains)-1)]
	for *link != nil && (*link).key != key {
		link = &(*link).chain
	}
	return link
}

// add takes a flow whose key is not in the table.
func (t *table) add(f *flow) {
	if t.count++; 2*t.count > len(t.chains) {
		old := t.chains
		t.chains = make([]*flow, 2*len(old))
		for _, g := range old {
			for g != nil {
				next := g.chain
				*t.place(g.key), g.chain = g, nil
				g = next
			}
		}
	}
	*t.place(f.key), f.chain = f, nil
}

func (t *table) remove(f *flow) {
	*t.place(f.key) = f.chain
	t.count--
}
