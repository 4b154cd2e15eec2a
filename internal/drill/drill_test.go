package drill

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/client"
)

// wire reaches a drill in memory, so that it can run on synctest's clock.
type wire struct{ *Drill }

func (w wire) RoundTrip(r *http.Request) (resp *http.Response, err error) {
	defer func() {
		if recover() != nil {
			err = io.ErrUnexpectedEOF
		}
	}()
	recorder := httptest.NewRecorder()
	w.ServeHTTP(recorder, r)
	resp = recorder.Result()
	resp.ContentLength = int64(recorder.Body.Len())
	return resp, nil
}

func start(t *testing.T, o Options) wire {
	o.Refuse, o.Wait, o.Skew = 0.8, 2*time.Second, o.Skew+200_000*time.Hour // synctest starts in 2000, when epochs were small
	d, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	return wire{d}
}

func post(n int, key string) *http.Request {
	r, _ := http.NewRequest(http.MethodPost, fmt.Sprint("http://drill.test/calls/", n), strings.NewReader("{}"))
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	return r
}

func checks(r Report) (names []string) {
	for _, f := range r.Faults {
		names = append(names, f.Check)
	}
	return names
}

func TestWeirsClientPassesEveryTrial(t *testing.T) {
	for seed := range uint64(6) {
		synctest.Test(t, func(t *testing.T) {
			w := start(t, Options{Seed: seed, Skew: time.Duration(seed) * time.Hour})
			transport := &client.Transport{Base: w, AddKeys: seed%2 == 0}
			var workers sync.WaitGroup
			for worker := range 1 + int(seed) {
				workers.Go(func() {
					for n := range 100 {
						_, _ = transport.RoundTrip(post(worker*100+n, ""))
					}
				})
			}
			workers.Wait()
			met := map[*trial]bool{}
			for _, c := range w.calls {
				met[c.trial] = true
			}
			if r := w.Report(); !r.Passed || len(r.Notes) > 0 || len(met) != len(trials)+1 {
				t.Errorf("%d of %d trials:\n%v", len(met)-1, len(trials), r)
			}
		})
	}
}

func TestEachMistakeIsCaught(t *testing.T) {
	// proper is a careful client's rule, and each case spoils one part of it.
	type habits struct {
		wait       func(n int) time.Duration
		key        func(attempt int) string
		retryFinal bool
	}
	patient := func(n int) time.Duration { return 3*time.Second + time.Duration(n*n%97)*20*time.Millisecond }
	same := func(int) string { return "k" }
	for name, c := range map[string]struct {
		habits
		want []string
	}{
		"none":             {habits{patient, same, false}, nil},
		"a naive loop":     {habits{func(int) time.Duration { return 0 }, func(int) string { return "" }, true}, []string{EarlyRetry, RetriedFinal, UnsafeRetry, NoBackoff}},
		"too soon":         {habits{func(n int) time.Duration { return patient(n) / 3 }, same, false}, []string{EarlyRetry}},
		"a fixed sleep":    {habits{func(int) time.Duration { return 3 * time.Second }, same, false}, []string{NoJitter}},
		"a key each time":  {habits{patient, func(int) string { return rand.Text() }, false}, []string{ChangedKey}},
		"no key":           {habits{patient, func(int) string { return "" }, false}, []string{UnsafeRetry}},
		"any error at all": {habits{patient, same, true}, []string{RetriedFinal}},
		"no retries":       {habits{nil, same, false}, []string{NeverRetried}},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := start(t, Options{Seed: 1})
			for n := range 60 {
				for attempt := range 3 {
					resp, err := w.RoundTrip(post(n, c.key(attempt)))
					if err == nil {
						f := client.Inspect(resp)
						if f == nil && resp.StatusCode == http.StatusOK || !c.retryFinal && (f == nil || f.Kind == client.Final) {
							break
						}
					}
					if c.wait == nil {
						break
					}
					time.Sleep(c.wait(n))
				}
			}
			if r := w.Report(); !slices.Equal(checks(r), c.want) || r.Passed != (c.want == nil) {
				t.Errorf("%s: want %v, got\n%v", name, c.want, r)
			}
		})
	}
}

func TestCallsThatLookAlikeAreNotTakenForRetries(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			w := start(t, Options{Seed: seed})
			transport := &client.Transport{Base: w}
			for range 40 {
				_, _ = transport.RoundTrip(post(0, ""))
			}
			if r := w.Report(); !r.Passed || !strings.Contains(r.String(), "looked alike") {
				t.Error(r)
			}
		})
	}
}

func TestADrillThatNobodyCalledDoesNotPass(t *testing.T) {
	if r := start(t, Options{}).Report(); r.Passed || !strings.Contains(r.String(), "nothing to grade") {
		t.Error(r)
	}
}

func TestOnlyTheChosenDialectsAreSpoken(t *testing.T) {
	w := start(t, Options{Dialects: []string{"slack"}})
	for n := range 20 {
		if resp, _ := w.RoundTrip(post(n, "")); resp.StatusCode != http.StatusOK && client.Inspect(resp).Dialect != "slack" {
			t.Errorf("got %v", resp)
		}
	}
	if _, err := New(Options{Dialects: []string{"slak"}, Refuse: 1, Wait: time.Second}); err == nil || !strings.Contains(err.Error(), "slack") {
		t.Errorf("got %v", err)
	}
}
