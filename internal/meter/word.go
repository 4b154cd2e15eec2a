package meter

// A window packs as its end, in milliseconds after the epoch, above what it has spent.
const (
	spentBits = 25
	endBits   = 63 - spentBits
)

// Pack writes s in the low 63 bits of a word, if that loses nothing. Times count
// from epoch, a whole millisecond. A bucket packs as the reading, at the moment
// when it is full, of a clock that ticks Count times a microsecond.
func (r *Rule) Pack(s State, epoch Instant) (word uint64, ok bool) {
	since := int64(s.At - epoch)
	switch r.Shape {
	case Bucket:
		full := product(since, r.Count).plus(s.owed)
		ok = since >= 0 && full.hi == 0 && full.lo>>63 == 0
		return full.lo, ok && (r.Step == 0 || s.Level == 0 && r.pressure(s) <= 0)
	case Window:
		end := uint64(since / millisecond)
		return end<<spentBits | s.owed.lo, since%millisecond == 0 && end>>endBits == 0 && s.owed.lo>>spentBits == 0
	default:
		return s.owed.lo, true
	}
}

// Unpack reads a word, advanced to now. For a bucket, now must be no earlier
// than the state that was packed.
func (r *Rule) Unpack(word uint64, epoch, now Instant) State {
	switch r.Shape {
	case Bucket:
		return State{owed: wide{lo: word}.minus(product(int64(now-epoch), r.Count)), At: now}
	case Window:
		if end := epoch + Instant(word>>spentBits)*millisecond; now < end {
			return State{owed: wide{lo: word & (1<<spentBits - 1)}, At: end}
		}
		return State{}
	default:
		return State{owed: wide{lo: word}}
	}
}

// Unhurried reports whether a charge that fits s, which has been advanced to now,
// leaves the same state whenever in the next second it is made. It does in a
// window that goes on that long, and in a plain bucket that is not full by then.
func (r *Rule) Unhurried(s State, now Instant) bool {
	if r.Shape == Bucket {
		return r.Step == 0 && s.owed.exceeds(product(second, r.Count))
	}
	return r.Shape != Window || s.At > now+second
}

// TakePacked is Take and then Pack, for the usual call: one that fits, and opens
// no window. For any other it reports false.
func (r *Rule) TakePacked(s State, epoch Instant, cost int64) (next State, word uint64, ok bool) {
	owed, short := r.spend(s.owed, cost)
	s.owed = owed
	word, ok = r.Pack(s, epoch)
	return s, word, ok && short == wide{} && !r.Idle(s)
}
