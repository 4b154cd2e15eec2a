package policy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/meter"
)

// Envoy is the rules of envoyproxy/ratelimit's files, compiled to limits.
type Envoy struct {
	// Paths are the files and folders that they were read from.
	Paths   []string
	Domains map[string]*EnvoyDomain
	// Rules lists those that count, in the order read.
	Rules []*EnvoyRule
	// OnFailure is the posture of every rule.
	OnFailure Posture
	// Headers adds RateLimit-Limit, -Remaining and -Reset to answers.
	Headers bool
	// ChargeRefused makes a refused request spend its hits, as it does in envoyproxy/ratelimit.
	ChargeRefused bool
}

// An EnvoyUnit is a window's length, numbered as in Envoy's protocol.
type EnvoyUnit int

// EnvoyUnits is indexed by EnvoyUnit. The first is no unit.
var EnvoyUnits = [...]struct {
	Name   string
	Length time.Duration
}{{}, {"second", time.Second}, {"minute", time.Minute}, {"hour", time.Hour}, {"day", day}, {"month", 30 * day}, {"year", 365 * day}, {"week", 7 * day}}

// An EnvoyDomain is the root of a tree of descriptors.
type EnvoyDomain struct {
	EnvoyNode
	// Overrides counts, by unit, the descriptors that bring their own numbers.
	Overrides [len(EnvoyUnits)]*Limit
}

// An EnvoyNode is one descriptor of a file.
type EnvoyNode struct {
	// Pattern is its key, or its key and value joined by an underscore.
	Pattern string
	// Children is keyed by pattern. Wildcards lists those that have a star, in file order.
	Children  map[string]*EnvoyNode
	Wildcards []*EnvoyNode
	// Parts is a wildcard's pattern, split at its stars. Shared gives all that it matches one counter.
	Parts  []string
	Shared bool
	// Rule is nil if it has no rate_limit.
	Rule *EnvoyRule
}

// An EnvoyRule is a descriptor's rate_limit.
type EnvoyRule struct {
	// Limit is nil if it is unlimited. That of a Quota is a shadow, since it does not refuse alone.
	Limit    *Limit
	Unit     EnvoyUnit
	Name     string
	Replaces []string
	Quota    bool
	// Place is its file and line.
	Place string
}

const (
	maxEnvoyDepth = 100
	// fewKeys is the room of a rule that names its values, and so has one counter but for odd spellings.
	fewKeys = 1000
)

// descriptorAttribute stands for a descriptor's values in a limit's Per. No request has it.
var descriptorAttribute = &Attribute{Name: "descriptor", Index: AttrKey}

// envoyKeys may stand anywhere in a file: envoyproxy/ratelimit passes over one that is out of place.
var envoyKeys = strings.Fields(`domain descriptors key value rate_limit unit requests_per_unit unlimited name replaces
	shadow_mode quota_mode share_threshold detailed_metric value_to_metric metadata`)

// An envoyReader adds the rules of one file after another to a policy.
type envoyReader struct {
	*Envoy
	policy *Policy
	names  map[string]bool
	nodes  int64
}

func (d *decoder) envoy(e *Envoy, m *mapping) {
	configs, posture := m.get("envoy_configs"), m.get("envoy_on_failure")
	if configs.set() {
		posture = m.need("envoy_on_failure", "open, closed or local, for the rules in envoy_configs")
	}
	e.OnFailure = choice(posture, "", Open, Closed, Local)
	e.Headers, e.ChargeRefused = m.get("envoy_headers").boolean(false), m.get("envoy_charge_refused").boolean(false)
	e.Domains = map[string]*EnvoyDomain{}
	r := &envoyReader{Envoy: e, policy: d.p, names: map[string]bool{}}
	seen := map[string]bool{}
	for _, item := range configs.list() {
		path := read(item, "", d.abs)
		if path == "" {
			continue
		}
		e.Paths = append(e.Paths, path)
		files, _, others, err := ListEnvoyFiles(path)
		if err != nil {
			item.failf("%v", err)
		} else if len(files) == 0 {
			item.failf("the folder %s has no .yaml file", path)
		}
		for _, other := range others {
			item.warnf("%s is not read, since its name ends in none of .yaml, .yml and .json", other)
		}
		for _, file := range files {
			if !seen[file] {
				seen[file] = true
				r.file(d, file)
			}
		}
	}
}

