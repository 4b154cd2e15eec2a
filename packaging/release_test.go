package packaging

import (
	"crypto/rand"
	"debug/buildinfo"
	"debug/elf"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testbed"
)

func TestRelease(t *testing.T) {
	t.Parallel()
	testbed.Binary(t) // which makes the source an input of the test
	dist, dir := release(t, testbed.Root(t)), t.TempDir()
	contains(t, sh(t, dist, `sha256sum -c SHA256SUMS`), ".deb: OK", ".tar.gz: OK")
	sh(t, dir, `tar -xzf "$1"/*.tar.gz --strip-components=1; dpkg-deb --raw-extract "$1"/*.deb deb`, dist)
	weir := filepath.Join(dir, "weir")
	info, err := buildinfo.ReadFile(weir)
	if err != nil {
		t.Fatal(err)
	}

	t.Run("the archive serves and limits", func(t *testing.T) {
		testbed.WriteFile(t, dir, "weir.yaml", strings.NewReplacer(
			"http://127.0.0.1:3000", startAPI(t), "127.0.0.1:8080", "127.0.0.1:0", "600/1m", "1/1h",
		).Replace(sh(t, dir, `cat weir.yaml`)))
		cmd := exec.Command(weir, "serve")
		cmd.Dir, cmd.Env = dir, []string{}
		admits(t, 100, "", testbed.StartWeir(t, cmd).URL)
	})

	t.Run("the binary is static and names no path of this machine", func(t *testing.T) {
		file, err := elf.Open(weir)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Error("it needs a dynamic linker")
		}
		contains(t, info.String(), "-trimpath=true")
	})

	t.Run("the version is the commit's", func(t *testing.T) {
		contains(t, info.String(), "vcs.revision="+sh(t, testbed.Root(t), `git rev-parse HEAD`))
		contains(t, sh(t, dir, `./weir --version`), "weir "+info.Main.Version+" ")
		contains(t, sh(t, dist, `ls`), "weir_"+info.Main.Version[1:]+"_linux_")
	})

	t.Run("each linked module has its licence", func(t *testing.T) {
		licences := sh(t, dir, `cat THIRD-PARTY-LICENSES`)
		contains(t, licences, "======== go/LICENSE")
		for _, module := range info.Deps {
			contains(t, licences, "======== "+module.Path+"@"+module.Version+"/")
		}
	})

	t.Run("the package has the same program, and keeps its secrets and settings", func(t *testing.T) {
		sh(t, dir, `cmp weir deb/usr/bin/weir; cmp THIRD-PARTY-LICENSES deb/usr/share/doc/weir/THIRD-PARTY-LICENSES`)
		contains(t, sh(t, dir, `cat deb/DEBIAN/conffiles; stat -c '%a %n' deb/etc/weir/*`), "/etc/weir/weir.env\n/etc/weir/weir.yaml\n", "600 deb/etc/weir/weir.env")
		contains(t, sh(t, dir, `source deb/usr/share/bash-completion/completions/weir; complete -p weir`), "__start_weir")
	})
}

func TestSystemdHearsOfReadinessAndOfTheTimeToDrain(t *testing.T) {
	t.Parallel()
	socket := "@weir-" + rand.Text() // an abstract name, which has no file
	systemd, err := net.ListenPacket("unixgram", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	hear := func(want string) {
		t.Helper()
		_ = systemd.SetDeadline(time.Now().Add(time.Minute))
		message := make([]byte, 100)
		if n, _, err := systemd.ReadFrom(message); string(message[:n]) != want {
			t.Fatalf("heard %q (%v), want %q", message[:n], err, want)
		}
	}
	w := testbed.Serve(t, "upstream: "+startAPI(t)+"\ntimeouts: {drain: 10m}\nroutes: [{match: /, limits: []}]", "NOTIFY_SOCKET="+socket)
	hear("READY=1")
	w.Stop()
	hear("STOPPING=1\nEXTEND_TIMEOUT_USEC=615000000")
}
