package admin

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

// An Override is an override as an operator sees it.
type Override struct {
	records.Override
	// Applies is false once the policy has dropped the limit, or changed its per, unit or shape.
	Applies bool `json:"applies"`
}

// A Target is one caller of one limit. Caller has a value for each attribute in the limit's per.
type Target struct {
	Limit  string            `json:"limit"`
	Caller map[string]string `json:"caller"`
	Reason string            `json:"reason,omitempty"`
}

// An Exception is numbers or a block for a Target, until Ends.
type Exception struct {
	Target
	Numbers policy.Numbers `json:"numbers,omitzero"`
	Ends    string         `json:"ends,omitempty"`
}

func (o *Operator) showOverride(r records.Override) Override {
	r.Prune(time.Now())
	l := o.Policy.Limit(r.Limit)
	return Override{r, l != nil && l.Identity == r.LimitIdentity}
}

// ListOverrides lists the numbers and blocks in force, for one limit or for all.
func (o *Operator) ListOverrides(ctx context.Context, limit string, p records.Page) (Page[Override], error) {
	return list(o, p.Size,
		func(s records.Store, size int) ([]records.Override, error) {
			return s.ListOverrides(ctx, limit, records.Page{After: p.After, Size: size})
		},
		func(r records.Override) (Override, string) { return o.showOverride(r), r.ID })
}

// SetOverride replaces a caller's numbers. What the caller has spent stays spent.
func (o *Operator) SetOverride(ctx context.Context, e Exception) (Override, error) {
	return o.changeOverride(ctx, "override.set", e, func(l *policy.Limit, term records.Term) (edit, error) {
		if e.Numbers == (policy.Numbers{}) {
			return nil, invalidf("give the new numbers: rate and burst for a bucket, limit and period for a window, or limit for concurrency")
		}
		for _, tier := range append([]string{""}, slices.Sorted(maps.Keys(l.Tiers))...) {
			rule, err := l.NewRule(tier, e.Numbers)
			if err != nil {
				return nil, invalidf("limit %q: %v", l.Name, err)
			}
			if l.Unit != policy.UnitTime && rule.Size > 0 && rule.Size < l.Hold {
				return nil, invalidf("limit %q holds %d for each call, which these numbers could never cover", l.Name, l.Hold)
			}
		}
		return func(r *records.Override) error { r.Numbers, r.Term = e.Numbers, term; return nil }, nil
	})
}

// Block refuses a caller wherever the limit applies.
func (o *Operator) Block(ctx context.Context, e Exception) (Override, error) {
	return o.changeOverride(ctx, "override.block", e, func(l *policy.Limit, term records.Term) (edit, error) {
		switch {
		case e.Numbers != policy.Numbers{}:
			return nil, invalidf("a block takes no numbers")
		case l.Shadow || l == o.Policy.Keys.Failures:
			return nil, invalidf("limit %q cannot keep a caller out; block the caller on a limit that its routes enforce", l.Name)
		}
		return func(r *records.Override) error { r.Block = &term; return nil }, nil
	})
}

// Unblock ends a block, and leaves the caller's numbers.
func (o *Operator) Unblock(ctx context.Context, t Target) (Override, error) {
	return o.changeOverride(ctx, "override.unblock", Exception{Target: t}, always(func(r *records.Override) error {
		if r.Prune(time.Now()); r.Block == nil {
			return Problemf(http.StatusNotFound, "that caller is not blocked")
		}
		r.Block = nil
		return nil
	}))
}

// Reset gives a caller a fresh balance.
func (o *Operator) Reset(ctx context.Context, t Target) (Override, error) {
	return o.changeOverride(ctx, "override.reset", Exception{Target: t}, always(func(r *records.Override) error { r.Resets++; return nil }))
}

// ClearOverride removes a caller's numbers and block.
func (o *Operator) ClearOverride(ctx context.Context, t Target) (Override, error) {
	return o.changeOverride(ctx, "override.clear", Exception{Target: t}, always(lift))
}

