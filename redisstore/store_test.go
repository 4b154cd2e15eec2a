package redisstore

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/weir/weir/internal/counter"
	ct "github.com/weir/weir/internal/counter/countertest"
	"github.com/weir/weir/internal/memstore"
	"github.com/weir/weir/internal/meter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testbed"
)

func init() { logging.Disable() }

// A node is a store and what it has logged.
type node struct {
	*store
	mu  sync.Mutex
	log strings.Builder
}

func (n *node) Write(b []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(b)
}

func (n *node) logged(text string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Count(n.log.String(), text)
}

func (n *node) waiting() int {
	l := n.lane(0)
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.calls) + len(l.chores)
}

// settings has a timeout that no loaded machine reaches, and a namespace of its own.
func settings(url string) *policy.Policy {
	return &policy.Policy{Namespace: rand.Text(), Counters: policy.Counters{URL: url, Timeout: 30 * time.Second, Lease: time.Minute, RememberRefusals: true}}
}

func start(t *testing.T, p *policy.Policy) *node { return startWith(t, p, source, time.Minute) }

func startWith(t *testing.T, p *policy.Policy, source string, patience time.Duration) *node {
	t.Helper()
	n := new(node)
	var err error
	if n.store, err = open(p, slog.New(slog.NewTextHandler(n, nil)), source, patience); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		n.Close()
		if t.Failed() {
			t.Log(n.log.String())
		}
	})
	return n
}

func (n *node) awaitLog(t *testing.T, text string) {
	t.Helper()
	testbed.Eventually(t, "a log of "+text, func() bool { return n.logged(text) > 0 })
}

// hourly returns a charge on a new bucket that refills too slowly to matter.
func hourly(burst, amount int64) counter.Charge {
	return ct.Charge(ct.Limit(ct.Bucket(burst, time.Hour), "user"), "a", amount)
}

func balance(s *node, c counter.Charge) counter.Charge {
	c.Amount = 0
	return ct.Admit(s, c)
}

// counted tries until the charge is taken.
func counted(t *testing.T, s *node, c counter.Charge) (got counter.Charge) {
	t.Helper()
	testbed.Eventually(t, "an admission", func() bool {
		got = ct.Admit(s, c)
		return got.Taken
	})
	return got
}

func awaitBalance(t *testing.T, s *node, c counter.Charge, want int64) {
	t.Helper()
	testbed.Eventually(t, fmt.Sprint("a balance of ", want), func() bool {
		got := balance(s, c)
		return got.Verdict != meter.Unknown && got.Remaining == want
	})
}

func TestEveryStoreKeepsTheSamePromises(t *testing.T) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		ct.Run(t, func(*testing.T) counter.Store { return memstore.New(memstore.Options{}) })
	})
	for name, url := range map[string]func(*testing.T) string{
		"server":   func(t *testing.T) string { return testbed.StartRedis(t).URL },
		"sentinel": func(t *testing.T) string { return testbed.RedisSentinel(t, testbed.StartRedis(t)).URL },
		"cluster":  func(t *testing.T) string { return testbed.RedisCluster(t).URL },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := url(t)
			ct.Run(t, func(t *testing.T) counter.Store { return start(t, settings(url)) })
		})
	}
}
