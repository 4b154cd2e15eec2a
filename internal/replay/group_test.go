package replay

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestThoseWhoArriveDuringABatchShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes []int
		g := group[int, int]{lanes: 1, most: 6, send: func(_ context.Context, questions []int) ([]int, error) {
			sizes = append(sizes, len(questions))
			time.Sleep(time.Second)
			return questions, nil
		}}
		var callers sync.WaitGroup
		start := time.Now()
		for i := range 10 {
			callers.Go(func() {
				if got, err := g.ask(0, i); err != nil || got[0] != i {
					t.Errorf("asked %d, got %v, %v", i, got, err)
				}
			})
			synctest.Wait()
		}
		if callers.Wait(); !slices.Equal(sizes, []int{1, 6, 3}) || time.Since(start) != 3*time.Second {
			t.Errorf("batches of %v in %v", sizes, time.Since(start))
		}
	})
}

func TestAHungDatabaseCostsEveryWaiterOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := group[int, int]{lanes: 1, most: 2, send: func(ctx context.Context, _ []int) ([]int, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		var callers sync.WaitGroup
		start := time.Now()
		for i := range 100 {
			callers.Go(func() {
				if _, err := g.ask(0, i); err == nil || time.Since(start) != storeTimeout {
					t.Errorf("got %v after %v", err, time.Since(start))
				}
			})
		}
		callers.Wait()
	})
}