// ListEnvoyFiles lists a path of envoy_configs: the file itself, or what is in
// and below a folder. It passes over names that begin with a dot, under which
// Kubernetes keeps a second copy of each file.
func ListEnvoyFiles(path string) (files, folders, others []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, nil, nil, err
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch full := filepath.Join(path, name); {
		case err != nil:
			return err
		case name != "." && entry.Name()[0] == '.':
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.IsDir():
			folders = append(folders, full)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			files = append(files, full)
		default:
			others = append(others, full)
		}
		return nil
	})
	return files, folders, others, err
}

// file reads a file with a decoder of its own, and hands its problems to the policy's.
func (r *envoyReader) file(outer *decoder, path string) {
	d := newDecoder(path)
	d.form = form{"rate limit file", "domain and descriptors", "a domain"}
	limit, _ := maxSize() // the policy's own load has checked it
	if data, err := readCapped(path, limit); err != nil {
		d.failf(0, "%v", err)
	} else if root := d.document(data, limit); root != nil {
		r.domain((&value{d: d, node: root, line: root.Line}).mapping())
	}
	for _, fault := range d.faults.Problems {
		outer.faults.add(fault.File, fault.Line, fault.Message)
	}
	outer.faults.More += d.faults.More
	outer.p.Warnings = append(outer.p.Warnings, d.p.Warnings...)
}

func (r *envoyReader) domain(m *mapping) {
	name := m.required("domain", "the name that Envoy's filter sends")
	domain := r.Domains[name]
	if domain == nil {
		domain = new(EnvoyDomain)
		r.Domains[name] = domain
		for unit := EnvoyUnit(1); int(unit) < len(EnvoyUnits); unit++ {
			// No descriptor has an empty pattern, so this place is no rule's.
			domain.Overrides[unit] = r.limit([]string{name, "", "override", EnvoyUnits[unit].Name}, unit, 0, true)
		}
	}
	r.descriptors(&domain.EnvoyNode, m.optional("descriptors"), []string{name}, false)
	m.closeLeniently()
}

// descriptors reads the children of a node. open says that some node above them stands for many values.
func (r *envoyReader) descriptors(parent *EnvoyNode, list *value, path []string, open bool) {
	if len(path) > maxEnvoyDepth {
		list.failf("are nested more than %d deep", maxEnvoyDepth)
		return
	}
	for _, v := range list.list() {
		if r.nodes++; r.nodes > r.policy.Sizes.Routes {
			list.failf("there are more than %d; raise sizes.routes to allow more", r.policy.Sizes.Routes)
			return
		}
		m := v.mapping()
		n := &EnvoyNode{Pattern: m.required("key", "the key of a descriptor's entry")}
		v.subject = &subject{"descriptor", n.Pattern}
		text := m.optional("value").literal()
		if text != "" {
			n.Pattern += "_" + text
		}
		if parent.Children[n.Pattern] != nil {
			v.failf("another descriptor at this level has the same key and value")
		} else if parent.Children == nil {
			parent.Children = map[string]*EnvoyNode{}
		}
		parent.Children[n.Pattern] = n
		if strings.Contains(n.Pattern, "*") {
			n.Parts, parent.Wildcards = strings.Split(n.Pattern, "*"), append(parent.Wildcards, n)
		}
		if n.Shared = m.flag("share_threshold"); n.Shared && n.Parts == nil {
			m.get("share_threshold").failf("needs a value with a * in it")
		}
		// Both are about the names of statsd metrics.
		m.flag("detailed_metric")
		m.flag("value_to_metric")
		if metadata := m.optional("metadata"); metadata.set() {
			metadata.warnf("has no effect, since Weir returns no dynamic metadata")
		}
		path, open := append(slices.Clip(path), n.Pattern), open || !n.Shared && (text == "" || n.Parts != nil)
		n.Rule = r.rule(m, path, open)
		r.descriptors(n, m.optional("descriptors"), path, open)
		m.closeLeniently()
	}
}

