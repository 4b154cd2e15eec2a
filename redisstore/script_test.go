package redisstore

import (
	"encoding/binary"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/counter"
	ct "github.com/weir/weir/internal/counter/countertest"
	"github.com/weir/weir/internal/meter"
)

// Whatever a server answers is either refused, or gives a verdict that makes sense.
func FuzzDecode(f *testing.F) {
	growing, err := meter.NewBucket(meter.Rate{Count: 7, Per: time.Hour}, 100,
		&meter.Growth{Step: meter.Rate{Count: 1, Per: time.Hour}, Max: meter.Rate{Count: 90, Per: time.Hour}})
	if err != nil {
		f.Fatal(err)
	}
	monthly, err := meter.NewWindow(100, meter.Period{Months: 1, Align: meter.Calendar, Zone: time.UTC})
	if err != nil {
		f.Fatal(err)
	}
	rules := []*meter.Rule{ct.Bucket(100, time.Hour), growing, ct.Window(100, time.Hour), monthly, ct.Concurrency(100)}
	header := string(binary.LittleEndian.AppendUint64(nil, 1_800_000_000_000_000<<8)) + strings.Repeat("\x00", 8)
	for i := range rules {
		for _, answer := range []string{"", "\x02" + strings.Repeat("\x00", 14), strings.Repeat("\x00", 44), "\x00" + strings.Repeat("\xff", 43), "\x01" + strings.Repeat("\xff", 43)} {
			f.Add(header+answer, uint8(i))
		}
	}
	f.Add(header+"\x02"+strings.Repeat("\x00", 7)+"\x01"+strings.Repeat("\x00", 6), uint8(2)) // a window that is long over
	f.Fuzz(func(t *testing.T, reply string, which uint8) {
		rule := rules[int(which)%len(rules)]
		asked := &call{ops: []op{{kind: take, rule: rule, amount: 1}}}
		if _, err := decode(reply, []*call{asked}); err != nil {
			return
		}
		c := counter.Charge{Rule: rule, Amount: 1}
		if asked.ops[0].report(&c); c.Verdict == meter.Unknown || c.Remaining > rule.Size || c.Wait < 0 || c.Reset < 0 {
			t.Errorf("got %+v", c.Outcome)
		}
	})
}
