package history

import (
	"slices"
	"strings"
	"testing"
)

// A twist changes the healthy story. The check must then fail with want, or else pass if want is empty.
type twist struct {
	name, want string
	change     func(*story)
}

func try(t *testing.T, check func(*History, *Verdict), twists []twist) {
	for _, tw := range twists {
		t.Run(tw.name, func(t *testing.T) {
			s, v := healthy(), new(Verdict)
			tw.change(s)
			check(&s.History, v)
			if got := strings.Join(v.Failures, "\n"); !strings.Contains(got, tw.want) || tw.want == "" && got != "" {
				t.Errorf("want %q, got:\n%v", tw.want, v)
			}
		})
	}
}

func TestAHealthyHistoryPassesEveryCheckAndAnEmptyOneNone(t *testing.T) {
	s := healthy()
	for _, v := range s.Judge() {
		if len(v.Failures) > 0 || !strings.HasPrefix(v.String(), "ok") {
			t.Error(v)
		}
	}
	for _, v := range (&History{Rules: s.Rules}).Judge() {
		if !strings.HasPrefix(v.String(), "FAIL") {
			t.Error(v)
		}
	}
}

func TestAdmissions(t *testing.T) {
	try(t, checkAdmissions, []twist{
		{"one over the burst", "bucket: a took 4.0 of 3", func(s *story) { s.serve(Bucket, 1, 2) }},
		{"a token before its time", "took 3.5 of 3", func(s *story) { s.serve(Bucket, 1.5, 2) }},
		{"a token on time", "", func(s *story) { s.serve(Bucket, 2, 3) }},
		{"a refill that is a tenth too fast", "bucket: a took", func(s *story) {
			for i := range 50 {
				s.serve(Bucket, calm+0.9*float64(i), 99)
			}
		}},
		{"idle time saved beyond the burst", "took 4.0 of 3", func(s *story) { s.serveMany(4, Bucket, calm, calm+1) }},
		{"calls that a slow machine bunched up", "", func(s *story) {
			for i, c := range s.serveMany(6, Bucket, calm+6, calm+7) {
				c.Began = at(calm + float64(i))
			}
		}},
		{"an outage excuses nothing", "took 4.0 of 3", func(s *story) { s.serveMany(4, Bucket, during(KillRedis), 999) }},
		{"a call whose caller got no reply", "took 4.0 of 3", func(s *story) { s.serve(Bucket, 1, 2).Err = "EOF" }},
		{"another caller's bucket", "", func(s *story) { s.serve(Bucket, 1, 2).Caller = "b" }},
		{"one over the window", "took 3.0 of 2", func(s *story) { s.serve(Window, 9, 11) }},
		{"the next window", "", func(s *story) { s.serveMany(2, Window, 10, 11) }},
		{"a call on its way as a window ends", "", func(s *story) { s.serve(Window, 10, 11).Began = at(9) }},
		{"a quota that was forgotten", "took 101.0 of 100", func(s *story) { s.serve(Tokens, 800, 801) }},
		{"one over the slots", "slots: a ran 3 at once", func(s *story) { s.serve(Slots, 1.9, 3).Node = 1 }},
		{"a slot handed on", "", func(s *story) { s.serve(Slots, 2, 3) }},
		{"an upstream slow to learn of a hang-up", "", func(s *story) {
			c := s.serve(Slots, 0, 2)
			c.Ended, c.Visits[0].Cut = at(0.5), true
		}},
		{"a lease not renewed", "ran 3 at once", func(s *story) {
			s.serveMany(2, Slots, calm, calm+15)
			s.serve(Slots, calm+12, calm+13)
		}},
		{"a lease that a long outage ended", "", func(s *story) {
			s.serveMany(2, Slots, calm, calm+15)
			s.serve(Slots, calm+12, calm+13)
			s.Faults = append(s.Faults, Fault{Span: span(calm, calm+11), Mishap: FreezeRedis})
		}},
		{"one over a node's capacity", "node 0 ran 3 at once", func(s *story) { s.serve(Crowd, 1, 2).Caller = "b" }},
		{"another node's capacity", "", func(s *story) { s.serve(Crowd, 1, 2).Node = 1 }},
		{"a limit never reached", "too little work", func(s *story) { s.Rules.Allowances[0].Size = 100 }},
	})
}

