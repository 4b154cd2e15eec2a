package decide

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json/v2"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/reply"
)

// A ticket begins with its kind and the version of its form.
const (
	keptPrefix    = "wk1_"
	carriedPrefix = "wc1_"
)

// What issuing and redeeming take from a ticket's mark. Together they fill it.
const issuing, redeeming = 1, 2

// marks is the limit that vouches for carried tickets. Its Per spreads them over a cluster.
var marks = &policy.Limit{
	Name: "tickets", Identity: "tickets|mark", Per: []*policy.Attribute{{Name: "ticket"}},
	Shape: meter.Window, Unit: policy.UnitRequests, OnFailure: policy.Open,
}

// tickets issues and redeems them.
type tickets struct {
	engine *engine.Engine

	mu   sync.Mutex
	kept map[string]kept
}

// kept is a ticket whose charges stay on this node.
type kept struct {
	*engine.Ticket
	issued time.Time
	expiry *time.Timer
}

// carried is a ticket whose text holds its charges.
type carried struct {
	ID      string          `json:"id"`
	Issued  int64           `json:"at"`
	Charges []carriedCharge `json:"c"`
}

type carriedCharge struct {
	Identity string        `json:"l"`
	Key      []byte        `json:"k"`
	Rule     [8]int64      `json:"r"`
	Amount   int64         `json:"a"`
	Window   meter.Instant `json:"w,omitzero"`
	Lease    uint64        `json:"s,omitzero"`
	Fixed    bool          `json:"f,omitzero"`
}

func newTickets(e *engine.Engine) *tickets { return &tickets{engine: e, kept: map[string]kept{}} }

// leaseForTicket has a shared store keep t's slots for a ticket's life, and not for as long as this node renews them.
func leaseForTicket(p *policy.Policy, t *engine.Ticket) {
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Rule.Shape == meter.Concurrency && p.Counters.URL != "" {
			leased := *c.Rule
			leased.Period, c.Rule = p.Decide.TicketTTL.Microseconds(), &leased
		}
	}
}

// issue returns the text that redeems an admitted ticket. With no room for it, it refunds the ticket and returns "".
func (ts *tickets) issue(ctx context.Context, p *policy.Policy, t *engine.Ticket) string {
	if p.Counters.URL != "" && !slices.ContainsFunc(t.Terms, func(term engine.Term) bool { return term.Local }) {
		if text := carry(t); ts.mark(ctx, p, text, issuing).Taken {
			return text
		}
	}
	for i := range t.Charges { // a short value may be a piece of a long URL or header
		c := &t.Charges[i]
		c.Key, c.Anchor = strings.Clone(c.Key), strings.Clone(c.Anchor)
	}
	text := keptPrefix + rand.Text()
	ts.mu.Lock()
	room := len(ts.kept) < p.Decide.MaxTickets
	if room {
		ts.kept[text] = kept{t, time.Now(), time.AfterFunc(p.Decide.TicketTTL, func() { ts.expire(text) })}
	}
	ts.mu.Unlock()
	if !room {
		ts.engine.Refund(t)
		return ""
	}
	return text
}

// redeem returns a ticket's charges and when they were taken, once.
func (ts *tickets) redeem(ctx context.Context, p *policy.Policy, text string) (*engine.Ticket, time.Time, *reply.Refusal) {
	if k, ok := ts.take(text); ok {
		return k.Ticket, k.issued, nil
	}
	if c, ok := parseCarried(text); ok && p.Counters.URL != "" {
		switch mark := ts.mark(ctx, p, text, redeeming); {
		case mark.Verdict == meter.Unknown:
			return nil, time.Time{}, &reply.Refusal{Code: reply.LimiterUnavailable, Detail: "The counters cannot be reached. Settle again later."}
		case mark.Taken && mark.Remaining == 0:
			return c.ticket(p), time.UnixMicro(c.Issued), nil
		}
	} else if !ok && !strings.HasPrefix(text, keptPrefix) {
		return nil, time.Time{}, reply.Invalid("The ticket must be one that /v1/admit gave, whole.")
	}
	return nil, time.Time{}, &reply.Refusal{
		Code: reply.InvalidRequest, Status: http.StatusConflict, Detail: "The ticket is already settled, has expired, or was never issued.",
	}
}

func (ts *tickets) mark(ctx context.Context, p *policy.Policy, text string, amount int64) *counter.Charge {
	var t engine.Ticket
	c, _ := t.Append(marks, policy.Open)
	c.Key, c.Anchor, c.Amount = text, text, amount
	c.Rule, _ = meter.NewWindow(issuing+redeeming, meter.Period{Length: p.Decide.TicketTTL}) // the loader has checked it
	ts.engine.Admit(ctx, &t)
	return c
}

func (ts *tickets) take(text string) (kept, bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	k, ok := ts.kept[text]
	if ok {
		delete(ts.kept, text)
		k.expiry.Stop()
	}
	return k, ok
}

// expire frees a ticket's slots, and lets its holds stand as its cost.
func (ts *tickets) expire(text string) {
	if k, ok := ts.take(text); ok {
		ts.engine.Settle(k.Ticket, engine.Ending{Cut: true})
	}
}

func (ts *tickets) close() {
	ts.mu.Lock()
	texts := slices.Collect(maps.Keys(ts.kept))
	ts.mu.Unlock()
	for _, text := range texts {
		ts.expire(text)
	}
}

func carry(t *engine.Ticket) string {
	out := carried{ID: rand.Text(), Issued: time.Now().UnixMicro()}
	for i := range t.Charges {
		if c := &t.Charges[i]; c.Taken {
			r := c.Rule
			out.Charges = append(out.Charges, carriedCharge{
				Identity: c.Limit.Identity, Key: []byte(c.ConcealedKey()),
				Rule:   [...]int64{r.Size, r.Count, r.Per, r.Step, r.Top, r.Period, int64(r.Months), int64(r.Align)},
				Amount: c.Amount, Window: c.Window, Lease: c.Lease, Fixed: t.Terms[i].Fixed,
			})
		}
	}
	text, _ := json.Marshal(&out) // it holds only numbers and names
	return carriedPrefix + base64.RawURLEncoding.EncodeToString(text)
}

// parseCarried checks only the form. Nothing in it is believed until the mark vouches for it.
func parseCarried(text string) (c carried, ok bool) {
	text, ok = strings.CutPrefix(text, carriedPrefix)
	data, err := base64.RawURLEncoding.DecodeString(text)
	return c, ok && err == nil && json.Unmarshal(data, &c) == nil
}

// ticket leaves out a limit that has since been removed or has started afresh.
func (c *carried) ticket(p *policy.Policy) *engine.Ticket {
	t := new(engine.Ticket)
	for _, was := range c.Charges {
		name, _, _ := strings.Cut(was.Identity, "|")
		l, n := p.Limit(name), was.Rule
		if l == nil || l.Identity != was.Identity {
			continue
		}
		charge, term := t.Append(l, l.OnFailure)
		charge.Rule = &meter.Rule{Shape: l.Shape, Size: n[0], Count: n[1], Per: n[2], Step: n[3], Top: n[4], Period: n[5], Months: int(n[6]), Align: meter.Align(n[7])}
		if charge.Rule.Align == meter.Calendar {
			charge.Rule.Zone = cmp.Or(l.Rule.Zone, time.UTC)
		}
		charge.Key, charge.Amount, charge.Window, charge.Lease = string(was.Key), was.Amount, was.Window, was.Lease
		charge.Taken, term.Fixed = true, was.Fixed
	}
	return t
}
