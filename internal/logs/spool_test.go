package logs

import (
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAPipeThatNobodyReadsHoldsUpNoWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		log, s := Spooled(w, func(w io.Writer) slog.Handler { return slog.NewTextHandler(w, nil) })
		log.Info("first")
		synctest.Wait()
		for range 10 { // a wait here would be a deadlock, which fails the test
			log.Info(strings.Repeat("x", 1<<20))
		}
		if s.Close() {
			t.Error("Close says that the lines were written")
		}
		time.AfterFunc(time.Second, func() { w.Close() })
		text, _ := io.ReadAll(r)
		if n := strings.Count(string(text), "x\n"); n != 7 || s.Dropped() != 3 || !strings.Contains(string(text), "dropped=3\n") {
			t.Errorf("%d written and %d dropped", n, s.Dropped())
		}
	})
}