// ClearOverrideID is ClearOverride for a caller whose values are masked, or whose limit is gone.
func (o *Operator) ClearOverrideID(ctx context.Context, id, reason string) (Override, error) {
	if err := o.checkText("reason", reason, longestNote); err != nil {
		return Override{}, err
	}
	s, err := o.Records(false)
	if s == nil || !override.IsID(id) {
		return Override{}, cmp.Or(err, errNoOverride)
	}
	return o.storeOverride(ctx, s, o.Event("override.clear", id, map[string]string{"reason": reason}), lift)
}

var errNoOverride = Problemf(http.StatusNotFound, "there is no such override; weir override list shows those in force")

func lift(r *records.Override) error {
	if !r.Prune(time.Now()) {
		return errNoOverride
	}
	r.Numbers, r.Term, r.Block = policy.Numbers{}, records.Term{}, nil
	return nil
}

// An edit changes a stored override, and a proposal checks a request against its limit and returns its edit.
type (
	edit     func(*records.Override) error
	proposal func(*policy.Limit, records.Term) (edit, error)
)

func always(e edit) proposal {
	return func(*policy.Limit, records.Term) (edit, error) { return e, nil }
}

func (o *Operator) changeOverride(ctx context.Context, action string, e Exception, propose proposal) (Override, error) {
	l, err := o.findLimit(e.Limit)
	if err != nil {
		return Override{}, err
	}
	id, shown, err := o.nameCaller(ctx, l, e.Caller)
	ends, endsErr := parseEnd("ends", e.Ends, time.Now())
	change, changeErr := propose(l, records.Term{Reason: e.Reason, Ends: ends})
	if err := cmp.Or(err, endsErr, o.checkText("reason", e.Reason, longestNote), changeErr); err != nil {
		return Override{}, err
	}
	s, err := o.writable()
	if err != nil {
		return Override{}, err
	}
	e.Caller = shown
	return o.storeOverride(ctx, s, o.Event(action, id, e), func(r *records.Override) error {
		r.Limit, r.LimitIdentity, r.Caller = l.Name, l.Identity, shown
		return change(r)
	})
}

func (o *Operator) storeOverride(ctx context.Context, s records.Store, e records.Event, change edit) (Override, error) {
	r, err := s.UpdateOverride(ctx, e, e.Subject, func(r *records.Override) error {
		r.Updated = asStored(time.Now())
		return change(r)
	})
	if errors.Is(err, records.ErrTooManyOverrides) {
		err = Problemf(http.StatusConflict, "%v", err)
	}
	return o.showOverride(r), err
}

func (o *Operator) findLimit(name string) (*policy.Limit, error) {
	l := o.Policy.Limit(name)
	if l == nil {
		var names []string
		for _, l := range o.Policy.Limits {
			names = append(names, l.Name)
		}
		return nil, invalidf("there is no limit %.24q; the policy has %.400s", name, cmp.Or(strings.Join(names, ", "), "none"))
	}
	if l.Shape == meter.Random {
		return nil, invalidf("limit %q is random, and counts no callers", name)
	}
	return l, nil
}

// nameCaller also checks that an API key exists, since an override for a mistyped one would do nothing.
func (o *Operator) nameCaller(ctx context.Context, l *policy.Limit, values map[string]string) (id string, shown map[string]string, err error) {
	if id, shown, err = override.Name(o.Policy, l, values); err != nil {
		return "", nil, invalidf("%v", err)
	}
	for name, value := range shown {
		if err := o.checkText(name, value, longestName); err != nil {
			return "", nil, err
		}
	}
	usesKeys := slices.ContainsFunc(o.Policy.Routes, func(r *policy.Route) bool { return r.Auth == policy.AuthKey })
	onlyKeys := o.Policy.JWT == nil && o.Policy.Attributes[policy.AttrKey].Source == ""
	if key := values["key"]; usesKeys && key != "" && (onlyKeys || keys.IsID(key) || strings.HasPrefix(key, o.Policy.Keys.Prefix)) {
		_, err = o.Key(ctx, key)
	}
	return id, shown, err
}