func TestOnce(t *testing.T) {
	unknown := func(s *story, when float64) { s.refuse(Order, when, 409, "outcome_unknown").Key = "k" }
	try(t, checkOnce, []twist{
		{"a key run again", "key first ran 2 times", func(s *story) { s.serve(Order, calm, calm+1).Key = "first" }},
		{"a key run again after a kill", "key k ran 2 times", func(s *story) {
			for _, c := range s.serveMany(2, Order, during(KillNode), during(KillNode)+1) {
				c.Key, c.Err = "k", "EOF"
			}
		}},
		{"a call sent twice", "reached the upstream 2 times", func(s *story) {
			c := s.serve(Plain, calm, calm+1)
			c.Visits = append(c.Visits, c.Visits[0])
		}},
		{"a refusal that ran", "its reply says that it did not", func(s *story) { s.serve(Plain, calm, calm+1).Refused = true }},
		{"a replay that differs", "did not get the reply", func(s *story) {
			_, replay := s.order("k", calm)
			replay.Sum++
		}},
		{"a replay of another key", "did not get the reply", func(s *story) {
			_, replay := s.order("k", calm)
			replay.Key = "other"
		}},
		{"another call's reply", "did not get the reply", func(s *story) {
			c := s.serve(Plain, calm, calm+1)
			c.Source, c.Sum = 0, 0
		}},
		{"unknown for no reason", "no fault explains", func(s *story) { unknown(s, calm) }},
		{"unknown after a drain", "no fault explains", func(s *story) { unknown(s, during(DrainNode)) }},
		{"unknown after a kill", "", func(s *story) { unknown(s, during(KillNode)) }},
		{"unknown after it was delivered", "and then forgotten", func(s *story) {
			s.order("k", during(KillPostgres))
			unknown(s, during(KillPostgres)+5)
		}},
	})
}

func TestRuns(t *testing.T) {
	try(t, checkRuns, []twist{
		{"an event lost", "did not end with", func(s *story) { s.follow("k", calm, "run.completed", "x") }},
		{"no end", "did not end with", func(s *story) { s.follow("k", during(KillNode), "usage", "x", "y") }},
		{"an id repeated", "skips or repeats", func(s *story) { s.follow("k", calm, "run.completed", "x", "y").Events[1].ID = "1" }},
		{"two runs for a key", "two followers", func(s *story) { s.follow("first", 1, "run.completed", "x", "y").ID = "other" }},
		{"two ends of a run", "two followers", func(s *story) { s.follow("first", during(KillNode), "run.failed", "x", "y") }},
		{"failed by a drain", "no fault explains", func(s *story) { s.follow("k", during(DrainNode), "run.failed", "x") }},
		{"failed by a kill", "", func(s *story) { s.follow("k", during(KillNode), "run.failed", "x") }},
	})
}

func TestDrops(t *testing.T) {
	const dropped = " call "
	cut := func(kind Kind, when float64) func(*story) { return func(s *story) { s.cut(kind, when, when+1) } }
	unavailable := func(kind Kind, when float64) func(*story) {
		return func(s *story) { s.refuse(kind, when, 503, "limiter_unavailable") }
	}
	stalled := func(change func(*story)) func(*story) {
		return func(s *story) {
			s.Stalls = append(s.Stalls, span(calm-1, calm))
			change(s)
		}
	}
	try(t, checkDrops, []twist{
		{"cut for no reason", dropped, cut(Plain, calm)},
		{"cut by a reload", dropped, cut(Stream, during(Reload))},
		{"cut by a broken file", dropped, cut(Stream, during(BrokenReload))},
		{"cut by a drain", dropped, cut(Stream, during(DrainNode))},
		{"a keyed call cut by a drain", dropped, cut(Order, during(DrainNode))},
		{"a follower sent on by a drain", "", cut(Follow, during(DrainNode))},
		{"cut by a kill", "", cut(Plain, during(KillNode))},
		{"cut by another node's kill", dropped, func(s *story) { s.cut(Plain, during(KillNode), during(KillNode)).Node = 1 }},
		{"cut by a full disk", dropped, cut(Plain, during(FillNode))},
		{"no connection in a reload", dropped, func(s *story) { s.cut(Plain, during(Reload), during(Reload)).Unsent = true }},
		{"no connection in a drain", "", func(s *story) { s.cut(Plain, during(DrainNode), during(DrainNode)).Unsent = true }},
		{"no route in a reload", dropped, func(s *story) { s.refuse(Plain, during(Reload), 404, "no_route") }},
		{"refused in a reload", dropped, unavailable(Bucket, during(Reload))},
		{"refused in a drain", dropped, unavailable(Bucket, during(DrainNode))},
		{"a closed limit in an outage", "", unavailable(Bucket, during(KillRedis))},
		{"a closed limit long after it", dropped, unavailable(Bucket, during(KillRedis)+6)},
		{"a closed limit in the other store's outage", dropped, unavailable(Bucket, during(KillPostgres))},
		{"an open limit in an outage", dropped, unavailable(Plain, during(KillRedis))},
		{"a closed limit in a stall", "", stalled(unavailable(Bucket, calm))},
		{"cut in a stall", dropped, stalled(cut(Plain, calm))},
		{"nothing running at a drain", "too little work", func(s *story) {
			s.Faults = slices.DeleteFunc(s.Faults, func(f Fault) bool { return f.Mishap == DrainNode })
		}},
	})
}

