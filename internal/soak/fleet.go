//go:build linux

package main

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"

	"github.com/weir/weir/internal/testbed"
)

const (
	nodeCount = 3
	// steady is the node that is never ended, so that whatever it leaks adds up.
	steady = 0
)

// A fleet is the servers under test.
type fleet struct {
	*scope
	journal *journal
	// program is a copy of the one under test, so that a build meanwhile changes no node that restarts.
	program string
	// upstream and scarce are two addresses of the one upstream. Each has its own capacity, and only scarce is overloaded.
	upstream, scarce string
	redis            *testbed.Redis
	postgres         *testbed.Postgres
	postgresDisk     *disk
	nodes            [nodeCount]*node
	edition          int
	// secrets are the API keys, by tenant.
	secrets map[string]string
}

var keyHolders = []string{"holder-0", "holder-1"}

func startFleet(s *scope, j *journal, o options) *fleet {
	f := &fleet{scope: s, journal: j, upstream: startUpstream(s, j), scarce: startUpstream(s, j), secrets: map[string]string{}}
	program, err := os.ReadFile(o.weir)
	s.must(err)
	f.program = filepath.Join(newDisk(s, o.isolate).dir, "weir")
	s.must(os.WriteFile(f.program, program, 0o700))
	// Only a Redis that writes each change before it answers forgets nothing when it is killed.
	f.redis = testbed.StartRedis(s, fmt.Sprintf("dir %q", newDisk(s, o.isolate).dir), "appendonly yes", "appendfsync always")
	f.postgresDisk = newDisk(s, o.isolate)
	s.must(os.Chmod(f.postgresDisk.dir, 0o711))
	f.postgres = testbed.StartPostgresIn(s, f.postgresDisk.dir, "shared_buffers=32MB", "min_wal_size=32MB", "max_wal_size=64MB",
		"dynamic_shared_memory_type=sysv") // which goes with the namespace, as a file in /dev/shm would not
	for i := range f.nodes {
		n := &node{fleet: f, index: i, dir: s.TempDir(), disk: newDisk(s, o.isolate), addr: testbed.FreeAddr(s), admin: testbed.FreeAddr(s)}
		f.nodes[i] = n
		n.writePolicy(f.policy(n, 0))
		n.start()
	}
	for _, tenant := range keyHolders {
		var out bytes.Buffer
		cmd := f.nodes[steady].command("keys", "create", "--tenant", tenant, "--json")
		cmd.Stdout = &out
		process := testbed.Start(s, cmd)
		process.Wait()
		var made struct {
			Key string `json:"key"`
		}
		if json.Unmarshal(out.Bytes(), &made) != nil {
			s.Fatalf("making a key: %s", process.Output())
		}
		f.secrets[tenant] = made.Key
	}
	return f
}
