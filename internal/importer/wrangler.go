package importer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A Binding is one of a Worker's rate limiters.
type Binding struct {
	Name, Namespace string
	Limit           int64
	Period          time.Duration
	// Env is the environment that declares it, or empty for the top level.
	Env string
	// Contested says that only environments declare it, and with different numbers.
	Contested bool
}

func (b Binding) numbers() string { return fmt.Sprintf("%d per %.0fs", b.Limit, b.Period.Seconds()) }

// Wrangler is the rate limiting in a Wrangler config.
type Wrangler struct {
	File     string
	Bindings []Binding
	// Notes lists what the file says that Bindings does not.
	Notes []string

	// places is the index in Bindings of each name.
	places map[string]int
}

func (w *Wrangler) has(name string) bool {
	_, ok := w.places[name]
	return ok
}

// ReadWrangler reads the bindings of one environment. With no env it reads them
// all, the top level first, and takes each name's first declaration.
func ReadWrangler(path, env string) (*Wrangler, error) {
	doc, err := readDocument(path)
	if err != nil {
		return nil, err
	}
	w := &Wrangler{File: path, places: map[string]int{}}
	if err := w.read(doc, env); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return w, nil
}

func (w *Wrangler) read(doc object, env string) error {
	envs, err := field[object](doc, "env", "a table of environments")
	if err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(envs))
	if env != "" && !slices.Contains(names, env) {
		return fmt.Errorf("there is no environment %q; it has %s", env, cmp.Or(strings.Join(names, ", "), "none"))
	} else if env != "" {
		names = []string{env} // an environment inherits no bindings
	} else if err := w.readScope(doc, ""); err != nil {
		return err
	}
	for _, name := range names {
		scope, err := field[object](envs, name, "a table")
		if err = cmp.Or(err, w.readScope(scope, name)); err != nil {
			return fmt.Errorf("environment %q: %w", name, err)
		}
	}
	return nil
}

// rateLimitWord finds what was meant to say ratelimit or ratelimits.
var rateLimitWord = regexp.MustCompile(`(?i)^\s*rate[-_ ]?limit(s|er|ers|ing)?\s*$`)

// readScope reads the top level or one environment, in the present form and the older, unsafe one.
func (w *Wrangler) readScope(scope object, env string) error {
	for _, key := range slices.Sorted(maps.Keys(scope)) {
		if key != "ratelimits" && rateLimitWord.MatchString(key) {
			return fmt.Errorf("%q is not a key that Wrangler reads; it must be ratelimits", key)
		} else if table, _ := scope[key].(object); table["ratelimits"] != nil {
			w.notef("the ratelimits under %q are not read: only those of the top level and of an environment are", key)
		}
	}
	entries, err1 := field[[]any](scope, "ratelimits", "a list, such as [[ratelimits]]")
	unsafe, err2 := field[object](scope, "unsafe", "a table")
	older, err3 := field[[]any](unsafe, "bindings", "a list, such as [[unsafe.bindings]]")
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	for _, entry := range older {
		o, _ := entry.(object)
		if kind, _ := o["type"].(string); kind == "ratelimit" {
			entries = append(entries, entry)
		} else if rateLimitWord.MatchString(kind) || kind == "" && o["simple"] != nil {
			return fmt.Errorf(`unsafe binding %q: type must be "ratelimit"`, fmt.Sprint(o["name"]))
		}
	}
	declared := map[string]bool{}
	for i, entry := range entries {
		o, _ := entry.(object)
		b := Binding{Env: env}
		if b.Name, _ = o["name"].(string); b.Name == "" {
			return fmt.Errorf("rate limit %d has no name", i+1)
		} else if b.Name != strings.TrimSpace(b.Name) {
			return fmt.Errorf("binding %q has a space around its name", b.Name)
		} else if declared[b.Name] {
			return fmt.Errorf("binding %q is declared twice", b.Name)
		}
		declared[b.Name] = true
		if err := w.readBinding(&b, o); err != nil {
			return fmt.Errorf("binding %q: %w", b.Name, err)
		}
		w.add(b)
	}
	return nil
}

func (w *Wrangler) readBinding(b *Binding, o object) error {
	simple, _ := o["simple"].(object)
	if simple == nil {
		return errors.New("it needs simple, with a limit and a period")
	}
	namespace, err1 := whole(o, "namespace_id")
	limit, err2 := whole(simple, "limit")
	period, err3 := whole(simple, "period")
	if err := cmp.Or(err1, err2, err3); err != nil {
		return err
	} else if period == 0 {
		return errors.New("period must be 10 or 60")
	} else if period != 10 && period != 60 {
		w.notef("binding %q has a period of %d s, where Cloudflare takes only 10 or 60", b.Name, period)
	}
	b.Namespace, b.Limit, b.Period = strconv.FormatInt(namespace, 10), limit, time.Duration(min(period, 1<<31))*time.Second
	w.noteOthers(b.Name, o, "name", "type", "namespace_id", "simple")
	w.noteOthers(b.Name, simple, "limit", "period")
	return nil
}

func (w *Wrangler) noteOthers(binding string, o object, known ...string) {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if !slices.Contains(known, key) {
			w.notef("binding %q has the setting %q, which Weir has no match for", binding, key)
		}
	}
}

// whole reads a number that may be written as a string.
func whole(o object, key string) (int64, error) {
	n, err := strconv.ParseFloat(fmt.Sprint(o[key]), 64)
	if err != nil || n < 0 || n > 1e15 || n != float64(int64(n)) {
		return 0, fmt.Errorf("%s must be a whole number", key)
	}
	return int64(n), nil
}

func (w *Wrangler) add(b Binding) {
	if i, known := w.places[b.Name]; !known {
		w.places[b.Name], w.Bindings = len(w.Bindings), append(w.Bindings, b)
	} else if first := w.Bindings[i]; first.numbers() != b.numbers() {
		w.Bindings[i].Contested = first.Env != ""
		w.notef("binding %q is %s in the environment %q, and is taken as %s; choose that environment with --env", b.Name, b.numbers(), b.Env, first.numbers())
	}
}

func (w *Wrangler) notef(format string, args ...any) {
	w.Notes = append(w.Notes, fmt.Sprintf(format, args...))
}