func TestSlots(t *testing.T) {
	try(t, checkSlots, []twist{
		{"one leaked", "let 2 calls run at once, and should have 3", func(s *story) { s.probe(3, 2) }},
		{"one freed twice", "let 4 calls run at once, and should have 3", func(s *story) { s.probe(3, 4) }},
		{"taken in turn", "let 1 calls run at once", func(s *story) { s.Probes[0].Calls[1].Visits[0].Span = span(901, 902) }},
	})
}

func TestLevels(t *testing.T) {
	growing := func(add func(*Sample, float64)) func(*story) { return func(s *story) { s.grow(add) } }
	try(t, checkLevels, []twist{
		{"heap", "heap, MiB rose", growing(func(s *Sample, p float64) { s.Heap += 8 * mebibyte * p })},
		{"resident", "resident, MiB rose", growing(func(s *Sample, p float64) { s.Resident += 40 * mebibyte * p })},
		{"goroutines", "goroutines rose", growing(func(s *Sample, p float64) { s.Goroutines += 60 * p })},
		{"files", "open files rose", growing(func(s *Sample, p float64) { s.Files += 60 * p })},
		{"warming up", "", growing(func(s *Sample, p float64) { s.Heap += 100 * mebibyte * min(p, 0.25) })},
		{"a late peak", "", func(s *story) { s.Samples[99].Goroutines = 1000 }},
		{"goroutines at rest", "11 goroutines were left", func(s *story) { s.After.Goroutines += 11 }},
		{"no sample at rest", "no metrics", func(s *story) { s.After = Sample{} }},
	})
}

func TestNodes(t *testing.T) {
	lived := func(life Life) func(*story) { return func(s *story) { s.Lives = append(s.Lives, life) } }
	try(t, checkNodes, []twist{
		{"a crash", "ended by itself", lived(Life{Exit: 2})},
		{"a drain that failed", "drained with status 1", lived(Life{Ordered: true, Exit: 1})},
		{"a panic that was survived", "logged: http: panic", lived(Life{Ordered: true, Log: "ready\nhttp: panic serving\n"})},
		{"a torn line", "", func(s *story) { s.AccessLogs[0] += `{"weir":1,"ti` + "\n" }},
		{"a line spoilt by a torn one", "joined two lines", func(s *story) { s.AccessLogs[0] += `{"weir":1,"ti{"weir":1}` + "\n" }},
	})
}

func TestWork(t *testing.T) {
	killRedis := slices.Index(Mishaps, KillRedis)
	try(t, checkWork, []twist{
		{"a fault with no effect", `no "kill Redis" took effect`, func(s *story) { s.Faults[killRedis].Shown = false }},
		{"a fault that only callers saw", "", func(s *story) {
			s.Faults[killRedis].Shown = false
			s.refuse(Bucket, during(KillRedis), 503, "limiter_unavailable")
		}},
		{"one reload of two ignored", "reload at", func(s *story) { s.Faults = append(s.Faults, Fault{Mishap: Reload}) }},
		{"a kind never served", "no quota call was served", func(s *story) { s.Calls[slices.Index(Kinds, Quota)].Status = 429 }},
	})
}