func (r *envoyReader) rule(descriptor *mapping, path []string, open bool) *EnvoyRule {
	shadow, quota, m := descriptor.flag("shadow_mode"), descriptor.flag("quota_mode"), descriptor.optional("rate_limit").mapping()
	if !m.set() {
		return nil
	}
	rule := &EnvoyRule{Name: m.optional("name").literal(), Quota: quota && !shadow}
	for _, v := range m.optional("replaces").list() {
		item := v.mapping()
		name := item.required("name", "that of the rate_limit to replace")
		if item.closeLeniently(); name != "" && name == rule.Name {
			v.failf("a rate_limit cannot replace itself")
		}
		rule.Replaces = append(rule.Replaces, name)
	}
	unlimited, unit, count := m.flag("unlimited"), m.optional("unit"), m.optional("requests_per_unit")
	for i, u := range EnvoyUnits {
		if strings.EqualFold(u.Name, unit.literal()) {
			rule.Unit = EnvoyUnit(i)
		}
	}
	size, err := strconv.ParseUint(cmp.Or(count.literal(), "0"), 0, 32)
	switch m.closeLeniently(); {
	case m.failed:
	case err != nil:
		count.failf("must be a whole number from 0 to 4294967295")
	case unlimited && rule.Unit != 0:
		unit.failf("cannot go with unlimited")
	case unlimited:
	case rule.Unit == 0:
		unit.failf("must be second, minute, hour, day, week, month or year")
	default:
		if !count.set() {
			m.warnf("has no requests_per_unit, so it refuses every request")
		} else if written := count.written(); size > 7 && written[0] == '0' {
			count.warnf("has a leading zero, so it is read as %d", size)
		}
		rule.Limit = r.limit(path, rule.Unit, int64(size), open)
		rule.Limit.Shadow, rule.Place = shadow || quota, fmt.Sprintf("%s:%d", m.d.p.File, descriptor.line)
		r.Rules = append(r.Rules, rule)
	}
	return rule
}

var notInName = regexp.MustCompile(`[^\w.-]`)

// limit adds a window to the policy. Its identity is its place and its unit, so it keeps what was spent through any other edit.
func (r *envoyReader) limit(path []string, unit EnvoyUnit, size int64, open bool) *Limit {
	place := fmt.Sprintf("%q", path)
	sum := sha256.Sum256([]byte(place))
	name := "envoy." + notInName.ReplaceAllString(strings.Join(path, "."), "_")
	if len(name) > maxName || r.names[name] || r.policy.Limit(name) != nil {
		name = fmt.Sprintf("%.55s-%x", name, sum[:4])
	}
	r.names[name] = true
	l := &Limit{
		Name: name, Index: len(r.policy.Limits), Identity: fmt.Sprintf("envoy|%x|%s", sum[:16], EnvoyUnits[unit].Name),
		Unit: UnitRequests, Shape: meter.Window, Hold: 1, OnFailure: r.OnFailure, OnMissing: MissingRefuse, MaxKeys: fewKeys,
	}
	if open {
		l.Per, l.MaxKeys = []*Attribute{descriptorAttribute}, 2_000_000
	}
	l.Rule, _ = meter.NewWindow(size, meter.Period{Length: EnvoyUnits[unit].Length, Align: meter.Epoch}) // both are in range
	r.policy.Limits = append(r.policy.Limits, l)
	return l
}
