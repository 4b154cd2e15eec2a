package testbed

import (
	"bytes"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"time"
)

// A Process is a running program.
type Process struct {
	t      T
	name   string
	cmd    *exec.Cmd
	output transcript
	exited chan struct{}
}

// Start runs cmd until the test ends. It captures whichever of standard output
// and standard error cmd leaves unset, and logs them if the test fails.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, name: filepath.Base(cmd.Path), cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.output
	}
	cmd.WaitDelay = time.Second
	dieWithParent(cmd)
	if err := cmd.Start(); err != nil {
		t.Fatalf("starting %s: %v", p.name, err)
	}
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Stop()
		if test, ok := t.(interface{ Failed() bool }); ok && test.Failed() {
			t.Logf("%s wrote:\n%s", p.name, p.Output())
		}
	})
	return p
}

// Pid is the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Output is what the process has written so far, up to 4 MiB.
func (p *Process) Output() string { return p.output.String() }

// Signal sends sig, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait waits for the process to end and returns its exit code, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	Eventually(p.t, p.name+" to exit", p.Exited)
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and SIGKILL if that is not enough, and returns the exit code.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	thaw(p)
	select {
	case <-p.exited:
	case <-time.After(15 * time.Second):
		p.Kill()
	}
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process as a crash would.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.exited
}

// Await waits until done reports true. It fails the test at once if the process ends first.
func (p *Process) Await(what string, done func() bool) {
	p.t.Helper()
	var ok bool
	poll(func() bool {
		exited := p.Exited()
		ok = done()
		return ok || exited
	})
	if !ok {
		p.t.Fatalf("%s never came to %s; it wrote:\n%s", p.name, what, p.Output())
	}
}

// AwaitListen waits until addr accepts connections.
func (p *Process) AwaitListen(addr string) {
	p.t.Helper()
	p.Await("listen on "+addr, func() bool {
		conn, err := net.DialTimeout("tcp", addr, time.Second)
		if err == nil {
			conn.Close()
		}
		return err == nil
	})
}

// AwaitOutput waits until the output matches a regular expression, and returns the match and its groups.
func (p *Process) AwaitOutput(pattern string) []string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	p.Await("write "+pattern, func() bool { return re.MatchString(p.Output()) })
	return re.FindStringSubmatch(p.Output())
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(b []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.text.Len() < 4<<20 {
		t.text.Write(b)
	}
	return len(b), nil
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
