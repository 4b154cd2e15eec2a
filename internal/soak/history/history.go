// Package history holds what happened in a soak, and judges it. It reads no
// clock and does no I/O, so each check can be tried on a made-up history.
//
// Nothing here trusts the gateway's account of itself. A call was admitted if
// the upstream saw it, at some moment between its sending and its arrival, and a
// check fails only if no choice of those moments would pass. So a slow machine
// makes a check blunter, and never makes it wrong.
package history

import (
	"slices"
	"time"
)

// A History is the whole of one soak.
type History struct {
	Rules Rules
	// Calls are indexed by their ID.
	Calls  []*Call
	Runs   []Run
	Faults []Fault
	// Stalls are when the machine did not run the soak itself. Each counts as a freeze of every process.
	Stalls  []Span
	Probes  []Probe
	Samples []Sample
	// Before and After are the steady node at rest, on either side of the load.
	Before, After Sample
	Lives         []Life
	AccessLogs    []string
}

// Rules are what the policy promises.
type Rules struct {
	Allowances []Allowance
	Ceilings   []Ceiling
	// Lease is how long a slot outlasts its node's last word with Redis.
	Lease time.Duration
}

// A Kind is a kind of load. Each has a route of the same name.
type Kind string

// The kinds of load.
const (
	Plain  Kind = "plain"
	APIKey Kind = "api-key"
	Bucket Kind = "bucket"
	Window Kind = "window"
	Quota  Kind = "quota"
	Tokens Kind = "tokens"
	Time   Kind = "time"
	Slots  Kind = "slots"
	Crowd  Kind = "crowd"
	Stream Kind = "stream"
	Slow   Kind = "slow"
	Order  Kind = "order"
	Start  Kind = "run"
	Follow Kind = "follow"
)

// Kinds lists them all.
var Kinds = []Kind{Plain, APIKey, Bucket, Window, Quota, Tokens, Time, Slots, Crowd, Stream, Slow, Order, Start, Follow}

// A Span is a stretch of time.
type Span struct{ Began, Ended time.Time }

// Length is how long it lasted.
func (s Span) Length() time.Duration { return s.Ended.Sub(s.Began) }

func (s Span) meets(o Span) bool { return !s.Began.After(o.Ended) && !o.Began.After(s.Ended) }

// A Call is one request, as its caller and the upstream saw it.
type Call struct {
	Span
	ID, Node int
	Kind     Kind
	// Caller is whose allowance it spends, and Key its idempotency key.
	Caller, Key string
	// Cost is what it should be charged, in its limit's unit.
	Cost int
	// Probe reports that it is no part of the load, and may be one call too many.
	Probe bool

	// Status is 0 if no reply began. Code is that of a refusal.
	Status int
	Code   string
	// Refused and Replayed are the reply's Weir-Refused and Idempotent-Replayed.
	Refused, Replayed bool
	// Source is the call for which the upstream wrote the reply, and Sum is the checksum of its body.
	Source int
	Sum    uint32
	// Err says why the reply is not whole. With Unsent, there was no connection.
	Err    string
	Unsent bool
	// Left reports that the caller hung up or stopped reading on purpose.
	Left bool

	Visits []Visit
}

// Served reports a whole reply that is no refusal.
func (c *Call) Served() bool { return c.Err == "" && c.Status/100 == 2 }

func (c *Call) keyed() bool { return c.Kind == Order || c.Kind == Start || c.Kind == Follow }

// A Visit is a call's time at the upstream. It ends before the reply's last bytes are written.
type Visit struct {
	Span
	Sum uint32
	// Cut reports that the gateway went away first.
	Cut bool
}

// A Run is one follower's view of a run, over however many connections it took.
type Run struct {
	// Span lasts from the first attempt to start it.
	Span
	Key, ID string
	Events  []Event
	// Want is the data of the events that the upstream sends.
	Want []string
}

// An Event is one of a run's.
type Event struct{ ID, Name, Data string }

// A Mishap is a kind of fault.
type Mishap string

// The kinds of fault.
const (
	KillNode       Mishap = "kill a node"
	FreezeNode     Mishap = "freeze a node"
	DrainNode      Mishap = "drain a node"
	Reload         Mishap = "reload"
	BrokenReload   Mishap = "reload a broken file"
	SlowReaders    Mishap = "slow readers"
	FillNode       Mishap = "fill a node's disk"
	KillRedis      Mishap = "kill Redis"
	FreezeRedis    Mishap = "freeze Redis"
	KillPostgres   Mishap = "kill PostgreSQL"
	FreezePostgres Mishap = "freeze PostgreSQL"
	FillPostgres   Mishap = "fill PostgreSQL's disk"
)

// The faults of nodes, of each store, and all of them.
var (
	OfNodes    = []Mishap{KillNode, FreezeNode, DrainNode, Reload, BrokenReload, SlowReaders, FillNode}
	OfRedis    = []Mishap{KillRedis, FreezeRedis}
	OfPostgres = []Mishap{KillPostgres, FreezePostgres, FillPostgres}
	Mishaps    = slices.Concat(OfNodes, OfRedis, OfPostgres)
)

// A Fault lasts until what it broke has been mended.
type Fault struct {
	Span
	Mishap Mishap
	Node   int
	// Shown reports that the victim showed the fault, as by an exit status or a metric.
	Shown bool
}

const anyNode = -1

// recovery is how long the fleet may take to get over a fault that has ended.
const recovery = 2500 * time.Millisecond

// during returns the faults of the given kinds that, with their recovery, meet a span.
func (h *History) during(s Span, node int, mishaps ...Mishap) (faults []Fault) {
	s.Began = s.Began.Add(-recovery)
	for _, f := range h.Faults {
		if f.meets(s) && slices.Contains(mishaps, f.Mishap) && (node == anyNode || node == f.Node) {
			faults = append(faults, f)
		}
	}
	freezes := slices.ContainsFunc(mishaps, func(m Mishap) bool { return m == FreezeNode || m == FreezeRedis || m == FreezePostgres })
	for _, stall := range h.Stalls {
		if freezes && stall.meets(s) {
			faults = append(faults, Fault{Span: stall})
		}
	}
	return faults
}

func (h *History) hit(s Span, node int, mishaps ...Mishap) bool {
	return len(h.during(s, node, mishaps...)) > 0
}

// A Probe is an attempt, after the load, to take one slot more than there are.
type Probe struct {
	Of    string
	Slots int
	Calls []*Call
}

// A Sample is what the steady node was using at one moment.
type Sample struct{ Heap, Resident, Goroutines, Files float64 }

// A Life is one process of a node.
type Life struct {
	Node int
	// Ordered reports that it ran until it was told to end, and Killed that SIGKILL told it.
	Ordered, Killed bool
	Exit            int
	Log             string
}
