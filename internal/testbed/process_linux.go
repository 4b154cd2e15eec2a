package testbed

import (
	"os/exec"
	"syscall"
)

// dieWithParent ends the program even if the test binary crashes and runs no cleanup.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	if cmd.SysProcAttr.Pdeathsig == 0 {
		cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM
	}
}

// thaw lets a process that a test froze with SIGSTOP see its SIGTERM.
func thaw(p *Process) { p.Signal(syscall.SIGCONT) }
