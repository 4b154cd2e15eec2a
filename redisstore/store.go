package redisstore

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/counter"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/recent"
)

// A store keeps a policy's counters on Redis or Valkey.
type store struct {
	client       redis.UniversalClient
	source, hash any
	layout       layout
	log          *slog.Logger
	// name is the addresses of the policy, for logs.
	name string
	// id is this node's lease in the set of nodes.
	id      int64
	started time.Time
	// timeout is how long a caller waits. A batch waits for patience, which is
	// longer, so that what a late reply took can be given back.
	timeout, patience time.Duration
	remember          bool

	routes   [clusterTags]atomic.Pointer[lane]
	leases   leases
	refusals refusals
	// loggedNodes is the count of nodes that was last logged.
	loggedNodes atomic.Int64

	// closing stops the background work, and the end of life stops what is left of it.
	closing            chan struct{}
	life               context.Context
	end                context.CancelFunc
	watching, flushing sync.WaitGroup

	mu     sync.Mutex
	lanes  map[uint16]*lane
	closed bool
}

// Open connects to the store that the policy's counters setting names. Pass it
// to weir.WithCounters. It succeeds while that store is down, after at most a
// second, and keeps trying.
func Open(p *policy.Policy, log *slog.Logger) (counter.Store, error) {
	s, err := open(p, log, source, max(2*p.Counters.Timeout, time.Second))
	if err != nil {
		return nil, fmt.Errorf("counters: %w", err)
	}
	return s, nil
}

func open(p *policy.Policy, log *slog.Logger, source string, patience time.Duration) (*store, error) {
	at, err := policy.ParseRedis(p.Counters.URL)
	if err != nil {
		return nil, err
	}
	s := &store{
		source: source, hash: redis.NewScript(source).Hash(), layout: newLayout(p.Namespace, at.Cluster), log: log,
		name: strings.Join(at.Addrs, ","), id: newID(), started: time.Now(), remember: p.Counters.RememberRefusals,
		timeout: p.Counters.Timeout, patience: patience,
		leases:   leases{length: p.Counters.Lease},
		refusals: refusals{memories: recent.New[memory](maxMemories)},
		closing:  make(chan struct{}), lanes: map[uint16]*lane{},
	}
	if s.client, err = newClient(at, p.Counters, s.patience); err != nil {
		return nil, err
	}
	s.life, s.end = context.WithCancel(context.Background())

	var greeting sync.WaitGroup
	first := s.openLane(0, &greeting)
	for tag := range s.routes {
		s.routes[tag].Store(first)
	}
	if at.Cluster {
		greeting.Add(1)
		s.watching.Go(func() {
			s.survey(&greeting)
			greeting.Done()
			s.every(heartbeat, func() { s.survey(new(sync.WaitGroup)) })
		})
	}
	s.watching.Go(s.renewLeases)
	s.watching.Go(func() { s.every(2*memoryLife, s.refusals.memories.Age) })
	// The first callers should not spend their timeout on connecting.
	await(&greeting, time.Second)
	return s, nil
}

func await(group *sync.WaitGroup, limit time.Duration) {
	done := make(chan struct{})
	go func() {
		group.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

func (s *store) uptime() time.Duration { return time.Since(s.started) }

// Nodes is how many nodes were last seen sharing the store and the namespace, or 0 if it was never reached.
func (s *store) Nodes() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	var most int64
	for _, l := range s.lanes {
		most = max(most, l.nodes.Load())
	}
	return int(most)
}

// Close sends the settlements that are waiting, unless the store is down or
// slow, and leaves the count of nodes. Leases that are still held lapse.
func (s *store) Close() error {
	s.mu.Lock()
	again, lanes := s.closed, slices.Collect(maps.Values(s.lanes))
	s.closed = true
	s.mu.Unlock()
	if again {
		return nil
	}
	close(s.closing)
	for _, l := range lanes {
		l.post(l.self(settle))
		l.close()
	}
	await(&s.flushing, s.patience)
	s.end()
	err := s.client.Close()
	s.flushing.Wait()
	s.watching.Wait()
	return err
}
