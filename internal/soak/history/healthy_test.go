package history

import (
	"fmt"
	"slices"
	"time"
)

// A story is a made-up history. Its times are in seconds.
type story struct{ History }

func at(seconds float64) time.Time {
	return time.Unix(1_800_000_000, 0).Add(time.Duration(seconds * float64(time.Second)))
}

func span(from, to float64) Span { return Span{at(from), at(to)} }

// call adds a call to node 0 that has had no answer.
func (s *story) call(kind Kind, from, to float64) *Call {
	c := &Call{Span: span(from, to), ID: len(s.Calls), Kind: kind, Caller: "a", Cost: 1, Source: -1}
	s.Calls = append(s.Calls, c)
	return c
}

// serve adds a call that the upstream had from beginning to end.
func (s *story) serve(kind Kind, from, to float64) *Call {
	c := s.call(kind, from, to)
	c.Status, c.Source, c.Sum = 200, c.ID, uint32(c.ID)
	c.Visits = []Visit{{Span: c.Span, Sum: c.Sum}}
	return c
}

func (s *story) serveMany(n int, kind Kind, from, to float64) (calls []*Call) {
	for range n {
		calls = append(calls, s.serve(kind, from, to))
	}
	return calls
}

func (s *story) refuse(kind Kind, when float64, status int, code string) *Call {
	c := s.call(kind, when, when)
	c.Status, c.Code, c.Refused = status, code, true
	return c
}

func (s *story) cut(kind Kind, from, to float64) *Call {
	c := s.call(kind, from, to)
	c.Err = "EOF"
	return c
}

// order adds a keyed call and its replay on another node.
func (s *story) order(key string, when float64) (first, replay *Call) {
	first, replay = s.serve(Order, when, when+1), s.call(Order, when+2, when+3)
	first.Key, replay.Key = key, key
	replay.Node, replay.Status, replay.Replayed, replay.Source, replay.Sum = 1, 200, true, first.ID, first.Sum
	return first, replay
}

// follow adds a follower of a run whose upstream sends x and y. It sees the given data, and then the last event.
func (s *story) follow(key string, when float64, last string, data ...string) *Run {
	r := Run{Span: span(when, when+1), Key: key, ID: "id-" + key, Want: []string{"x", "y"}}
	for _, d := range data {
		r.Events = append(r.Events, Event{fmt.Sprint(len(r.Events) + 1), "delta", d})
	}
	r.Events = append(r.Events, Event{ID: fmt.Sprint(len(r.Events) + 1), Name: last})
	s.Runs = append(s.Runs, r)
	return &s.Runs[len(s.Runs)-1]
}

func (s *story) probe(slots, taken int) {
	calls := s.serveMany(taken, Stream, 900, 901)
	for _, c := range calls {
		c.Probe = true
	}
	s.Probes = append(s.Probes, Probe{"a pool", slots, calls})
}

// grow adds to each sample in turn, with 0 for the first and nearly 1 for the last.
func (s *story) grow(add func(s *Sample, progress float64)) {
	for i := range s.Samples {
		add(&s.Samples[i], float64(i)/float64(len(s.Samples)))
	}
}

// calm is a time with no fault and no call.
const calm = 50.0

// during is a time one second into the healthy story's fault of that kind. Each lasts 3 s, and hits node 0.
func during(m Mishap) float64 { return 101 + 20*float64(slices.Index(Mishaps, m)) }

// healthy passes every check, with each limit taken to its brim.
func healthy() *story {
	s := new(story)
	s.Rules = Rules{
		Allowances: []Allowance{{Kind: Bucket, Size: 3, Rate: 1}, {Kind: Window, Size: 2, Period: 10 * time.Second}, {Kind: Tokens, Size: 100}},
		Ceilings:   []Ceiling{{Kind: Slots, Slots: 2}, {Kind: Crowd, Slots: 2, PerNode: true}},
		Lease:      10 * time.Second,
	}
	for _, m := range Mishaps {
		s.Faults = append(s.Faults, Fault{Span: span(during(m)-1, during(m)+2), Mishap: m, Shown: true})
	}
	for _, kind := range Kinds {
		s.serve(kind, 1, 2)
	}
	s.serveMany(2, Bucket, 1, 2)
	s.serve(Window, 1, 2)
	s.serve(Tokens, 1, 2).Cost = 99
	s.serve(Slots, 1, 2)
	s.serve(Crowd, 1, 2)
	for _, kind := range []Kind{Bucket, Window, Tokens, Slots} {
		s.refuse(kind, 1.5, 429, "rate_limited")
	}
	s.refuse(Crowd, 1.5, 503, "overloaded")
	s.serve(Plain, 1, 2).Left = true
	s.serve(Plain, during(Reload), during(Reload)+1)
	s.serve(Plain, during(DrainNode)-2, during(DrainNode))
	s.order("first", 1)
	s.follow("first", 1, "run.completed", "x", "y")
	s.probe(2, 2)
	s.Before = Sample{Heap: 5 * mebibyte, Resident: 40 * mebibyte, Goroutines: 30, Files: 30}
	s.After, s.Samples = s.Before, slices.Repeat([]Sample{s.Before}, 100)
	s.Lives = []Life{{Ordered: true}, {Ordered: true, Killed: true, Exit: -1}}
	s.AccessLogs = []string{`{"weir":1}` + "\n"}
	return s
}
