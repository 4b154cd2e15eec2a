package meter

// A window packs as its end, in milliseconds after the epoch, above what it has spent.
const (
	spentBits = 25
	endBits   = 63 - spentBits
)

// Pack writes s in the low 63 bits of a word, if that loses nothing. Times count
// from epoch, a whole millisecond. A bucket packs as the reading, at the moment
// when it is full, of a clock that ticks Count times a microsecond.
func (r *Rule) Pack(s *State, epoch Instant) (word uint64, ok bool) {
	since := int64(s.At - epoch)
	switch r.Shape {
	case Bucket:
		full := product(since, r.Count).plus(s.owed)
		ok = since >= 0 && full.hi == 0 && full.lo>>63 == 0
		return full.lo, ok && (r.Step == 0 || s.Level == 0 && r.pressure(*s) <= 0)
	case Window:
		end := uint64(since / millisecond)
		return end<<spentBits | s.owed.lo, since%millisecond == 0 && end>>endBits == 0 && s.owed.lo>>spentBits == 0
	default:
		return s.owed.lo, true
	}
}

// Unpack reads a word into s, advanced to now. For a bucket, now must be no
// earlier than the state that was packed.
func (r *Rule) Unpack(word uint64, epoch, now Instant, s *State) {
	switch r.Shape {
	case Bucket:
		*s = State{owed: wide{lo: word}.minus(product(int64(now-epoch), r.Count)), At: now}
	case Window:
		*s = State{owed: wide{lo: word & (1<<spentBits - 1)}, At: epoch + Instant(word>>spentBits)*millisecond}
		if now >= s.At {
			*s = State{}
		}
	default:
		*s = State{owed: wide{lo: word}}
	}
}
