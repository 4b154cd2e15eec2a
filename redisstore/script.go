package redisstore

import (
	"context"
	_ "embed" // for the script
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/meter"
)

//go:embed decide.lua
var source string

// A kind is what an operation does. The script has the same numbers.
type kind uint8

const (
	take kind = iota + 1
	// shadow takes, but lets the rest of the request through if it cannot.
	shadow
	look
	// settle and renew are chores: nobody waits for them, and they have no answer.
	settle
	renew
)

// An op is one operation on one key.
type op struct {
	key
	kind   kind
	rule   *meter.Rule
	amount int64
	// mark is the id of a lease, or the end of the window that a settlement belongs to.
	mark int64
	// charge is its place in the request, and settled is for [refusals].
	charge  int32
	settled uint32

	// The answer is the state after the operation, at the store's time now, which is zero until then.
	taken bool
	state meter.State
	now   meter.Instant
}

// undo returns the settlement that gives back what o took.
func (o op) undo() op {
	o.kind, o.amount = settle, -o.amount
	if o.rule.Shape == meter.Window {
		o.mark = int64(o.state.At)
	}
	return o
}

// A script is one call of decide.lua: the chores and calls of a batch that share a hash tag.
type script struct {
	*redis.Cmd
	tag     uint16
	chores  []op
	calls   []*call
	receipt receipt
	// from is the earliest time at which it may admit, on the store's clock.
	from meter.Instant
	// void is set for a doubt. It is when the receipt may be gone, so that the doubt must do nothing.
	void meter.Instant
}

// NoRetry keeps the client from sending the script again when its reply is lost.
func (*script) NoRetry() bool { return true }

// An encoder writes scripts, and keeps its buffers from one to the next.
type encoder struct {
	layout layout
	lease  time.Duration

	from, till meter.Instant
	// places and offsets say where the script finds each key and each rule, counting from 1.
	places  map[key]uint16
	offsets map[*meter.Rule]uint32
	// The input is head, which is the header and the rules, and then ops.
	head, ops []byte
	// names has the names of the keys, and ends says where each stops.
	names []byte
	ends  []int
	// run is the last operation, if it was a whole request, and final is the place of its last key.
	run   *op
	final uint16
}

func newEncoder(l layout, lease time.Duration) encoder {
	return encoder{layout: l, lease: lease, places: map[key]uint16{}, offsets: map[*meter.Rule]uint32{}}
}

// encode prepares s to admit if the store's clock is between from and till. verb
// and body are EVAL and the source, or EVALSHA and its hash.
func (e *encoder) encode(s *script, verb, body any, from, till meter.Instant) {
	clear(e.places)
	clear(e.offsets)
	calls := s.calls
	if s.isDoubt() {
		calls, till = nil, 0
	}
	s.from, e.from, e.till, e.run = from, from, till, nil
	e.head, e.names, e.ops, e.ends = appendNumbers(e.head[:0], 0, 0, 0, 0, 0, 0), e.names[:0], e.ops[:0], e.ends[:0]
	for i := range s.chores {
		e.add(&s.chores[i], false)
	}
	for _, c := range calls {
		for i := range c.ops {
			e.add(&c.ops[i], i+1 < len(c.ops))
		}
		if e.run = nil; len(c.ops) == 1 {
			e.run = &c.ops[0]
		}
	}
	var serial int64
	if s.receipt.book != 0 {
		e.names = e.layout.appendReceipt(e.names, s.tag, s.receipt.book)
		e.ends, serial = append(e.ends, len(e.names)), s.receipt.serial
	}
	// This takes the place of the zeros.
	appendNumbers(e.head[:0], serial, int64(s.void), int64(from), int64(e.till), e.lease.Microseconds(), int64(len(e.head)+1))

	text, start, keys := string(e.names)+string(e.head)+string(e.ops), 0, len(e.ends)
	e.ends = append(e.ends, len(text))
	args := append(make([]any, 0, keys+4), verb, body, keys)
	parts := make([]string, keys+1) // an argument that is a pointer needs no allocation of its own
	for i, end := range e.ends {
		parts[i], start = text[start:end], end
		args = append(args, &parts[i])
	}
	args[3] = parts[0] // the client finds the shard by it
	s.Cmd = redis.NewCmd(context.Background(), args...)
	s.SetFirstKeyPos(3)
}

// opSize is the bytes of an operation: kind, more, first key, final key, rule, amount and mark.
const opSize = 1 + 1 + 2 + 2 + 4 + 8 + 8

