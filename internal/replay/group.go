package replay

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/records"
)

const (
	// storeTimeout bounds one statement or transaction.
	storeTimeout = 5 * time.Second
	mostQueued   = 1 << 16
	// mostWeight ends a batch early, so that large replies do not make one long transaction.
	mostWeight = 4 << 20
)

var errBacklog = fmt.Errorf("%w: too many calls are waiting for the database", records.ErrUnwritten)

// A group sends together the questions that arrived while the last batch was
// under way. There is no timer: a lone caller goes at once, and batches grow
// just as fast as the database falls behind.
type group[Q, A any] struct {
	// send answers each question, in order.
	send func(context.Context, []Q) ([]A, error)
	// lanes is how many batches may be under way, and most how many callers share one.
	lanes, most int

	mu      sync.Mutex
	queue   []*ticket[Q, A]
	sending int
}

type ticket[Q, A any] struct {
	questions []Q
	weight    int
	answers   []A
	done      chan error
}

// ask puts its questions in one batch and waits for it. It takes no context,
// since a writer that walked away could not know what it had written.
func (g *group[Q, A]) ask(weight int, questions ...Q) ([]A, error) {
	t := &ticket[Q, A]{questions: questions, weight: weight, done: make(chan error, 1)}
	g.mu.Lock()
	if len(g.queue) >= mostQueued {
		g.mu.Unlock()
		return nil, errBacklog
	}
	g.queue = append(g.queue, t)
	if g.sending < g.lanes {
		g.sending++
		go g.lane()
	}
	g.mu.Unlock()
	err := <-t.done
	return t.answers, err
}

func (g *group[Q, A]) lane() {
	for batch := g.take(); len(batch) > 0; batch = g.take() {
		questions := make([]Q, 0, len(batch))
		for _, t := range batch {
			questions = append(questions, t.questions...)
		}
		ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
		answers, err := g.send(ctx, questions)
		if err != nil && ctx.Err() != nil {
			// The database hangs. Those behind would each wait as long again.
			g.mu.Lock()
			batch, g.queue = append(batch, g.queue...), nil
			g.mu.Unlock()
		}
		cancel()
		for _, t := range batch {
			if err == nil {
				t.answers, answers = answers[:len(t.questions)], answers[len(t.questions):]
			}
			t.done <- err
		}
	}
}

// take ends the lane if it finds nothing.
func (g *group[Q, A]) take() []*ticket[Q, A] {
	g.mu.Lock()
	defer g.mu.Unlock()
	n := 0
	for weight := 0; n < min(len(g.queue), g.most) && weight < mostWeight; n++ {
		weight += g.queue[n].weight
	}
	if n == 0 {
		g.sending--
	}
	batch := slices.Clone(g.queue[:n])
	g.queue = slices.Delete(g.queue, 0, n)
	return batch
}
