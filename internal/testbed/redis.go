package testbed

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Redis is a running redis-server, or the program that WEIR_TEST_REDIS names, such as valkey-server.
type Redis struct {
	*Process
	Addr, URL string
	// Client lets a test look at the server and command it.
	Client *redis.Client

	t    T
	args []string
}

// StartRedis runs a server that saves nothing by itself, with more lines of configuration.
func StartRedis(t T, config ...string) *Redis {
	t.Helper()
	return startRedis(t, config)
}

func startRedis(t T, config []string, flags ...string) *Redis {
	t.Helper()
	dir, addr := t.TempDir(), FreeAddr(t)
	file := WriteFile(t, dir, "redis.conf", fmt.Sprintf("bind 127.0.0.1\nport %s\ndir %q\nsave \"\"\nrepl-diskless-sync-delay 0\nshutdown-timeout 0\n%s\n",
		Port(addr), dir, strings.Join(config, "\n")))
	r := &Redis{Addr: addr, URL: "redis://" + addr, t: t, args: append([]string{file}, flags...)}
	r.Client = redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: patience})
	t.Cleanup(func() { r.Client.Close() })
	r.Restart()
	return r
}

// Port returns the port of an address.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// Restart runs a server that was ended again, at the same address.
func (r *Redis) Restart() {
	r.t.Helper()
	r.Process = Start(r.t, exec.Command(Program(r.t, cmp.Or(os.Getenv("WEIR_TEST_REDIS"), "redis-server")), r.args...))
	r.AwaitListen(r.Addr)
}

// Do runs a command that must succeed.
func (r *Redis) Do(args ...any) any {
	r.t.Helper()
	reply, err := r.Client.Do(context.Background(), args...).Result()
	if err != nil {
		r.t.Fatalf("%v: %v", args, err)
	}
	return reply
}

// AwaitReply waits until the reply to a command, as fmt prints it, contains want.
func (r *Redis) AwaitReply(want string, args ...any) {
	r.t.Helper()
	r.Await(fmt.Sprintf("answer %v with %s", args, want), func() bool {
		return strings.Contains(fmt.Sprint(r.Client.Do(context.Background(), args...).Result()), want)
	})
}

// Replica runs a replica of r, and waits until it is in step.
func (r *Redis) Replica() *Redis {
	r.t.Helper()
	replica := StartRedis(r.t, "replicaof 127.0.0.1 "+Port(r.Addr))
	replica.AwaitReply("master_link_status:up", "info", "replication")
	return replica
}

// Replicate waits until a replica has everything that was written so far.
func (r *Redis) Replicate() {
	r.t.Helper()
	conn := r.Client.Conn() // WAIT is about the writes of its own connection
	defer conn.Close()
	r.Await("replicate", func() bool {
		conn.Publish(context.Background(), "replicate", "")
		return conn.Wait(context.Background(), 1, time.Second).Val() == 1
	})
}

// RedisSentinel runs a sentinel that watches master, and returns it with its counters
// URL. However slow the machine is, it fails "main" over only when told to.
func RedisSentinel(t T, master *Redis, config ...string) *Redis {
	t.Helper()
	s := startRedis(t, append([]string{"sentinel monitor main 127.0.0.1 " + Port(master.Addr) + " 1",
		"sentinel down-after-milliseconds main 600000"}, config...), "--sentinel")
	s.URL = "redis+sentinel://" + s.Addr + "/main"
	return s
}

// A Cluster is three masters, which serve their own slots even if another is down.
type Cluster struct {
	URL     string
	Masters []*Redis
	bus     string
}

// RedisCluster runs a cluster, and waits until every master knows every slot.
func RedisCluster(t T) *Cluster {
	t.Helper()
	const masters, slots = 3, 16384
	c := new(Cluster)
	var addrs []string
	for i := range masters {
		node := c.Join(t, "cluster", "addslotsrange", slots*i/masters, slots*(i+1)/masters-1)
		c.Masters, addrs = append(c.Masters, node), append(addrs, node.Addr)
	}
	for _, node := range c.Masters {
		node.AwaitReply("cluster_slots_ok:16384", "cluster", "info")
		node.AwaitReply("cluster_state:ok", "cluster", "info")
	}
	c.URL = "redis+cluster://" + strings.Join(addrs, ",")
	return c
}

// Join runs one more node, gives it a first command, and introduces it to the cluster.
func (c *Cluster) Join(t T, first ...any) *Redis {
	t.Helper()
	bus := Port(FreeAddr(t))
	node := StartRedis(t, "cluster-enabled yes", "cluster-port "+bus, "cluster-require-full-coverage no")
	node.Do(first...)
	if len(c.Masters) == 0 {
		c.bus = bus
	} else {
		node.Do("cluster", "meet", "127.0.0.1", Port(c.Masters[0].Addr), c.bus)
	}
	return node
}
