package clock

import (
	"testing"
	"testing/synctest"
	"time"
)

// rings receives the time of each.
type rings chan time.Duration

func (r rings) Ring() { r <- Now() }

func TestAlarmRingsOnceAtItsEarliestSetting(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		// inherited is what the timer was left running for.
		inherited time.Duration
		settings  []time.Duration
		want      time.Duration
	}{
		"after a shorter one": {1 * s, []time.Duration{5 * s}, 5 * s},
		"after a longer one":  {9 * s, []time.Duration{5 * s}, 5 * s},
		"brought forward":     {4 * s, []time.Duration{5 * s, 2 * s}, 2 * s},
		"never put back":      {1 * s, []time.Duration{2 * s, 5 * s}, 2 * s},
	} {
		synctest.Test(t, func(t *testing.T) {
			var alarms Alarms
			stopped, rung, start := make(rings, 9), make(rings, 9), Now()
			earlier, a := alarms.For(stopped), alarms.For(rung)
			earlier.Set(start, c.inherited)
			earlier.Stop()
			for _, wait := range c.settings {
				a.Set(start, wait)
			}
			time.Sleep(time.Minute)
			if len(stopped) != 0 || len(rung) != 1 {
				t.Fatalf("%s: %d rings, and %d of an alarm that was stopped", name, len(rung), len(stopped))
			}
			if got := <-rung - start; got != c.want {
				t.Errorf("%s: rang after %v, want %v", name, got, c.want)
			}
			a.Set(Now(), s)
			if got := <-rung - start; got != time.Minute+s {
				t.Errorf("%s: rang again after %v", name, got)
			}
		})
	}
}
