package route

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A Rule is a pattern and the values that a query must have.
type Rule struct {
	Pattern Pattern
	Query   map[string]string
}

// An Index finds the rules that match a request. It never changes once built.
type Index struct {
	anyHost  node
	hosts    map[string]*node
	asterisk group
	// depth is the most segments that a pattern has.
	depth int
}

type entry struct {
	hit Hit
	// lower says that the pattern's literals are their own keys, so that a walk alone proves their spelling.
	lower      bool
	conditions []condition
	Pattern
}

// A Request is what matching looks at.
type Request struct {
	Method string
	// Overrides are other methods that the upstream may take it for.
	Overrides []string
	// Host is the Host header, as SplitHost leaves it. HostRespelled says that it
	// was written otherwise, and OwnPort that Port is the one it arrived on.
	Host, Port             string
	HostRespelled, OwnPort bool
	URL                    *url.URL
}

// A Hit is a rule that matched. Hits sort in the order of their rules.
type Hit uint32

const inexact Hit = 1

// ExactHit is the hit of the i'th rule by a request that is spelled like it.
func ExactHit(i int) Hit { return Hit(i) << 1 }

// Rule is the rule's place among those that the index was built from.
func (h Hit) Rule() int { return int(h >> 1) }

// Exact reports whether the request is spelled as the rule is, and matches it however it is read.
func (h Hit) Exact() bool { return h&inexact == 0 }

// NewIndex indexes rules, in time and memory linear in their size.
func NewIndex(rules []Rule) *Index {
	x := &Index{hosts: map[string]*node{}}
	var conditional []func()
	for i, r := range rules {
		e := &entry{hit: ExactHit(i), Pattern: r.Pattern}
		e.lower = !slices.ContainsFunc(e.segments, func(s segment) bool { return s.written != s.key })
		g := x.group(&e.Pattern)
		x.depth = max(x.depth, e.Depth())
		if len(r.Query) == 0 {
			g.entries = append(g.entries, e)
			continue
		}
		if g.byQuery == nil {
			g.byQuery = newQueryIndex()
		}
		for _, name := range slices.Sorted(maps.Keys(r.Query)) {
			e.conditions = append(e.conditions, g.byQuery.condition(name, r.Query[name]))
		}
		conditional = append(conditional, func() { g.byQuery.file(e) })
	}
	for _, file := range conditional {
		file()
	}
	return x
}

func (x *Index) group(p *Pattern) *group {
	if p.end.kind == endAsterisk {
		return &x.asterisk
	}
	n := &x.anyHost
	if p.Host != "" {
		if x.hosts[p.Host] == nil {
			x.hosts[p.Host] = new(node)
		}
		n = x.hosts[p.Host]
	}
	for _, s := range p.segments {
		n = n.child(s)
	}
	g := &n.here
	if p.end.kind == endSubtree {
		g = &n.below
	}
	if *g == nil {
		*g = new(group)
	}
	return *g
}

// NamesHosts reports whether any rule names a host. If none does, Match ignores a Request's.
func (x *Index) NamesHosts() bool { return len(x.hosts) > 0 }

// Match appends the rules that r matches to an empty hits, in order, and reports
// whether any rule at all names its host.
func (x *Index) Match(hits []Hit, r *Request) (_ []Hit, hostNamed bool, err error) {
	var host *node
	if r.Host != "" {
		host = x.hosts[r.Host]
	}
	if IsPlain(r.URL) {
		var room [4]place
		places := x.anyHost.walk(room[:0], r.URL.Path, false)
		if host != nil {
			places = host.walk(places, r.URL.Path, false)
		}
		for i := range places {
			hits, err = places[i].collect(hits, r, r.URL.Path)
			if err != nil {
				break
			}
		}
	} else {
		hits, err = x.matchReadings(hits, r, host)
	}
	if len(hits) > 1 {
		slices.Sort(hits)
	}
	return hits, host != nil, err
}

