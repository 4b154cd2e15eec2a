package redisstore

import (
	"testing"
	"time"

	ct "github.com/weir/weir/internal/counter/countertest"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/testbed"
)

func TestOnlyACalendarWindowAdmitsTwiceAtTheEdgeOfAMinute(t *testing.T) {
	t.Parallel()
	server := testbed.StartRedis(t)
	bucket, _ := meter.NewBucket(meter.Rate{Count: 10, Per: time.Minute}, 10, nil)
	calendar, _ := meter.NewWindow(10, meter.Period{Length: time.Minute, Align: meter.Calendar})
	for rule, want := range map[*meter.Rule]int{bucket: 10, ct.Window(10, time.Minute): 10, calendar: 20} {
		p := settings(server.URL)
		p.Counters.RememberRefusals = false
		s, clock := startWithClock(t, server, p)
		c, minute, won := ct.Charge(ct.Limit(rule), "", 1), clock.now, 0
		for _, micros := range []meter.Instant{59_900_000, 60_100_000} {
			clock.set(minute + micros)
			won += ct.Crowd(10, func(int) bool { return ct.Admit(s, c).Taken })
		}
		if won != want {
			t.Errorf("%+v admitted %d, want %d", *rule, won, want)
		}
	}
}
