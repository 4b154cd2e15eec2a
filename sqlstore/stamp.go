package sqlstore

import (
	"fmt"
	"time"
)

// A stamp is a time that is stored as Unix milliseconds, with 0 for the zero time.
type stamp time.Time

func (s *stamp) Scan(value any) error {
	ms, ok := value.(int64)
	if !ok {
		return fmt.Errorf("a time is stored as %T", value)
	}
	if *s = (stamp{}); ms != 0 {
		*s = stamp(time.UnixMilli(ms).UTC())
	}
	return nil
}

func unixMilli(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}