// add appends an operation. more says that the next one belongs to the same request.
// Requests that differ only in their one key, and whose keys follow one another, share an operation.
func (e *encoder) add(o *op, more bool) {
	place := e.places[o.key]
	if place == 0 {
		e.names = e.layout.appendName(e.names, o.key)
		e.ends = append(e.ends, len(e.names))
		place = uint16(len(e.ends))
		e.places[o.key] = place
	}
	run, follows := e.run, place == e.final+1
	if e.run, e.final = nil, place; run != nil && follows && !more &&
		run.kind == o.kind && run.rule == o.rule && run.amount == o.amount && run.mark == o.mark {
		binary.LittleEndian.PutUint16(e.ops[len(e.ops)-opSize+4:], place)
		return
	}
	offset := e.offsets[o.rule]
	if offset == 0 {
		offset = uint32(len(e.head) + 1)
		e.offsets[o.rule] = offset
		e.head, e.till = appendRule(e.head, o.rule, e.from, e.till)
	}
	var next byte
	if more {
		next = 1
	}
	e.ops = binary.LittleEndian.AppendUint16(append(e.ops, byte(o.kind), next), place)
	e.ops = binary.LittleEndian.AppendUint16(e.ops, place)
	e.ops = appendNumbers(binary.LittleEndian.AppendUint32(e.ops, offset), o.amount, o.mark)
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

// appendRule writes a rule. The script knows no calendar, so such a window comes
// with each end that the store's clock may need; if there are too many, till comes forward.
func appendRule(b []byte, r *meter.Rule, from, till meter.Instant) ([]byte, meter.Instant) {
	const maxBoundaries = 512
	count, grain := r.Count, int64(0)
	var boundaries []int64
	if r.Shape == meter.Window {
		count = windowMark(r)
		switch r.Align {
		case meter.FirstUse:
			grain = time.Millisecond.Microseconds()
		case meter.Epoch:
			grain = r.Period
		default:
			end := from
			for end <= till && len(boundaries) < maxBoundaries {
				end = r.WindowEnd(end)
				boundaries = append(boundaries, int64(end))
			}
			till = min(till, end-1)
		}
	}
	b = appendNumbers(append(b, byte(r.Shape)), r.Size, count, r.Per, r.Step, r.Top, r.Period, grain)
	return appendNumbers(binary.LittleEndian.AppendUint16(b, uint16(len(boundaries))), boundaries...), till
}

// windowMark is stored where a bucket has its rate, so that the script notices new numbers.
func windowMark(r *meter.Rule) int64 {
	sum := counter.Sum(r.Zone.String(), string(appendNumbers(make([]byte, 0, 32), r.Size, r.Period, int64(r.Months), int64(r.Align))))
	return int64(binary.LittleEndian.Uint64(sum[:]) >> 11)
}

var (
	errUntimely = errors.New("the store's clock was not where this node expected it")
	errGarbled  = errors.New("the reply is not one that the script gives")
)

// decode reads a reply's answers into the calls, and returns the store's time. After
// errUntimely the settlements were applied, and nothing else was.
func decode(reply string, calls []*call) (meter.Instant, error) {
	// An answer is a state, as the script lays it out, or only its head.
	const header, head, whole, headOnly = 16, 15, 44, 2
	if len(reply) < header {
		return 0, errGarbled
	}
	now, rest := meter.Instant(field(reply, 1, 7)), reply[header:]
	if now == 0 || now > meter.LastInstant {
		return 0, errGarbled
	} else if reply[0] == 1 {
		return now, errUntimely
	}
	for _, c := range calls {
		for i := range c.ops {
			size, part, level := head, int64(0), int64(0)
			switch {
			case len(rest) >= head && rest[0] == headOnly:
			case len(rest) >= whole:
				size, part, level = whole, field(rest, 22, 7), field(rest, 29, 2)
			default:
				return 0, errGarbled
			}
			o, units, at := &c.ops[i], field(rest, 1, 7), meter.Instant(field(rest, 8, 7))
			if ended := o.rule.Shape == meter.Window && at != 0 && at <= now; ended || !o.rule.CanOwe(units, part, at, level) {
				return 0, errGarbled
			}
			o.now, o.taken = now, rest[0] != 0
			o.state, rest = o.rule.Owing(units, part, at, level), rest[size:]
		}
	}
	if rest != "" {
		return 0, errGarbled
	}
	return now, nil
}

// field reads the unsigned number in s[at:at+size], which ends eight bytes or more into s.
func field(s string, at, size int) int64 {
	return int64(binary.LittleEndian.Uint64([]byte(s[at+size-8:at+size])) >> (64 - 8*size))
}
