package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// A Ratelimit is a running envoyproxy/ratelimit.
type Ratelimit struct {
	// URL serves /json, and GRPC is the address of the rate limit protocol.
	URL, GRPC string
}

// StartRatelimit runs envoyproxy/ratelimit, whose program is named service_cmd,
// on the texts of some files and with more settings. It sends no statistics.
func StartRatelimit(t T, store *Redis, files []string, env ...string) Ratelimit {
	t.Helper()
	dir, web, rpc := t.TempDir(), FreeAddr(t), FreeAddr(t)
	config := filepath.Join(dir, "ratelimit", "config")
	if err := os.MkdirAll(config, 0o755); err != nil {
		t.Fatalf("%v", err)
	}
	for i, text := range files {
		WriteFile(t, config, strconv.Itoa(i)+".yaml", text)
	}
	cmd := exec.Command(Program(t, "service_cmd"))
	cmd.Env = append([]string{
		"HOST=127.0.0.1", "PORT=" + Port(web), "GRPC_HOST=127.0.0.1", "GRPC_PORT=" + Port(rpc), "DEBUG_HOST=127.0.0.1", "DEBUG_PORT=" + Port(FreeAddr(t)),
		"RUNTIME_ROOT=" + dir, "RUNTIME_SUBDIRECTORY=ratelimit", "RUNTIME_WATCH_ROOT=false",
		"REDIS_SOCKET_TYPE=tcp", "REDIS_URL=" + store.Addr, "USE_STATSD=false", "DISABLE_STATS=true",
	}, env...)
	p := Start(t, cmd)
	p.AwaitListen(web)
	p.AwaitListen(rpc)
	return Ratelimit{URL: "http://" + web, GRPC: rpc}
}
