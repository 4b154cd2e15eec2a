package memstore

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"flag"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
)

var rewrite = flag.Bool("write-snapshot", false, "write the sample snapshot of the present format")

func (r *rig) snapshot(t testing.TB) []byte {
	t.Helper()
	var b bytes.Buffer
	if err := r.Save(&b); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

func (r *rig) restart(t *testing.T, snapshot []byte, l *policy.Limit) (dropped []string) {
	t.Helper()
	var err error
	if r.Store, dropped, err = Restore(snapshot, []*policy.Limit{l}, r.options()); err != nil {
		t.Fatal(err)
	}
	r.limit = l
	return dropped
}

func TestRestartGoesOnAsIfThereWereNone(t *testing.T) {
	for _, numbers := range []string{
		"bucket: {rate: 7/1h, burst: 100}, tiers: {pro: {rate: 11/1h, burst: 200}}",
		"bucket: {rate: 7/1h, burst: 100, grow: {step: 1/100h, max: 90/1h}}",
		"window: {limit: 100, period: 2h}, tiers: {pro: {limit: 200}}",
		"window: {limit: 100, period: month, align: calendar, timezone: Asia/Tokyo}, tiers: {pro: {limit: 200}}",
	} {
		steady, restarted := newRig(t, numbers), newRig(t, numbers)
		tiers := []string{"", "pro"}
		for _, r := range []*rig{steady, restarted} {
			for i := range 3000 {
				r.takeAs(tiers[i%2], strconv.Itoa(i), int64(i%101))
			}
			r.now = r.now.Add(time.Minute)
		}
		snapshot := restarted.snapshot(t)
		steady.now, restarted.now = steady.now.Add(time.Hour), restarted.now.Add(time.Hour)
		restarted.restart(t, snapshot, limitOf(t, numbers))
		for i := range 3000 {
			got, want := restarted.takeAs(tiers[i%2], strconv.Itoa(i), 50), steady.takeAs(tiers[i%2], strconv.Itoa(i), 50)
			if got.Outcome != want.Outcome {
				t.Fatalf("%s: caller %d got %+v, want %+v", numbers, i, got.Outcome, want.Outcome)
			}
		}
	}
}

func TestRestartKeepsSpendingUnderNewNumbersAndAClockSetBack(t *testing.T) {
	r := newRig(t, "bucket: {rate: 10/1h}")
	r.take("a", 10)
	snapshot := r.snapshot(t)
	r.now = r.now.Add(-24 * time.Hour)
	r.restart(t, snapshot, limitOf(t, "bucket: {rate: 12/1h}"))
	if c := r.take("a", 3); c.Remaining != 2 || c.Wait != 5*time.Minute {
		t.Fatalf("got %+v", c.Outcome)
	}
	if dropped := r.restart(t, snapshot, limitOf(t, "window: {limit: 12, period: 1h}")); len(dropped) != 1 || r.take("a", 0).Remaining != 12 {
		t.Fatalf("a new shape did not start afresh; dropped %v", dropped)
	}
}

func TestSnapshotHoldsNoCallerAndNoRunningCall(t *testing.T) {
	r := newRig(t, "bucket: {rate: 10/1h}")
	if r.take("sk-secret-name", 1); !r.Changed() || bytes.Contains(r.snapshot(t), []byte("secret-name")) || r.Changed() {
		t.Error("the snapshot names a caller, or Changed is wrong")
	}
	r = newRig(t, "concurrency: {limit: 1}")
	r.take("a", 1)
	if r.restart(t, r.snapshot(t), r.limit); !r.take("a", 1).Taken {
		t.Error("a slot outlived its process")
	}
}

func TestAnyDamageIsNoticed(t *testing.T) {
	r := newRig(t, "bucket: {rate: 10/1h}")
	r.take("a", 1)
	snapshot := r.snapshot(t)
	for i := range snapshot {
		flipped := slices.Clone(snapshot)
		flipped[i] ^= 2
		for _, damaged := range [][]byte{flipped, snapshot[:i]} {
			if _, _, err := Restore(damaged, nil, Options{}); err == nil || errors.Is(err, ErrNewer) {
				t.Fatalf("damage at byte %d gave %v", i, err)
			}
		}
	}
	newer := []byte("weir counters 2\n")
	sum := sha256.Sum256(newer)
	if _, _, err := Restore(append(newer, sum[:]...), nil, Options{}); !errors.Is(err, ErrNewer) {
		t.Fatalf("a newer format gave %v", err)
	}
}

// The sample pins the format, the hash and the spelling of a limit's identity.
func TestSnapshotOfFormatOneStillOpens(t *testing.T) {
	const sample = "testdata/format-1.counters"
	r := newRig(t, "window: {limit: 100, period: month, align: calendar}, tiers: {pro: {limit: 200}}")
	if *rewrite {
		r.take("plain", 30)
		r.takeAs("pro", "tiered", 150)
		if err := os.WriteFile(sample, r.snapshot(t), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	snapshot, err := os.ReadFile(sample)
	if err != nil {
		t.Fatal(err)
	}
	r.restart(t, snapshot, r.limit)
	if plain, tiered := r.take("plain", 0).Remaining, r.takeAs("pro", "tiered", 0).Remaining; plain != 70 || tiered != 50 {
		t.Fatalf("balances are %d and %d, want 70 and 50", plain, tiered)
	}
}

// Whatever passes the checksum is either refused or leaves a store that decides, sweeps and saves.
func FuzzRestore(f *testing.F) {
	shapes := []string{
		"bucket: {rate: 7/1h, burst: 100, grow: {step: 1/1h, max: 90/1h}}, tiers: {pro: {rate: 11/1h, burst: 200}}",
		"window: {limit: 100, period: month, align: calendar}, tiers: {pro: {limit: 200}}",
	}
	var limits []*policy.Limit
	for _, numbers := range shapes {
		r := newRig(f, numbers)
		r.secret = 1
		r.take("plain", 30)
		r.takeAs("pro", "tiered", 150)
		snapshot := r.snapshot(f)
		f.Add(snapshot[:len(snapshot)-sha256.Size], len(limits) == 1)
		limits = append(limits, r.limit)
	}
	f.Fuzz(func(t *testing.T, body []byte, window bool) {
		r := &rig{limit: limits[0], now: time.Date(2027, 1, 10, 0, 1, 0, 0, time.UTC)}
		if window {
			r.limit = limits[1]
		}
		var err error
		sum := sha256.Sum256(body)
		if r.Store, _, err = Restore(slices.Concat(body, sum[:]), []*policy.Limit{r.limit}, r.options()); err != nil {
			return
		}
		for _, key := range []string{"plain", "tiered"} {
			if c := r.take(key, 1); c.Remaining > r.limit.Rule.Size || c.Wait < 0 {
				t.Errorf("%s got %+v", key, c.Outcome)
			}
		}
		r.Sweep()
		r.snapshot(t)
	})
}
