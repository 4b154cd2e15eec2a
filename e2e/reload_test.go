package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const reloaded, reloadRefused = "msg=reloaded", "the old policy is still running"

func TestReloadKeepsWhatWasSpentAndWhatIsHeld(t *testing.T) {
	t.Parallel()
	const (
		calls  = "  calls: {per: [ip], window: {limit: 2, period: 1h}, on_failure: closed}\n"
		slots  = "  slots: {per: [ip], concurrency: {limit: 1}, on_failure: closed}\n"
		routes = "routes: [{match: /slot, limits: [slots]}, {match: /calls, limits: [calls]}]\n"
	)
	g := startGateway(t, "limits:\n"+calls+slots+routes, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			streamEcho(w, r)
		}
	})
	g.expect("/calls", 200, 200)
	held, _, echoes := g.socket("/slot")
	for _, step := range [][2]string{{"limits:\n" + calls + slots + routes, reloaded}, {routes + "limits:\n" + slots + calls, reloaded}, {"limits: [\n", reloadRefused}} {
		g.rewrite(step[0], step[1])
		g.expect("/calls", 429)
		g.expect("/slot", 429)
	}
	g.AwaitOutput(`weir.yaml:\d+`)
	if !echoes() {
		t.Error("a reload broke a running call")
	}
	_ = held.CloseNow()
	g.awaitFreeSlot()
	g.socket("/slot")
	g.expect("/slot", 429) // it was released only once
}

func TestReloadFollowsEachWayOfChangingAFile(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gatewayUnlimited, nil)
	path := filepath.Join(g.Dir, "weir.yaml")
	write := func(name, route string) string {
		return testbed.WriteFile(t, g.Dir, name, g.preamble+"routes: [{match: /"+route+", limits: []}]\n")
	}
	link := func(target, name string) error {
		return errors.Join(os.Symlink(target, name+".new"), os.Rename(name+".new", name))
	}
	// A Kubernetes volume: the file is a link through a linked folder, and only that is swapped.
	volume := func(route string) error {
		err := os.Mkdir(filepath.Join(g.Dir, route), 0o755)
		write(route+"/weir.yaml", route)
		return errors.Join(err, link(route, filepath.Join(g.Dir, "..data")))
	}
	for i, change := range []func(route string) error{
		func(route string) error { return os.Rename(write("saved", route), path) },
		func(route string) error { err := os.Rename(path, path+"~"); write("weir.yaml", route); return err },
		func(route string) error { return errors.Join(volume(route), link("..data/weir.yaml", path)) },
		volume,
	} {
		route := fmt.Sprint("v", i)
		g.expect("/elsewhere", map[bool]int{true: 200, false: 404}[i == 0])
		g.logs(reloaded, func() {
			if err := change(route); err != nil {
				t.Fatal(err)
			}
		})
		g.expect("/"+route, 200)
	}
}

func TestHalfWrittenPolicyIsNotLoaded(t *testing.T) {
	t.Parallel()
	const first, rest = "routes:\n  - {match: /a, limits: []}\n", "  - {match: /b, limits: []}\n"
	g := startGateway(t, first+rest, nil)
	f, err := os.Create(filepath.Join(g.Dir, "weir.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	_, _ = f.WriteString(g.preamble + first)
	time.Sleep(time.Second)
	g.expect("/b", 200)
	g.logs(reloaded, func() { _, _ = f.WriteString(rest); f.Close() })
	g.expect("/b", 200)
}

func TestReloadNamesASettingThatNeedsARestartAndAppliesTheRest(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gatewayUnlimited, nil)
	g.preamble = strings.Replace(g.preamble, "127.0.0.1:0", testbed.FreeAddr(t), 1)
	g.rewrite("namespace: other\n"+gatewayTwoAnHour, reloaded)
	g.AwaitOutput(`needs a restart.*setting=listen`)
	g.AwaitOutput(`needs a restart.*setting=namespace`)
	g.expect("/", 200, 200, 429)
}

func TestHTTPSServesBothVersionsAndPicksUpANewCertificate(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	cert, key, roots := testbed.Certificate(t, dir)
	g := startGateway(t, fmt.Sprintf("tls: {cert: %q, key: %q}\n", cert, key)+gatewayUnlimited, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("X-Forwarded-Proto"))
	})
	check := func(roots *x509.CertPool) {
		t.Helper()
		for _, major := range []int{1, 2} {
			g.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: major == 2}
			if resp, body := g.get(g.URL); resp.ProtoMajor != major || body != "https" {
				t.Errorf("got %s, %q", resp.Proto, body)
			}
			g.client.CloseIdleConnections()
		}
	}
	check(roots)
	g.logs(reloadRefused, func() { testbed.WriteFile(t, "", key, "not a key") })
	check(roots)
	g.logs(reloaded, func() { _, _, roots = testbed.Certificate(t, dir) })
	check(roots)
}

// A crowd posts as fast as it can, half of it on a new connection each time.
type crowd struct {
	ok   atomic.Int64
	done atomic.Bool
	all  sync.WaitGroup
}

// crowd runs until it is stopped, or until nothing listens. Any other error fails the test.
func (g *gateway) crowd() *crowd {
	c := new(crowd)
	for i := range 8 {
		c.all.Go(func() {
			client := &http.Client{Transport: &http.Transport{DisableKeepAlives: i%2 == 0}, Timeout: time.Minute}
			defer client.CloseIdleConnections()
			for !c.done.Load() {
				resp, err := client.Post(g.URL, "text/plain", strings.NewReader("order"))
				if errors.Is(err, syscall.ECONNREFUSED) {
					return
				}
				if err == nil {
					_, err = io.Copy(io.Discard, resp.Body)
					resp.Body.Close()
				}
				if err != nil || resp.StatusCode != http.StatusOK {
					g.t.Errorf("a request was dropped: %v, %v", resp, err)
					return
				}
				c.ok.Add(1)
			}
		})
	}
	g.t.Cleanup(func() { c.done.Store(true); c.all.Wait() })
	return c
}

func TestReloadAndDrainUnderLoadDropNothing(t *testing.T) {
	t.Parallel()
	var served atomic.Int64
	g := startGateway(t, gatewayUnlimited, func(http.ResponseWriter, *http.Request) { served.Add(1) })
	c := g.crowd()
	for range 10 {
		so := c.ok.Load()
		testbed.Eventually(t, "more calls", func() bool { return c.ok.Load() > so+20 })
		g.logs(reloaded, func() { g.Signal(syscall.SIGHUP) })
	}
	g.Signal(syscall.SIGTERM)
	c.all.Wait()
	if exit := g.Wait(); exit != 0 || served.Load() != c.ok.Load() {
		t.Errorf("exit %d; the upstream served %d and callers got %d", exit, served.Load(), c.ok.Load())
	}
}
