package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const nobody = 65534

// prepareForPostgres gives up root, as which PostgreSQL will not run.
func prepareForPostgres(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() != 0 {
		return nil
	}
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	return os.Chown(cmd.Dir, nobody, nobody)
}

// Pids are the server's processes: the first, and those that it has started. There are none once it has ended.
func (p *Postgres) Pids() []int {
	if p.process.Exited() {
		return nil
	}
	pids := []int{p.process.Pid()}
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		pid, _ := strconv.Atoi(filepath.Base(folder))
		if _, parent := status(pid); parent == pids[0] {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Freeze stops every process of the server, with its connections left open.
func (p *Postgres) Freeze() {
	p.process.Freeze() // so that it starts no more
	p.signalAll(syscall.SIGSTOP)
}

// Thaw lets a frozen server run on.
func (p *Postgres) Thaw() { p.signalAll(syscall.SIGCONT) }

// Kill ends every process of the server, and gives none a moment to tell its client.
func (p *Postgres) Kill() {
	p.t.Helper()
	p.process.Freeze()
	pids := p.signalAll(syscall.SIGKILL)
	Eventually(p.t, "postgres to die", func() bool {
		return p.process.Exited() && !slices.ContainsFunc(pids, func(pid int) bool {
			state, _ := status(pid)
			return state != "" && state != "Z"
		})
	})
}

func (p *Postgres) signalAll(sig syscall.Signal) []int {
	pids := p.Pids()
	for _, pid := range slices.Backward(pids) { // while the first is stopped, no other's id can be reused
		_ = syscall.Kill(pid, sig)
	}
	return pids
}

// status returns zero values for a process that is gone.
func status(pid int) (state string, parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, afterName, _ := strings.CutLast(string(stat), ")")
	_, _ = fmt.Sscan(afterName, &state, &parent)
	return state, parent
}
