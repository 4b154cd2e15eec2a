package testbed

import (
	"crypto/rand"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// A Postgres is a PostgreSQL server. One takes about a second to make, so tests
// that do not stop it should share it, each with a namespace of its own.
type Postgres struct {
	// URL names its database, and holds Password.
	URL, Password string
	Addr          string

	t        T
	bin, dir string
	settings []string
	process  *Process
}

// StartPostgres runs a new server until the test ends. It has the stock
// settings, fsync among them, but for those given as name=value.
func StartPostgres(t T, settings ...string) *Postgres {
	t.Helper()
	// Not t.TempDir, which the server's user could not enter when the test runs as root.
	return StartPostgresIn(t, os.TempDir(), settings...)
}

// StartPostgresIn is StartPostgres with the data under a folder, which any user must be able to enter.
func StartPostgresIn(t T, parent string, settings ...string) *Postgres {
	t.Helper()
	dir, err := os.MkdirTemp(parent, "weir-postgres-")
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	p := &Postgres{t: t, bin: postgresFolder(t), dir: dir, settings: settings, Addr: FreeAddr(t), Password: rand.Text()}
	p.URL = "postgres://weir:" + p.Password + "@" + p.Addr + "/postgres?sslmode=disable"
	initdb := Start(t, p.command("initdb", "--no-sync", "--no-locale", "--encoding=UTF8", "--auth=md5", "--username=weir",
		"--pwfile="+WriteFile(t, dir, "password", p.Password)))
	if initdb.Wait() != 0 {
		t.Fatalf("initdb failed")
	}
	p.Start()
	return p
}

// Start runs the server again, on the same data and address, and waits until it is ready.
func (p *Postgres) Start() {
	p.t.Helper()
	host, port, _ := net.SplitHostPort(p.Addr)
	args := []string{"-h", host, "-p", port, "-k", "", "-c", "max_connections=200"}
	for _, s := range p.settings {
		args = append(args, "-c", s)
	}
	process := Start(p.t, p.command("postgres", args...))
	p.process = process
	p.t.Cleanup(func() { process.Signal(syscall.SIGQUIT) }) // on SIGTERM it would wait for its clients
	process.AwaitOutput("ready to accept connections")
}

// Stop shuts the server down, and cuts its clients off.
func (p *Postgres) Stop() {
	p.process.Signal(os.Interrupt)
	p.process.Wait()
}

// Crash ends the server with no checkpoint, so that it has to recover from its log.
func (p *Postgres) Crash() {
	p.process.Signal(syscall.SIGQUIT)
	p.process.Wait()
}

// Revive waits until a server that may have failed is ready, and starts it again if it has ended.
func (p *Postgres) Revive() {
	p.t.Helper()
	Eventually(p.t, "postgres to recover or end", func() bool {
		return p.process.Exited() || exec.Command(filepath.Join(p.bin, "pg_isready"), "-d", p.URL).Run() == nil
	})
	if p.process.Exited() {
		p.Start()
	}
}

// Output is what the server has logged since it was last started.
func (p *Postgres) Output() string { return p.process.Output() }

// Dump returns everything that the database holds, as SQL.
func (p *Postgres) Dump() string {
	p.t.Helper()
	out, err := exec.Command(filepath.Join(p.bin, "pg_dump"), p.URL).CombinedOutput()
	if err != nil {
		p.t.Fatalf("pg_dump: %v\n%s", err, out)
	}
	return string(out)
}

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, name), append(args, "-D", filepath.Join(p.dir, "data"))...)
	cmd.Dir = p.dir
	if err := prepareForPostgres(cmd); err != nil {
		p.t.Fatalf("preparing %s: %v", name, err)
	}
	return cmd
}

// postgresFolder finds the server's programs, which Debian and Red Hat keep off the PATH.
func postgresFolder(t T) string {
	for pattern := range strings.FieldsSeq("/usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb") {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return filepath.Dir(found[len(found)-1])
		}
	}
	return filepath.Dir(Program(t, "initdb"))
}
