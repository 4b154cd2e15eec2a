package testbed

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

var root = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/weir/weir").Output()
	return strings.TrimSpace(string(out)), err
})

// Root returns the folder of Weir's source.
func Root(t T) string {
	t.Helper()
	dir, err := root()
	if err != nil {
		t.Fatalf("finding the source: %v", err)
	}
	return dir
}

var binary = sync.OnceValues(func() (string, error) {
	dir, _ := root()
	// Listing the source makes it an input of the test, so that go test caches no result across an edit.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != dir && entry.IsDir() && entry.Name()[0] == '.' {
			return fs.SkipDir
		}
		return err
	})
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(cache, "weir-testbed", fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(dir))), "weir")
	lock := flock.New(path + ".lock") // test packages run side by side
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), lock.Lock()); err != nil {
		return "", err
	}
	defer lock.Close()
	if out, err := exec.Command("go", "build", "-C", dir, "-buildvcs=false", "-o", path, "./cmd/weir").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return path, nil
})

// Binary returns the path of the weir command, built once for each test process.
func Binary(t T) string {
	t.Helper()
	Root(t)
	path, err := binary()
	if err != nil {
		t.Fatalf("building weir: %v", err)
	}
	return path
}

// Command prepares the weir command to run in dir.
func Command(t T, dir string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Binary(t), args...)
	cmd.Dir = dir
	return cmd
}

// Run runs the weir command in dir to its end.
func Run(t T, dir string, args ...string) (stdout, stderr string, exit int) {
	t.Helper()
	var out bytes.Buffer
	cmd := Command(t, dir, args...)
	cmd.Stdout = &out
	p := Start(t, cmd)
	exit = p.Wait()
	return out.String(), p.Output(), exit
}

// A Weir is a running gateway.
type Weir struct {
	*Process
	// Dir is its working folder, which holds weir.yaml and the data folder.
	Dir string
	// URL and AdminURL have no trailing slash. AdminURL is empty if the policy has no admin listener.
	URL, AdminURL string
}

// Serve runs weir serve on a policy, in a new folder, with env added to its
// environment. For an admin listener, say `admin: {listen: 127.0.0.1:0}`.
func Serve(t T, policy string, env ...string) *Weir {
	t.Helper()
	dir := t.TempDir()
	WritePolicy(t, dir, policy)
	return ServeIn(t, dir, env...)
}

// ServeIn runs weir serve on the weir.yaml in dir. It also restarts a gateway that was stopped.
func ServeIn(t T, dir string, env ...string) *Weir {
	t.Helper()
	cmd := Command(t, dir, "serve")
	cmd.Env = append(os.Environ(), env...)
	return StartWeir(t, cmd)
}

// StartWeir starts a command that runs a gateway, and waits until it is ready.
func StartWeir(t T, cmd *exec.Cmd) *Weir {
	t.Helper()
	w := &Weir{Process: Start(t, cmd), Dir: cmd.Dir}
	w.AwaitOutput(`msg=ready`)
	w.URL, w.AdminURL = w.Listener("proxy"), w.Listener("admin")
	return w
}

// Listener returns the URL that the gateway logged for a listener, or "" if it has none by that name.
func (w *Weir) Listener(name string) string {
	if m := regexp.MustCompile(`msg=listening listener=` + name + ` url=(\S+)`).FindStringSubmatch(w.Output()); m != nil {
		return m[1]
	}
	return ""
}

var listenKey = regexp.MustCompile(`(?m)^listen:`)

// WritePolicy writes weir.yaml into dir. A policy that names no address gets a free port.
func WritePolicy(t T, dir, policy string) {
	t.Helper()
	if !listenKey.MatchString(policy) {
		policy += "\nlisten: 127.0.0.1:0\n"
	}
	WriteFile(t, dir, "weir.yaml", policy)
}
