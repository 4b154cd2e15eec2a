//go:build sandbox

package packaging

// These tests change the machine that they run on, so they run only in scripts/sandbox.

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

const gateway = "http://127.0.0.1:8080"

func TestMain(m *testing.M) {
	if env, _ := os.ReadFile("/proc/1/environ"); !strings.Contains(string(env), "container=weir-sandbox") {
		_, _ = os.Stderr.WriteString("these tests install packages: run them with scripts/test-install\n")
		os.Exit(1)
	}
	m.Run()
}

// clone copies the checkout, with its edits, into a new repository, and tags it.
func clone(t *testing.T, tag string) string {
	t.Helper()
	dir := t.TempDir()
	sh(t, testbed.Root(t), `git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$1"
		cd "$1"; git init -q; git add .; git -c user.name=test -c user.email=test@example.com commit -qm test; git tag "$2"`, dir, tag)
	return dir
}

func TestInstall(t *testing.T) {
	source := clone(t, "v0.9.0-rc.1")
	candidate := release(t, source)
	sh(t, source, `git tag v0.9.0`)
	final := release(t, source)

	t.Run("a release is the same from another folder, mask and zone", func(t *testing.T) {
		sh(t, t.TempDir(), `umask 077; git clone -q "$1" .; TZ=Asia/Tokyo scripts/release; diff -r dist "$2"`, source, final)
	})
	t.Run("lintian", func(t *testing.T) { sh(t, final, `lintian --allow-root --fail-on error,warning *.deb`) })
	t.Run("archive", func(t *testing.T) {
		startSlowAPI(t)
		dir := t.TempDir()
		sh(t, dir, `cp "$1"/* .`, final)
		serve := exec.Command("bash", "-ec", strings.Replace(documented(t, "Archive", 0), "./weir", "exec ./weir", 1))
		serve.Dir = dir
		testbed.StartWeir(t, serve)
		contains(t, sh(t, dir, `curl -si "$1"`, gateway), "from the API", "X-Ratelimit-Remaining")
	})
	t.Run("deb", func(t *testing.T) { lifeOfThePackage(t, candidate, final) })
	t.Run("root leaves the data folder to its owner", func(t *testing.T) {
		dir := t.TempDir()
		testbed.WriteFile(t, dir, "weir.yaml", "data_dir: state/not/yet\nroutes: [{match: /, auth: key, limits: []}]")
		if left := sh(t, dir, `chmod 755 . ..; install -d -o nobody state; tar -xzf "$1"/*.tar.gz
			weir_*/weir keys create --tenant acme >/dev/null 2>&1; find state -name '*.db' -printf %u -o ! -user nobody -print`, final); left != "nobody" {
			t.Errorf("got %q", left)
		}
	})
	t.Run("the files of the image", func(t *testing.T) {
		root := t.TempDir()
		sh(t, source, `chmod 755 "$2"; packaging/image-root "$1"/*.tar.gz "$2"`, final, root)
		serve := exec.Command("unshare", "--root="+root, "--wd=/etc/weir", "--setgid=65532", "--setuid=65532", "/usr/bin/weir",
			"serve", "--listen", "127.0.0.1:0", "--upstream", startAPI(t), "--limit", "3/1h")
		w := testbed.StartWeir(t, serve)
		admits(t, 3, "", w.URL)
		w.Stop()
		contains(t, sh(t, root, `ls var/lib/weir`), ".counters")
	})

	// The module comes from the clone, and all others from what this machine has already fetched and verified.
	fromGit := `CLONE=$1; source "$CLONE"/scripts/flags; export GOBIN=$PWD GOPROXY=file://$(go env GOMODCACHE)/cache/download GOSUMDB=off
		` + documented(t, "Go", 1)
	goInstall, goGet, _ := strings.Cut(documented(t, "Go", 0), "\n")
	t.Run("go install", func(t *testing.T) {
		dir := t.TempDir()
		sh(t, dir, fromGit+goInstall, source)
		contains(t, sh(t, dir, `./weir --version`), "weir v0.9.0 ")
		serve := exec.Command(filepath.Join(dir, "weir"), "serve", "--listen", "127.0.0.1:0", "--upstream", startAPI(t), "--limit", "3/1h")
		serve.Dir = dir
		admits(t, 3, "", testbed.StartWeir(t, serve).URL)
	})
	t.Run("go get", func(t *testing.T) {
		dir, addr := t.TempDir(), testbed.FreeAddr(t)
		sh(t, dir, fromGit+`cp "$CLONE"/examples/service/{main.go,weir.yaml} .; go mod init example.com/api; `+goGet+`go build`, source)
		testbed.Start(t, exec.Command(filepath.Join(dir, "api"), "-listen", addr)).AwaitListen(addr)
		contains(t, sh(t, dir, `for _ in 1 2; do seq 1000 | curl -s -o /dev/null -w '%{http_code} ' --data-binary @- "$1"/count; done`, addr), "200 429")
	})
}

// startSlowAPI serves where the shipped policy expects an API. A call to /slow sends a
// channel, and is answered when that is closed.
func startSlowAPI(t *testing.T) <-chan chan struct{} {
	l, err := net.Listen("tcp", "127.0.0.1:3000")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	calls := make(chan chan struct{})
	go func() {
		_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				answer := make(chan struct{})
				calls <- answer
				<-answer
			}
			_, _ = io.WriteString(w, "from the API")
		}))
	}()
	return calls
}