func (x *Index) matchReadings(hits []Hit, r *Request, host *node) ([]Hit, error) {
	roots := []*node{&x.anyHost}
	if host != nil {
		roots = append(roots, host)
	}
	if r.URL.Path == "*" {
		return x.matchAsterisk(hits, r, roots)
	}
	path, err := escapedPath(r.URL)
	if err != nil {
		return nil, err
	}
	all, err := readings(path)
	if err != nil {
		return nil, err
	}
	fitted := map[*group]int{}
	var room [4]place
	for _, reading := range all {
		// Two segments past the deepest pattern, the rest makes no difference.
		tail := reading
		for range x.depth + 2 {
			_, tail = nextSegment(tail)
		}
		keys := mapSegments(reading[:len(reading)-len(tail)], segmentKey)
		for _, root := range roots {
			for _, p := range root.walk(room[:0], keys, false) {
				fitted[p.group]++
			}
		}
	}
	for g, n := range fitted {
		spelling := path
		if n < len(all) {
			spelling = ""
		}
		if hits, err = (&place{group: g, recased: true}).collect(hits, r, spelling); err != nil {
			return nil, err
		}
	}
	return hits, nil
}

// matchAsterisk matches "OPTIONS *", which only its own pattern and those for every path take.
func (x *Index) matchAsterisk(hits []Hit, r *Request, roots []*node) (_ []Hit, err error) {
	if r.Method != http.MethodOptions {
		return nil, ErrTarget
	}
	hits, err = (&place{group: &x.asterisk, rest: "/"}).collect(hits, r, "/")
	for _, root := range roots {
		if root.below != nil && err == nil {
			hits, err = (&place{group: root.below, rest: "/"}).collect(hits, r, "/")
		}
	}
	return hits, err
}

// collect appends the group's entries that r matches. path is r's as it was sent, or empty to make none exact.
func (p *place) collect(hits []Hit, r *Request, path string) ([]Hit, error) {
	for _, e := range p.group.entries {
		if hit, ok := p.match(e, r, path); ok {
			hits = append(hits, hit)
		}
	}
	if p.group.byQuery == nil {
		return hits, nil
	}
	return p.collectByQuery(hits, r, path)
}

func (p *place) collectByQuery(hits []Hit, r *Request, path string) ([]Hit, error) {
	if strings.Contains(r.URL.RawQuery, "#") {
		return nil, ErrTarget
	}
	var room [4]sighting
	seen := p.group.byQuery.sightings(room[:0], r.URL.RawQuery)
	for _, s := range seen {
		for _, e := range p.group.byQuery.filed[s.value] {
			met, exact := meets(seen, e.conditions)
			if hit, ok := p.match(e, r, path); ok && met {
				if !exact {
					hit |= inexact
				}
				hits = append(hits, hit)
			}
		}
	}
	return hits, nil
}

// match checks what the walk did not: the method, and the spelling of host and path.
func (p *place) match(e *entry, r *Request, path string) (Hit, bool) {
	exact := true
	if e.Method != "" && (e.Method != r.Method || r.Overrides != nil) {
		var ok bool
		if ok, exact = e.takesMethod(r); !ok {
			return 0, false
		}
	}
	if e.Host != "" && (r.HostRespelled || e.port != r.Port && (e.port != "" || !r.OwnPort)) {
		exact = false
	}
	if e.lower && !p.recased {
		exact = exact && e.end.kind.spells(p.rest)
	} else {
		exact = exact && path != "" && e.spells(path)
	}
	if !exact {
		return e.hit | inexact, true
	}
	return e.hit, true
}

func (p *Pattern) takesMethod(r *Request) (ok, exact bool) {
	takes := func(method string) bool {
		return strings.EqualFold(method, p.Method) || p.Method == http.MethodGet && strings.EqualFold(method, http.MethodHead)
	}
	ok = takes(r.Method)
	exact = r.Method == p.Method || ok && r.Method == http.MethodHead
	for _, method := range r.Overrides {
		also := takes(method)
		ok, exact = ok || also, exact && also
	}
	return ok, exact
}
