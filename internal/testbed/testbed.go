// Package testbed runs real programs for tests and benchmarks. Each listens on
// loopback, and is ended by its process id when the test is over.
package testbed

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"
)

// T is the part of testing.TB that a benchmark program can supply too.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	TempDir() string
}

// patience bounds every wait. It is wide because test machines are often overloaded.
const patience = 60 * time.Second

// Program returns the path of an installed program, and fails the test if there is none.
func Program(t T, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/usr/local/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Fatalf("%s is not installed: install it, or add its folder to PATH", name)
	return ""
}

var givenPorts sync.Map

// FreeAddr returns a loopback address that nothing listens on. Its port lies
// below those that the kernel hands out, so no outgoing connection takes it meanwhile.
func FreeAddr(t T) string {
	t.Helper()
	for range 1000 {
		addr := "127.0.0.1:" + strconv.Itoa(12000+rand.IntN(20000))
		if _, given := givenPorts.LoadOrStore(addr, true); given {
			continue
		}
		if l, err := net.Listen("tcp", addr); err == nil {
			l.Close()
			return addr
		}
	}
	t.Fatalf("no free port on loopback")
	return ""
}

// WriteFile writes a file into dir and returns its path.
func WriteFile(t T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

// Eventually waits until done reports true, and fails the test if it never does.
func Eventually(t T, what string, done func() bool) {
	t.Helper()
	if !poll(done) {
		t.Fatalf("waited %v for %s", patience, what)
	}
}

func poll(done func() bool) bool {
	for end := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}