const keyedPolicy = `
upstream: http://127.0.0.1:3000
admin: {listen: 127.0.0.1:90, token: "${WEIR_ADMIN_TOKEN}"}
observe: {access_log: /var/log/weir/access.log}
limits:
  calls: {per: [key], window: {limit: 3, period: "${PERIOD}", align: calendar, timezone: Asia/Tokyo}, on_failure: closed}
routes:
  - {match: /slow, limits: [], final: true}
  - {match: /, auth: key, limits: [calls]}
`

func lifeOfThePackage(t *testing.T, candidate, final string) {
	const token = `a $secret & "odd" token of more than 32 characters`
	slowCalls := startSlowAPI(t)
	run := func(script string, args ...string) string { t.Helper(); return sh(t, "/", script, args...) }
	is := func(script, want string) {
		t.Helper()
		if got, _ := try("/", script); got != want {
			t.Fatalf("%s: got %q, want %q", script, got, want)
		}
	}
	answers := func(url, key string, want int) {
		t.Helper()
		if status, body := get(url, key); status != want {
			t.Fatalf("%s: got %d %s, want %d", url, status, body, want)
		}
	}
	const pid = `systemctl show --value -p MainPID weir`
	defer func() {
		if t.Failed() {
			t.Log(run(`journalctl --no-pager`))
		}
	}()

	// An install starts nothing, and the shipped policy works as it is.
	const sudo = `sudo() { "$@"; }; `
	install, start, _ := strings.Cut(documented(t, "Debian package", 0), "\n")
	contains(t, sh(t, candidate, sudo+install), "systemctl enable --now weir")
	is(`systemctl is-active weir`, "inactive")
	contains(t, run(sudo+start), "200 OK", "from the API")
	is(`systemd-analyze verify --man=no weir.service`, "")
	run(`systemd-analyze security --threshold=20 weir.service`)
	is(`ps -o user= -p $(`+pid+`)`, "weir")
	is(`awk '/open files/ { print ($4 > 1024) }' /proc/$(`+pid+`)/limits`, "1") // the filter lets Go raise it

	// A start that fails says so.
	run(`systemctl stop weir`)
	testbed.WriteFile(t, "/etc/weir", "weir.yaml", keyedPolicy)
	is(`systemctl start weir 2>/dev/null || echo failed; systemctl stop weir`, "failed")

	// Root makes the first key, and the service can use it. The policy names no data_dir.
	run(`printf "WEIR_ADMIN_TOKEN='%s'\r\nPERIOD=month\r\n" "$1" >>/etc/weir/weir.env`, token)
	key := regexp.MustCompile(keyLine).FindStringSubmatch(run(sudo + documented(t, "Debian package", 1)))[1]
	is(`find /var/lib/weir ! -user weir -o ! -group weir`, "")
	run(`systemctl start weir`)
	admits(t, 3, key, gateway)
	answers("http://127.0.0.1:90/metrics", token, http.StatusOK)

	// A bad policy fails a reload and stops an upgrade from restarting, and the old one serves on.
	before := run(pid)
	run(`echo 'limts: {}' >>/etc/weir/weir.yaml`)
	is(`systemctl reload weir 2>/dev/null || echo failed`, "failed")
	contains(t, run(`dpkg -i "$1"/*.deb`, candidate), "The old Weir is still running")
	testbed.WriteFile(t, "/etc/weir", "weir.yaml", keyedPolicy)
	run(`systemctl reload weir`)
	is(pid, before)

	// An upgrade restarts it with the same settings, keys and spending.
	if out := run(`dpkg -i "$1"/*.deb`, final); strings.Contains(out, "downgrading") {
		t.Error(out)
	}
	contains(t, run(`/proc/$(`+pid+`)/exe --version`), "weir v0.9.0 ")
	is(`stat -c '%a %U:%G' /etc/weir`, "750 root:weir")
	admits(t, 0, key, gateway)

	// A stop waits for a running call, even past the unit's own timeout.
	run(`mkdir /run/systemd/system/weir.service.d; printf '[Service]\nTimeoutStopSec=3s\n' >/run/systemd/system/weir.service.d/short.conf; systemctl daemon-reload`)
	status := make(chan int)
	go func() { code, _ := get(gateway+"/slow", ""); status <- code }()
	answer := <-slowCalls
	run(`systemctl --no-block stop weir`)
	time.Sleep(4 * time.Second)
	close(answer)
	if got := <-status; got != http.StatusOK {
		t.Errorf("the call that was running got %d", got)
	}
	is(`systemctl stop weir; systemctl show --value -p Result weir`, "success")
	run(`systemctl start weir; test -s /var/log/weir/access.log`)

	// A removal stops it and keeps the settings. A purge keeps the data.
	run(`apt remove -y weir; grep -q Tokyo /etc/weir/weir.yaml; grep -q PERIOD /etc/weir/weir.env`)
	answers(gateway, key, 0)
	contains(t, run(`apt purge -y weir`), "Kept /var/lib/weir")
	is(`find /etc/weir* /etc/systemd /usr/share/doc/weir* -name '*weir*' 2>/dev/null`, "")
	run(`dpkg -i "$1"/*.deb; printf "WEIR_ADMIN_TOKEN='%s'\nPERIOD=month\n" "$2" >>/etc/weir/weir.env`, final, token)
	testbed.WriteFile(t, "/etc/weir", "weir.yaml", keyedPolicy)
	run(`systemctl start weir`)
	admits(t, 0, key, gateway)
}
