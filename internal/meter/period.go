package meter

import (
	"errors"
	"time"
)

// Align says where a window begins.
type Align uint8

// The alignments.
const (
	// FirstUse opens a window at the caller's first request.
	FirstUse Align = iota
	// Epoch cuts time into equal windows from 1970.
	Epoch
	// Calendar follows a zone's clock. Weeks begin on Monday.
	Calendar
)

// A Period is how long a window lasts: a Length, or a number of real Months.
type Period struct {
	Length time.Duration
	Months int
	Align  Align
	// Zone is for Calendar, and is UTC if nil.
	Zone *time.Location
}

func (p Period) check() error {
	const whole = 24 * time.Hour
	switch {
	case p.Months != 0 && p.Align != Calendar:
		return errors.New("months differ in length: add align: calendar, or give days, such as 30d")
	case p.Months != 0 && (p.Months < 0 || 12%p.Months != 0):
		return errors.New("a period in months must divide the year")
	case p.Months != 0:
		return nil
	case p.Length < time.Millisecond || p.Length > MaxWait || p.Length%time.Millisecond != 0:
		return errors.New("period must be whole milliseconds, from 1ms to 100 years")
	case p.Align == Calendar && whole%p.Length != 0 && p.Length != 7*whole:
		return errors.New("a calendar period must divide the day, or be a week, a month or a year")
	}
	return nil
}

// WindowEnd is when a window that opens at now ends.
func (r *Rule) WindowEnd(now Instant) Instant {
	period := Instant(r.Period)
	switch r.Align {
	case FirstUse:
		return now - now%millisecond + period
	case Epoch:
		return now - now%period + period
	default:
		return r.calendarEnd(now)
	}
}

func (r *Rule) calendarEnd(now Instant) Instant {
	t := time.UnixMicro(int64(now)).In(r.Zone)
	year, month, date := t.Date()
	switch {
	case r.Months > 0:
		month, date = month+time.Month(r.Months-int(month-1)%r.Months), 1
	case r.Period == 7*day:
		date += 7 - (int(t.Weekday())+6)%7
	default:
		date++
	}
	midnight := time.Date(year, month, date, 0, 0, 0, 0, r.Zone)
	if midnight.Hour() == 23 {
		// The zone skips this midnight, and the day begins at the jump.
		_, midnight = midnight.ZoneBounds()
	}
	if r.Period >= day {
		return At(midnight)
	}
	// next is the first boundary from an instant on, by the clock as it is set at that instant.
	next := func(from time.Time) Instant {
		_, offset := from.Zone()
		period, shift := Instant(r.Period), Instant(offset)*second
		return (At(from)+shift+period-1)/period*period - shift
	}
	end := next(t.Add(time.Microsecond))
	if _, change := t.ZoneBounds(); !change.IsZero() && At(change) < end {
		end = next(change)
	}
	return min(end, At(midnight))
}
