package redisstore

import (
	"crypto/rand"
	"math"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/meter"
)

const (
	// heartbeat is how often a node reports to each shard, which is also the breaker's probe.
	heartbeat = 500 * time.Millisecond
	// presence is how long a silent node is still counted.
	presence = 10 * heartbeat
	// markerLife is the longest outage after which a node still knows that no data was lost.
	markerLife = 24 * time.Hour
)

// everyNode is the rule of the set of nodes, in which each holds a lease.
var everyNode = &meter.Rule{Shape: meter.Concurrency, Size: math.MaxInt32, Per: 1}

// A watcher keeps up with one lane's server, whether or not there is traffic.
type watcher struct {
	*lane
	batch *batch
	// fewer counts the heartbeats in a row that saw fewer nodes than are believed.
	fewer          int
	marker, policy string
}

// watch runs until the store is closed. It calls greeted once its first heartbeat has succeeded or failed.
func (l *lane) watch(greeted func()) {
	w := watcher{lane: l, batch: newBatch(l)}
	w.batch.encoder.lease, w.batch.receipt = presence, receipt{}
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for n := 0; ; n++ {
		if w.beat() && n%2 == 0 {
			w.inspect()
		}
		if n == 0 {
			greeted()
		}
		select {
		case <-ticker.C:
		case <-l.poke:
		case <-l.store.closing:
			return
		}
	}
}

// beat renews this node's place in the set of nodes, and counts them. It is a
// write, so it fails on a server that answers but is full or read-only.
func (w *watcher) beat() bool {
	w.mu.Lock()
	stuck, dropped := w.downLocked() && w.flying > 0, w.dropped
	w.dropped = 0
	w.mu.Unlock()
	if dropped > 0 {
		w.store.log.Warn("too many settlements were waiting for the counter store; their holds stand", "dropped", dropped)
	}
	if stuck {
		return false // a closed breaker would only queue callers behind those batches
	}

	c := &call{ops: []op{w.self(look)}, done: make(chan ending, 1)}
	c.ops[0].mark = 0
	for try := 0; try < 3 && len(c.done) == 0; try++ { // the first tries may only load the script or learn the time
		w.batch.chores, w.batch.calls = append(w.batch.chores[:0], w.self(renew)), append(w.batch.calls[:0], c)
		w.batch.send(w.store.life, w.store.patience/2)
	}
	if len(c.done) == 0 || <-c.done != answered {
		if cluster, ok := w.store.client.(*redis.ClusterClient); ok {
			cluster.ReloadState(w.store.life)
		}
		return false
	}
	// After an outage the nodes return one by one, so a lower count is believed only once it lasts.
	seen, _ := everyNode.Owed(c.ops[0].state)
	if w.fewer++; seen >= w.nodes.Load() || w.fewer > 4 {
		w.nodes.Store(seen)
		w.fewer = 0
		if nodes := int64(w.store.Nodes()); w.store.loggedNodes.Swap(nodes) != nodes {
			w.store.log.Info("counted the nodes that share the counter store", "nodes", nodes)
		}
	}
	return true
}

// self is an operation on this node's lease in the set of nodes.
func (l *lane) self(k kind) op {
	return op{tag: l.tag, kind: k, rule: everyNode, mark: l.store.id}
}

var evicting = regexp.MustCompile(`(?s)\nmaxmemory:[1-9].*\nmaxmemory_policy:((?:allkeys|volatile)\S+)`)

// inspect logs the two ways in which a server that works can still forget what was spent.
func (w *watcher) inspect() {
	s := w.store
	server, err := s.server(w.tag)
	if err != nil {
		return
	}
	name, fresh := s.layout.marker(w.tag), rand.Text()
	pipe := server.Pipeline()
	marker := pipe.SetArgs(s.life, name, fresh, redis.SetArgs{Mode: "NX", Get: true, TTL: markerLife})
	pipe.Expire(s.life, name, markerLife)
	info := pipe.Info(s.life, "memory")
	_, _ = pipe.Exec(s.life) // each command keeps its own error, and the heartbeat reports an outage

	if found, err := marker.Result(); err == nil || err == redis.Nil { //nolint:errorlint // the client never wraps Nil
		if err != nil {
			found = fresh
		}
		if w.marker != "" && found != w.marker {
			s.log.Warn("the counter store came back empty: what callers had spent is forgotten", "store", w.address())
		}
		w.marker = found
	}
	if info.Err() == nil {
		var policy string
		if m := evicting.FindStringSubmatch(info.Val()); m != nil {
			policy = m[1]
		}
		if policy != "" && policy != w.policy {
			s.log.Warn("the counter store is set to evict keys, which forgives what callers have spent: set maxmemory-policy to noeviction",
				"store", w.address(), "maxmemory_policy", policy)
		}
		w.policy = policy
	}
}
