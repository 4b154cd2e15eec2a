package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/weir/weir/internal/policy"
)

// A Draft is a policy made from a Wrangler config.
type Draft struct {
	Policy string `json:"policy"`
	// Notes lists what could not be carried over.
	Notes []string `json:"notes"`
}

// Draft writes a policy with a limit for each counter. Each of postures is a
// posture for every limit, or BINDING=POSTURE for one. A limit that is given
// none has no on_failure, so that the policy does not load until one is chosen.
func (w Wrangler) Draft(postures []string) (*Draft, error) {
	if len(w.Bindings) == 0 {
		return nil, fmt.Errorf("%s has no rate limit bindings", w.File)
	}
	if i := slices.IndexFunc(w.Bindings, func(b Binding) bool { return b.Contested }); i >= 0 {
		return nil, fmt.Errorf("%s: binding %q differs between environments, and the top level has none: choose one with --env", w.File, w.Bindings[i].Name)
	}
	chosen, err := w.postures(postures)
	if err != nil {
		return nil, err
	}
	var limits strings.Builder
	var names, undecided []string
	taken := map[string]int{}
	for _, group := range w.counters() {
		first := group[0]
		name, posture, giver, bindings := limitName(first.Name, taken), "", "", []string{}
		for _, b := range group {
			if own := chosen[b.Name]; own != "" && posture != "" && own != posture {
				return nil, fmt.Errorf("%s and %s share a counter, so they have one posture: give it open, and tighten a route with on_failure: closed", first.Name, b.Name)
			} else if own != "" && posture == "" {
				posture, giver = own, b.Name
			}
			bindings = append(bindings, quote(b.Name))
		}
		for _, b := range group {
			if posture != "" && cmp.Or(chosen[b.Name], chosen[""]) != posture {
				w.notef("binding %q fails %s, since it shares a counter with %q: a route's on_failure: closed tightens that", b.Name, posture, giver)
			}
		}
		mark := "true"
		if len(group) > 1 || name != first.Name {
			mark = "[" + strings.Join(bindings, ", ") + "]"
		}
		names = append(names, name)
		fmt.Fprintf(&limits, "  %s:\n    binding: %s\n    per: [ip]\n    window: {limit: %d, period: %.0fs}\n", name, mark, first.Limit, first.Period.Seconds())
		if posture = cmp.Or(posture, chosen[""]); posture != "" {
			fmt.Fprintf(&limits, "    on_failure: %s\n", posture)
		} else {
			limits.WriteString("    # Choose: when this cannot be counted, on_failure: open admits and on_failure: closed refuses.\n")
			undecided = append(undecided, name)
		}
	}
	if undecided != nil {
		w.notef("the Worker's code decides what happens when a limiter fails: set on_failure for %s, or pass --on-failure; until then the policy does not load", strings.Join(undecided, ", "))
	}
	w.notef("the Worker's code chooses each key: every limit is counted per ip until you change its per")
	w.notef("the Worker's code chooses which requests pay: every request pays every limit until you write the routes, and set upstream")
	w.notef("Cloudflare counts apart in each location and lets some excess through: Weir counts exactly, so the same numbers are stricter")
	return &Draft{Notes: w.Notes, Policy: fmt.Sprintf("# Not carried over from Wrangler:\n# - %s\n\nlimits:\n%s\nroutes:\n  - match: /\n    limits: [%s]\n",
		strings.Join(w.Notes, "\n# - "), limits.String(), strings.Join(names, ", "))}, nil
}

// postures returns them by binding, and the one for all others under "".
func (w *Wrangler) postures(given []string) (map[string]string, error) {
	chosen := map[string]string{}
	for _, item := range given {
		name, posture, named := strings.Cut(item, "=")
		if !named {
			name, posture = "", item
		} else if !w.has(name) {
			return nil, fmt.Errorf("--on-failure: there is no binding %q", name)
		}
		chosen[name] = strings.ToLower(posture)
		if !slices.Contains([]policy.Posture{policy.Open, policy.Closed, policy.Local}, policy.Posture(chosen[name])) {
			return nil, fmt.Errorf("--on-failure: %q must be open, closed or local", posture)
		}
	}
	return chosen, nil
}

// counters groups the bindings that share a counter, which they do by namespace and period.
func (w *Wrangler) counters() (groups [][]Binding) {
	places, firsts := map[Binding]int{}, map[Binding]string{}
	for _, b := range w.Bindings {
		counter, alike := Binding{Namespace: b.Namespace, Period: b.Period}, Binding{Namespace: b.Namespace, Period: b.Period, Limit: b.Limit}
		if i, ok := places[alike]; ok {
			groups[i] = append(groups[i], b)
			continue
		}
		if first, shared := firsts[counter]; shared {
			w.notef("bindings %q and %q share a counter under different limits: here they count apart", first, b.Name)
		} else {
			firsts[counter] = b.Name
		}
		places[alike], groups = len(groups), append(groups, []Binding{b})
	}
	return groups
}

var (
	unfit = regexp.MustCompile(`[^A-Za-z0-9_]`)
	// yamlWord is a name that YAML would take for something else.
	yamlWord = regexp.MustCompile(`(?i)^(null|true|false|\d.*)$`)
)

// limitName is the binding's own name, if a limit can have it. taken counts the times that each name was tried.
func limitName(binding string, taken map[string]int) string {
	name := unfit.ReplaceAllString(binding, "_")
	name = name[:min(len(name), 56)]
	for base := name; taken[name] > 0 || yamlWord.MatchString(name); {
		taken[base] = max(taken[base], 1) + 1
		name = fmt.Sprintf("_%s_%d", base, taken[base])
	}
	taken[name] = 1
	return name
}

// quote writes a binding's name so that it stays text in a policy.
func quote(name string) string {
	if unfit.MatchString(name) || yamlWord.MatchString(name) {
		return strings.ReplaceAll(fmt.Sprintf("%q", name), "${", "$${")
	}
	return name
}
