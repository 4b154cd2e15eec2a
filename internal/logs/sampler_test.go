package logs

import (
	"bytes"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type page struct {
	sync.Mutex
	bytes.Buffer
}

func (p *page) Write(line []byte) (int, error) {
	p.Lock()
	defer p.Unlock()
	return p.Buffer.Write(line)
}

func (p *page) count(text string) int {
	p.Lock()
	defer p.Unlock()
	return strings.Count(p.String(), text)
}

func TestAFloodIsCountedAndHidesNoRareLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out page
		s := NewSampler(slog.New(slog.NewTextHandler(&out, nil)))
		defer s.Flush()
		log := s.Logger().With("node", 1)
		for i := range 1000 {
			log.Warn("common", "i", i)
		}
		log.Error("rare")
		time.Sleep(Period + time.Second)
		log.Warn("common")
		for text, want := range map[string]int{"msg=common node=1": Burst + 1, "msg=rare": 1, `WARN msg="log lines were dropped" dropped=990 like=common`: 1} {
			if got := out.count(text); got != want {
				t.Errorf("%d of %s, want %d", got, text, want)
			}
		}
	})
}

func TestLinesThatAllDifferAreBoundedToo(t *testing.T) {
	var out page
	s := NewSampler(slog.New(slog.NewTextHandler(&out, nil)))
	for i := range 10_000 {
		s.Logger().Info(strconv.Itoa(i))
	}
	if s.Flush(); out.count("\n") != mostKinds+Burst+1 {
		t.Errorf("%d lines", out.count("\n"))
	}
}
