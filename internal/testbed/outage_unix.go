//go:build unix

package testbed

import (
	"context"
	"syscall"
)

// An Outage is a way in which Redis stops counting. It starts the servers that it
// needs, and returns their URL, a function that breaks them and one that heals them.
type Outage func(T) (url string, begin, end func())

// Outages has each of them by name.
var Outages = map[string]Outage{
	"frozen": func(t T) (string, func(), func()) {
		r := StartRedis(t)
		return r.URL, r.Freeze, r.Thaw
	},
	"dead": func(t T) (string, func(), func()) {
		r := StartRedis(t, "appendonly yes", "appendfsync no")
		return r.URL, func() { r.Kill() }, r.Restart
	},
	"loading": func(t T) (string, func(), func()) {
		r := StartRedis(t, "enable-debug-command yes", "rdbcompression no", "loading-process-events-interval-bytes 1024")
		r.Do("debug", "populate", 10_000, "filler", 1024)
		return r.URL, func() {
			r.Do("config", "set", "key-load-delay", 10_000)
			go r.Client.Do(context.Background(), "debug", "reload")
			r.AwaitReply("\nloading:1", "info", "persistence")
		}, func() { r.Do("config", "set", "key-load-delay", 0) }
	},
	"out of memory": func(t T) (string, func(), func()) {
		r := StartRedis(t)
		return r.URL, func() { r.Do("config", "set", "maxmemory", 1) }, func() { r.Do("config", "set", "maxmemory", 0) }
	},
	"failing over": func(t T) (string, func(), func()) {
		master := StartRedis(t)
		replica := master.Replica()
		sentinel := RedisSentinel(t, master, "sentinel known-replica main 127.0.0.1 "+Port(replica.Addr))
		return sentinel.URL, func() {
				master.Replicate()
				master.Kill()
			}, func() {
				sentinel.Await("promote the replica", func() bool {
					sentinel.Client.Do(context.Background(), "sentinel", "failover", "main") // refused while one is under way
					return sentinel.Do("sentinel", "get-master-addr-by-name", "main").([]any)[1] == Port(replica.Addr)
				})
			}
	},
}

// Freeze stops the process from running, with its connections left open.
func (p *Process) Freeze() {
	p.Signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	_, _ = syscall.Wait4(p.Pid(), &status, syscall.WUNTRACED, nil) // returns once the signal has taken effect
}

// Thaw lets a frozen process run on.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }
