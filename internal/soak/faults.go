//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/weir/weir/internal/soak/history"
)

// notice is how long a victim has to show a fault.
const notice = 10 * time.Second

// inflict follows a schedule to its end.
func (f *fleet) inflict(steps []step) {
	began := time.Now()
	for _, s := range steps {
		var blows []func()
		for _, b := range s.blows {
			blows = append(blows, func() {
				if sleep(f, b.after) {
					f.strike(b)
				}
			})
		}
		if !sleep(f, max(time.Until(began.Add(s.at)), time.Second/2)) {
			return
		}
		together(blows...)
	}
}

// strike breaks something, mends it, and records that.
func (f *fleet) strike(b blow) {
	fault := history.Fault{Began: time.Now(), Mishap: b.mishap, Node: b.node}
	n, hold := f.nodes[b.node], func() { sleep(f, b.hold) }
	var thaw func()
	switch b.mishap {
	case history.KillNode:
		n.end(syscall.SIGKILL)
		hold()
		n.start()
	case history.DrainNode:
		fault.Shown = n.end(syscall.SIGTERM).Exit == 0
		n.start()
	case history.FreezeNode:
		n.process.Freeze()
		thaw = n.process.Thaw
	case history.Reload:
		fault.Shown = f.reload()
	case history.BrokenReload:
		fault.Shown = f.reloadBroken(n, hold)
	case history.SlowReaders:
		f.readSlowly(n)
	case history.FillNode:
		fault.Shown = f.fillNode(n, hold)
	case history.KillRedis:
		f.redis.Kill()
		hold()
		f.redis.Restart()
		f.redis.AwaitReply("PONG", "ping")
	case history.FreezeRedis:
		f.redis.Freeze()
		thaw = f.redis.Thaw
	case history.KillPostgres:
		f.postgres.Kill()
		hold()
		f.postgres.Start()
	case history.FreezePostgres:
		f.postgres.Freeze()
		thaw = f.postgres.Thaw
	case history.FillPostgres:
		fault.Shown = f.fillPostgres(hold)
	}
	if thaw != nil {
		hold()
		fault.Ended = time.Now() // before any caller that waited is answered
		thaw()
	} else {
		fault.Ended = time.Now()
	}
	f.journal.note(func(h *history.History) { h.Faults = append(h.Faults, fault) })

	var where string
	if b.mishap != history.Reload && slices.Contains(history.OfNodes, b.mishap) {
		where = fmt.Sprintf(" (node %d)", b.node)
	}
	f.Logf("%s %4.1f s  %s%s", fault.Began.Format(history.Clock), fault.Length().Seconds(), b.mishap, where)
}

// reload gives every node a new edition. The steady node is sent SIGHUP, and the others must notice the file.
func (f *fleet) reload() bool {
	f.edition++
	for _, n := range f.nodes {
		n.writePolicy(f.policy(n, f.edition))
	}
	f.nodes[steady].process.Signal(syscall.SIGHUP)
	return await(f, notice, func() bool {
		return !slices.ContainsFunc(f.nodes[:], func(n *node) bool { return !n.runs(f.edition) })
	})
}

func (f *fleet) reloadBroken(n *node, hold func()) bool {
	stale := func(want float64) bool {
		return await(f, notice, func() bool { return n.metrics()["weir_policy_stale"] == want })
	}
	n.writePolicy(f.policy(n, f.edition+1) + "  - {match: /, limits: [undeclared]}\n")
	refused := stale(1) && n.runs(f.edition)
	hold()
	n.writePolicy(f.policy(n, f.edition))
	return stale(0) && refused
}

func (f *fleet) fillNode(n *node, hold func()) bool {
	const dropped = "weir_access_log_dropped_total"
	before := n.metrics()[dropped]
	defer n.disk.fill(func() []int { return []int{n.process.Pid()} })()
	hold()
	return await(f, notice, func() bool { return n.metrics()[dropped] > before })
}

var noSpace = regexp.MustCompile(`No space left on device|File too large`)

// fillPostgres starts the server again if the full disk ended it.
func (f *fleet) fillPostgres(hold func()) bool {
	logged := len(f.postgres.Output())
	free := f.postgresDisk.fill(f.postgres.Pids)
	hold()
	free()
	shown := noSpace.MatchString(f.postgres.Output()[logged:])
	f.postgres.Revive()
	return shown
}

// readSlowly adds callers that take a large reply in sips, and others that take none of it until the node has cut them off.
func (f *fleet) readSlowly(n *node) {
	sip := request{kind: history.Slow, caller: "sipper", node: n.index, padding: 12 << 20}
	sip.read = func(_ *history.Call, body io.Reader) error {
		for sleep(f, 100*time.Millisecond) {
			if _, err := io.CopyN(io.Discard, body, 512<<10); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return err
			}
		}
		return nil
	}
	stall := request{kind: history.Slow, caller: "staller", node: n.index, padding: 256 << 20}
	stall.read = func(c *history.Call, _ io.Reader) error {
		c.Left = await(f, notice, func() bool { return f.journal.cut(c) })
		return fmt.Errorf("the caller read nothing, and was cut off: %t", c.Left)
	}
	// In an outage of Redis they are refused, and ask again.
	reader := func(r request) func() {
		return func() { await(f, notice, func() bool { return !f.send(f, r).Refused }) }
	}
	together(reader(sip), reader(sip), reader(stall), reader(stall))
}
