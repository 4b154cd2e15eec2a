package meter

import (
	"testing"
	"time"
	_ "time/tzdata"
)

func must(r *Rule, err error) *Rule {
	if err != nil {
		panic(err)
	}
	return r
}

func after(d time.Duration) Instant { return origin + Instant(d.Microseconds()) }

func take(r *Rule, s *State, now Instant, cost int64) (o Outcome) {
	*s = r.Advance(*s, now)
	r.Take(s, now, cost, &o)
	return o
}

func TestSustainedPressureGrowsTheRateTenfoldInHalfAnHourAndIdlenessUndoesIt(t *testing.T) {
	const ms = 1000
	burst := (8 * time.Hour).Microseconds()
	r := must(NewBucket(Rate{1000 * ms, time.Second}, burst, &Growth{Rate{5 * ms, time.Second}, Rate{10_000 * ms, time.Second}}))
	var s State
	take(r, &s, origin, burst/2)
	for i := range int64(2000) {
		now := after(time.Duration(i) * time.Second)
		s = r.Advance(s, now)
		if got, want := r.PerSecond(s.Level), min(1000+5*i, 10_000)*ms; got != want {
			t.Fatalf("%d s after crossing half the rate is %d, want %d", i, got, want)
		}
		s = r.Adjust(s, now, 11_000*ms, 0)
	}
	if s = r.Advance(s, after(2500*time.Second)); r.PerSecond(s.Level) != 10_000*ms || r.Idle(s) {
		t.Fatalf("the rate fell before the balance was over three quarters: %+v", s)
	}
	if s = r.Advance(s, after(3*time.Hour)); r.PerSecond(s.Level) != 1000*ms || !r.Idle(s) {
		t.Fatalf("after idle hours: %+v", s)
	}
}

func TestSettlementGoesOnlyToTheWindowThatAdmitted(t *testing.T) {
	r := must(NewWindow(100, Period{Length: time.Minute}))
	var s State
	first := take(r, &s, origin, 10)
	s = r.Adjust(s, origin, 500, first.Window)
	if o := take(r, &s, after(time.Second), 1); o.Verdict != NotYet || o.Remaining != -410 || o.Wait != 59*time.Second {
		t.Fatalf("in debt: %+v", o)
	}
	take(r, &s, after(time.Minute), 10)
	s = r.Adjust(s, after(time.Minute), -10, first.Window)
	if o := take(r, &s, after(time.Minute), 0); o.Remaining != 90 {
		t.Fatalf("the next window has %d left, want 90", o.Remaining)
	}
}

func TestNewNumbersKeepWhatWasSpent(t *testing.T) {
	slow, fast := must(NewBucket(Rate{1, time.Hour}, 10, nil)), must(NewBucket(Rate{7, time.Second}, 100, nil))
	var s State
	take(slow, &s, origin, 10)
	s = fast.Adopt(slow, s, after(90*time.Minute))
	if o := take(fast, &s, after(90*time.Minute), 0); o.Remaining != 91 {
		t.Fatalf("%d left, want 91: 8.5 were still owed", o.Remaining)
	}

	day, minute := must(NewWindow(5, Period{Length: 24 * time.Hour})), must(NewWindow(3, Period{Length: time.Minute}))
	s = State{}
	take(day, &s, origin, 5)
	s = minute.Adopt(day, s, after(time.Hour))
	if o := take(minute, &s, after(time.Hour), 1); o.Remaining != -2 || o.Wait != time.Minute {
		t.Fatalf("under a shorter window: %+v", o)
	}
}

func TestCalendarWindowsEndWhereTheZonesClockSays(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		zone      string
		period    Period
		now, want string
	}{
		{"UTC", Period{Months: 1}, "2027-01-31T23:59:00Z", "2027-02-01T00:00:00Z"},
		{"UTC", Period{Months: 1}, "2027-02-01T00:00:00Z", "2027-03-01T00:00:00Z"},
		{"UTC", Period{Months: 12}, "2028-02-29T10:00:00Z", "2029-01-01T00:00:00Z"},
		{"UTC", Period{Length: 7 * day}, "2027-01-03T10:00:00Z", "2027-01-04T00:00:00Z"},
		{"UTC", Period{Length: 7 * day}, "2027-01-04T00:00:00Z", "2027-01-11T00:00:00Z"},
		{"America/New_York", Period{Length: day}, "2027-03-14T00:30:00-05:00", "2027-03-15T00:00:00-04:00"},
		{"America/New_York", Period{Length: time.Hour}, "2027-11-07T01:30:00-04:00", "2027-11-07T01:00:00-05:00"},
		{"America/New_York", Period{Length: 6 * time.Hour}, "2027-03-14T00:30:00-05:00", "2027-03-14T06:00:00-04:00"},
		{"America/New_York", Period{Length: 6 * time.Hour}, "2027-11-07T00:30:00-04:00", "2027-11-07T06:00:00-05:00"},
		{"America/Santiago", Period{Length: day}, "2022-09-10T23:30:00-04:00", "2022-09-11T01:00:00-03:00"},
		{"Asia/Kolkata", Period{Length: time.Hour}, "2027-01-01T10:10:00+05:30", "2027-01-01T11:00:00+05:30"},
	} {
		now, _ := time.Parse(time.RFC3339, c.now)
		want, _ := time.Parse(time.RFC3339, c.want)
		c.period.Align = Calendar
		c.period.Zone, _ = time.LoadLocation(c.zone)
		if got := must(NewWindow(1, c.period)).WindowEnd(At(now)); got != At(want) {
			t.Errorf("%s, %v from %s ends %v, want %s", c.zone, c.period.Length, c.now, time.UnixMicro(int64(got)).In(c.period.Zone), c.want)
		}
	}
}

func TestShareRoundsDownButIsNeverNothing(t *testing.T) {
	r := must(NewBucket(Rate{10, time.Second}, 20, nil))
	if s := r.Share(1, 3); s.Size != 6 || s.Span(10, 0) != 3*time.Second {
		t.Errorf("a third is %+v", s)
	}
	if s := r.Share(1, 100); s.Size != 1 || s.Span(1, 0) != 10*time.Second {
		t.Errorf("a hundredth is %+v", s)
	}
}
