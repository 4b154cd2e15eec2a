// Package packaging holds the files that scripts/release ships, and the tests that use them as a new user would.
package packaging

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testbed"
)

// try runs a shell script in dir, with args as $1 and on, and returns all that it printed.
func try(dir, script string, args ...string) (string, error) {
	cmd := exec.Command("bash", append([]string{"-euo", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// sh is try for a script that must succeed.
func sh(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	out, err := try(dir, script, args...)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("there is no %q in:\n%.3000s", part, text)
		}
	}
}

// shipped returns a file of the source, with pairs of old and new text replaced.
func shipped(t *testing.T, path string, pairs ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testbed.Root(t), path))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(string(text), pairs[i]) {
			t.Fatalf("%s no longer has %q", path, pairs[i])
		}
	}
	return strings.NewReplacer(pairs...).Replace(string(text))
}

// documented returns the nth block of commands under a heading of docs/install.md.
func documented(t *testing.T, heading string, n int) string {
	t.Helper()
	_, section, _ := strings.Cut(shipped(t, "docs/install.md", "amd64", runtime.GOARCH), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1)
	if n >= len(blocks) {
		t.Fatalf("%q has %d blocks of commands", heading, len(blocks))
	}
	return blocks[n][1]
}

// release runs scripts/release in a checkout, and returns the folder that it filled.
func release(t *testing.T, checkout string) string {
	t.Helper()
	dist := t.TempDir()
	sh(t, checkout, `DIST=$1 scripts/release`, dist)
	return dist
}

func startAPI(t *testing.T) string {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "from the API") }))
	t.Cleanup(api.Close)
	return api.URL
}

// get returns the status and body of a reply, or 0 and the error. The key may be empty.
func get(url, key string) (int, string) {
	r, _ := http.NewRequest(http.MethodGet, url, nil)
	r.Close = true
	if key != "" {
		r.Header.Set("Authorization", "Bearer "+key)
	}
	reply, err := http.DefaultClient.Do(r)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return 0, err.Error()
	}
	return reply.StatusCode, string(body)
}

// admits checks that n calls, taken to the gateways in turn, reach the API, and that one more is refused.
func admits(t *testing.T, n int, key string, urls ...string) {
	t.Helper()
	for i := range n {
		if status, body := get(urls[i%len(urls)], key); status != http.StatusOK || body != "from the API" {
			t.Fatalf("call %d: %d %s", i+1, status, body)
		}
	}
	if status, body := get(urls[n%len(urls)], key); status != http.StatusTooManyRequests {
		t.Fatalf("call %d was not refused: %d %s", n+1, status, body)
	}
}

// keyLine finds the secret in what weir keys create prints.
const keyLine = `(?m)^key +(\S+)\n`
