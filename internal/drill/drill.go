// Package drill is a server that refuses calls in every way that real APIs do,
// and grades how the client that made them behaves.
//
// Requests with the same method, URL and body are attempts of one call, until
// one succeeds. A call's first attempt is dealt a trial from a shuffled deck, so
// that a short drill still meets each kind. A retry that is on time succeeds.
//
// A request that comes again after its success shows that the client's calls
// look alike. A retry of it cannot be told from the next call, so it is graded
// on its waits alone.
package drill

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/internal/retry"
)

const (
	// maxCalls bounds the calls that are graded. Later ones simply succeed.
	maxCalls = 100_000
	maxBody  = 32 << 20
	// maxAttempts is when a call that keeps coming early is let through, so that the drill ends.
	maxAttempts = 5
	// grace allows for timers that fire a little early.
	grace = 10 * time.Millisecond
	// leastBackoff is the shortest pause that counts as one.
	leastBackoff = 20 * time.Millisecond
)

// Options configures a [Drill].
type Options struct {
	// Dialects limits the trials to these. The default is all.
	Dialects []string
	// Refuse is the share of calls that meet a trial, above 0 and up to 1.
	Refuse float64
	// Wait is the wait that refusals name, in whole seconds.
	Wait time.Duration
	// Skew sets the drill's clock off, in whole seconds, as its Date header shows.
	Skew time.Duration
	Seed uint64
}

// A Drill is an http.Handler.
type Drill struct {
	o Options
	// piles holds the chosen trials: those with a hint, those with none, and final ones.
	piles [3][]*trial

	mu     sync.Mutex
	random *rand.Rand
	decks  [3][]*trial
	turns  []int
	calls  map[[sha256.Size]byte]*call
	// pauses are how long the client backed off, the first time, where no wait was named.
	pauses []time.Duration
	tally  tally
}

type call struct {
	trial *trial
	// label is how the report names the call.
	label    string
	key      [sha256.Size]byte
	attempts int
	// unsafe says that the call has no key and is not idempotent.
	unsafe       bool
	refused, due time.Time
	// done says that the call has succeeded, and alike that others have looked the same.
	done, alike bool
	// doubts are the faults that stand only if calls can be told apart, by check.
	doubts map[string]string
}

// mustStop reports whether any retry of the call is a fault.
func (c *call) mustStop() bool { return c.trial.duty == stop || c.trial.duty == doubt && c.unsafe }

func (c *call) blame(check, what string) {
	if c.doubts == nil {
		c.doubts = map[string]string{}
	}
	c.doubts[check] = c.describe(what)
}

func (c *call) describe(what string) string { return fmt.Sprintf("%s (%v) %s", c.label, c.trial, what) }

// New returns a Drill.
func New(o Options) (*Drill, error) {
	for _, name := range o.Dialects {
		if !slices.Contains(Dialects(), name) {
			return nil, fmt.Errorf("there is no dialect %q: choose from %s", name, strings.Join(Dialects(), ", "))
		}
	}
	switch {
	case !(o.Refuse > 0 && o.Refuse <= 1):
		return nil, fmt.Errorf("the share of calls to refuse is %v: it must be above 0, and at most 1", o.Refuse)
	case o.Wait < time.Second || o.Wait > time.Hour || o.Wait%time.Second != 0:
		return nil, fmt.Errorf("the wait is %v: it must be whole seconds, from 1s to 1h", o.Wait)
	case o.Skew%time.Second != 0:
		return nil, fmt.Errorf("the skew is %v: it must be whole seconds", o.Skew)
	}
	d := &Drill{o: o, random: rand.New(rand.NewPCG(o.Seed, 0)), calls: map[[sha256.Size]byte]*call{}}
	for i := range trials {
		t, pile := &trials[i], 1
		if t.hinted() {
			pile = 0
		} else if t.duty == stop {
			pile = 2
		}
		if len(o.Dialects) == 0 || slices.Contains(o.Dialects, t.dialect) {
			d.piles[pile] = append(d.piles[pile], t)
		}
	}
	return d, nil
}

