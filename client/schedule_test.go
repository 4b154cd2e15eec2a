package client

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func schedule(t *testing.T, name string, o ScheduleOptions) *Schedule {
	t.Helper()
	s, err := NewSchedule(name, o)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// shifts are days shortly before the clocks change, in the zones below.
var shifts = []time.Time{
	time.Date(2027, 3, 12, 0, 0, 0, 0, time.UTC), time.Date(2027, 4, 2, 0, 0, 0, 0, time.UTC),
	time.Date(2027, 9, 3, 0, 0, 0, 0, time.UTC), time.Date(2027, 10, 1, 0, 0, 0, 0, time.UTC), time.Date(2027, 11, 5, 0, 0, 0, 0, time.UTC),
}

func quietMinute(at time.Time) bool { return at.Minute()%30 >= 10 && at.Minute()%30 < 20 }

func TestADailyJobRunsOnceEachDateOutsideBusyHoursAcrossDaylightSaving(t *testing.T) {
	for _, zoneName := range []string{"America/New_York", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"} {
		zone, _ := time.LoadLocation(zoneName)
		for job := range 25 {
			s := schedule(t, fmt.Sprint("job", job), ScheduleOptions{Every: day, Zone: zone})
			for _, from := range shifts {
				at := s.Next(from)
				for range 3 {
					next := s.Next(at)
					if next.YearDay() != at.YearDay()+1 || timeOfDay(next) != timeOfDay(at) || !quietMinute(next) || next.Hour() >= 6 && next.Hour() < 14 {
						t.Fatalf("%v is followed by %v", at, next)
					}
					at = next
				}
			}
		}
	}
}

func TestAFrequentJobKeepsAnEvenPeriodAcrossDaylightSaving(t *testing.T) {
	for _, every := range []time.Duration{30 * time.Minute, time.Hour} {
		s := schedule(t, "sync", ScheduleOptions{Every: every})
		for _, from := range shifts {
			for at := s.Next(from); at.Sub(from) < 4*day; at = at.Add(every) {
				if next := s.Next(at); next.Sub(at) != every || !quietMinute(next) {
					t.Fatalf("%v is followed by %v", at, next)
				}
			}
		}
	}
}

func TestAJobConfinedToAnHourThatRepeatsRunsOnce(t *testing.T) {
	s := schedule(t, "job", ScheduleOptions{Every: day, Busy: []Span{{2 * time.Hour, time.Hour}}})
	first := s.Next(time.Date(2027, 11, 7, 0, 0, 0, 0, time.UTC))
	if next := s.Next(first); first.Hour() != 1 || next.Sub(first) != 25*time.Hour {
		t.Errorf("%v is followed by %v", first, next)
	}
}

func TestNamesSpreadOverEveryOpenMinuteAndHour(t *testing.T) {
	minutes, hours := map[int]int{}, map[int]int{}
	for job := range 400 {
		at := schedule(t, fmt.Sprint("job", job), ScheduleOptions{Every: day, Zone: time.UTC}).Next(shifts[0])
		minutes[at.Minute()]++
		hours[at.Hour()]++
	}
	if len(minutes) != 20 || len(hours) != 16 {
		t.Errorf("minutes %v, hours %v", minutes, hours)
	}
}

func TestCronNamesTheSameTimes(t *testing.T) {
	for every, format := range map[time.Duration]string{time.Hour: "%[1]d * * * *", 12 * time.Hour: "%d %d,%d * * *", day: "%[1]d %[2]d * * *"} {
		s := schedule(t, "job", ScheduleOptions{Every: every, Zone: time.UTC, Minutes: []Span{{55 * time.Minute, 5 * time.Minute}}})
		at := s.Next(shifts[0].Add(-1))
		if want := fmt.Sprintf(format, at.Minute(), at.Hour(), at.Hour()+12); s.Cron() != want || at.Minute() >= 5 && at.Minute() < 55 {
			t.Errorf("got %q, want %q", s.Cron(), want)
		}
	}
}

func TestImpossibleSchedulesAreRefused(t *testing.T) {
	for _, o := range []ScheduleOptions{
		{Every: 5 * time.Hour}, {Every: time.Minute}, {Every: -time.Hour}, {Every: 2 * day},
		{Minutes: []Span{{0, 61 * time.Minute}}}, {Minutes: []Span{{time.Minute, time.Minute}}},
		{Every: day, Busy: []Span{{0, day}}}, {Every: 30 * time.Minute, Minutes: []Span{{0, 10 * time.Minute}}},
	} {
		if _, err := NewSchedule("job", o); err == nil {
			t.Errorf("%+v was accepted", o)
		}
	}
}

func TestWaitEndsAtTheNextRunTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := schedule(t, "job", ScheduleOptions{Every: day})
		want := s.Next(time.Now())
		if got, err := s.Wait(t.Context()); err != nil || !got.Equal(want) || !time.Now().Equal(want) {
			t.Errorf("woke at %v for %v: %v", time.Now(), want, err)
		}
	})
}
