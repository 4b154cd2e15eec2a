package redisstore

import (
	"errors"
	"math"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// lane returns the lane that serves a hash tag.
func (s *store) lane(tag uint16) *lane { return s.routes[tag].Load() }

// server returns the client of the one server that has a hash tag.
func (s *store) server(tag uint16) (*redis.Client, error) {
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		return cluster.MasterForKey(s.life, s.layout.marker(tag))
	}
	return s.client.(*redis.Client), nil
}

// address names the lane's server in a log.
func (l *lane) address() string { return *l.name.Load() }

// openLane returns the lane that is named for a tag, and starts it if it is new.
func (s *store) openLane(tag uint16, greeting *sync.WaitGroup) *lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lanes[tag]
	if l != nil {
		return l
	}
	l = &lane{store: s, tag: tag, poke: make(chan struct{}, 1), closed: s.closed}
	l.work.L, l.alone = &l.mu, newBatch(l)
	l.alarm, l.alarmAt = time.AfterFunc(math.MaxInt64, l.ring), math.MaxInt64
	l.alarm.Stop()
	for range flushers {
		l.batches = append(l.batches, newBatch(l))
	}
	l.name.Store(&s.name)
	l.skew.Store(s.started.UnixMicro())
	if s.lanes[tag] = l; !s.closed {
		for _, b := range l.batches {
			s.flushing.Go(func() { l.flush(b) })
		}
		greeting.Add(1)
		s.watching.Go(func() { l.watch(greeting.Done) })
	}
	return l
}

// survey gives each shard of a cluster a lane, so that one which is down holds
// up no other. A lane is named for its shard's first tag, and so stays the same
// through a failover. It is the client that routes commands: a lane that is out
// of date still delivers.
func (s *store) survey(greeting *sync.WaitGroup) {
	shards := map[*redis.Client]*lane{}
	for tag := range uint16(clusterTags) {
		server, err := s.server(tag)
		if err != nil && !errors.Is(err, redis.ErrClusterTopologyUnhealthy) {
			return // no node has answered yet
		}
		if shards[server] == nil { // shards that the cluster calls failed have no server, and share a lane
			shards[server] = s.openLane(tag, greeting)
			if server != nil {
				shards[server].name.Store(&server.Options().Addr)
			}
		}
		s.routes[tag].Store(shards[server])
	}
}

// every runs job at intervals until the store is closed.
func (s *store) every(interval time.Duration, job func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			job()
		case <-s.closing:
			return
		}
	}
}
