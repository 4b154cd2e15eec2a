package weir

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/policy"
)

// A Policy says which requests pay which limits. It is validated, and never changes.
type Policy struct{ p *policy.Policy }

// LoadPolicy reads a policy file. An error names the line and the fix.
func LoadPolicy(path string) (*Policy, error) { return wrap(policy.Load(path)) }

// ParsePolicy reads a policy from YAML or JSON. Its relative paths start at the working directory.
func ParsePolicy(text []byte) (*Policy, error) { return wrap(policy.Parse(text, "")) }

func wrap(p *policy.Policy, err error) (*Policy, error) {
	if err != nil {
		return nil, err
	}
	return &Policy{p}, nil
}

// A Posture is what a limit does when it cannot be counted.
type Posture string

// The postures.
const (
	// Open admits.
	Open Posture = "open"
	// Closed refuses, with a 503.
	Closed Posture = "closed"
	// Local counts a share of the limit in this process.
	Local Posture = "local"
)

// A Limit declares an allowance for [NewPolicy]. Set one of Rate, Window and
// Concurrency. Amounts are spelled as in a policy file.
type Limit struct {
	Name string
	// Per names the attributes that it is counted apart by. With none, everyone shares one counter.
	// The program supplies all but "ip" and "host": see [WithAttribute].
	Per []string
	// Unit is "requests" if empty, "time", or a name of your own such as "tokens".
	Unit string
	// Hold is the estimate that a call is charged until its cost is known, such as "1000"
	// tokens. If empty it is 1, or for time "100ms" and then the caller's recent mean.
	Hold string
	// Rate makes it a bucket that refills at, say, "100/1m" or "1000ms/s".
	Rate string
	// Burst is what that bucket holds, such as "20" or "1m". If empty, it is the rate's count.
	Burst string
	// Window makes it a window, such as "50/5m", that opens at a caller's first request.
	Window string
	// Concurrency makes it a cap on calls that run at once.
	Concurrency int
	// OnFailure is required.
	OnFailure Posture
}

// NewPolicy returns a policy under which every request pays all of limits.
// Anything more needs the file's form: see [ParsePolicy].
func NewPolicy(limits ...Limit) (*Policy, error) {
	type object = map[string]any
	given := func(o object) object {
		for k, v := range o {
			if v == "" {
				delete(o, k)
			}
		}
		return o
	}
	declared, attributes, names := object{}, object{}, []string{}
	for _, l := range limits {
		if declared[l.Name] != nil {
			return nil, fmt.Errorf("limit %q is declared twice", l.Name)
		}
		o := given(object{"per": append([]string{}, l.Per...), "unit": l.Unit, "hold": l.Hold, "on_failure": string(l.OnFailure)})
		if l.Rate != "" || l.Burst != "" {
			o["bucket"] = given(object{"rate": l.Rate, "burst": l.Burst})
		}
		if l.Window != "" {
			limit, period, _ := strings.Cut(l.Window, "/")
			o["window"] = given(object{"limit": limit, "period": period})
		}
		if l.Concurrency != 0 {
			o["concurrency"] = object{"limit": l.Concurrency}
		}
		for _, name := range l.Per {
			if name != "ip" && name != "host" {
				attributes[name] = object{"app": true}
			}
		}
		declared[l.Name], names = o, append(names, l.Name)
	}
	text, err := json.Marshal(object{"attributes": attributes, "limits": declared, "routes": []object{{"match": "/", "limits": names}}})
	if err != nil {
		return nil, err
	}
	return ParsePolicy(text)
}