// dealLocked picks the next trial. Of every five, two have a hint, two have none and one is final.
func (d *Drill) dealLocked() *trial {
	for {
		pile := draw(d.random, &d.turns, []int{0, 0, 1, 1, 2})
		if len(d.piles[pile]) > 0 {
			return draw(d.random, &d.decks[pile], d.piles[pile])
		}
	}
}

// draw takes the top card of a deck, which it first refills from all and shuffles if it is empty.
func draw[T any](random *rand.Rand, deck *[]T, all []T) T {
	if len(*deck) == 0 {
		fresh := slices.Clone(all)
		random.Shuffle(len(fresh), func(i, j int) { fresh[i], fresh[j] = fresh[j], fresh[i] })
		*deck = fresh
	}
	card := (*deck)[0]
	*deck = (*deck)[1:]
	return card
}

func (d *Drill) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	digest := sha256.New()
	fmt.Fprintln(digest, r.Method, r.URL.RequestURI())
	if _, err := io.Copy(digest, http.MaxBytesReader(w, r.Body, maxBody)); err != nil {
		http.Error(w, "the body was cut short, or is over 32 MiB", http.StatusRequestEntityTooLarge)
		return
	}
	now := time.Now()
	t, due := d.judge([sha256.Size]byte(digest.Sum(nil)), r, now)
	w.Header().Set("Date", now.Add(d.o.Skew).UTC().Format(http.TimeFormat))
	w.Header().Set("Cache-Control", "no-store")
	if t != nil {
		t.write(w, d.o.Wait, due.Add(d.o.Skew).UTC())
		return
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintln(w, `{"ok":true}`)
}

// judge records an attempt. It returns the trial to answer with, or nil for success.
func (d *Drill) judge(id [sha256.Size]byte, r *http.Request, now time.Time) (*trial, time.Time) {
	key := r.Header.Get("Idempotency-Key")
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tally.attempts++
	c := d.calls[id]
	if c == nil || c.done {
		if d.tally.calls++; d.tally.calls > maxCalls {
			return nil, now
		}
		c = &call{label: fmt.Sprintf("%.16s %.80s", r.Method, r.URL.EscapedPath()), key: sha256.Sum256([]byte(key)), alike: c != nil,
			unsafe: key == "" && !retry.Idempotent(r.Method), done: d.random.Float64() >= d.o.Refuse}
		if d.calls[id] = c; c.done {
			return nil, now
		}
		if c.trial = d.dealLocked(); c.alike && c.mustStop() {
			c.done = true
			return nil, now
		}
		d.tally.refused++
	} else if c.done = !d.regradeLocked(c, sha256.Sum256([]byte(key)), now); c.done {
		return nil, now
	}
	c.attempts++
	if c.refused, c.due = now, now.Add(d.o.Wait); c.trial.absolute() {
		c.due = c.due.Add(time.Second - 1).Truncate(time.Second)
	}
	return c.trial, c.due
}

// regradeLocked grades a retry, and reports whether it is refused again.
func (d *Drill) regradeLocked(c *call, key [sha256.Size]byte, now time.Time) (again bool) {
	t, pause := c.trial, now.Sub(c.refused)
	first := c.attempts == 1
	if first {
		d.tally.retried++
	}
	if key != c.key {
		c.blame(ChangedKey, "was retried with another Idempotency-Key")
	}
	if t.duty == doubt && c.unsafe {
		c.blame(UnsafeRetry, "may have run, and was retried with no Idempotency-Key")
	}
	switch {
	case t.duty == stop:
		c.blame(RetriedFinal, "was retried")
		again = true
	case t.hinted() && now.Add(grace).Before(c.due):
		what := fmt.Sprintf("was told to wait %v, and came back after %v", c.due.Sub(c.refused).Round(time.Millisecond), pause.Round(time.Millisecond))
		if c.mustStop() {
			c.blame(EarlyRetry, what)
		} else if first {
			d.tally.early.add(c.describe(what))
		}
		again = true
	case t.hinted(), t.status == 0: // HTTP libraries redial at once, by themselves
	case first && !c.mustStop():
		d.pauses = append(d.pauses, pause)
	}
	return again && c.attempts < maxAttempts
}
