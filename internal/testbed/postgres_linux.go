package testbed

import (
	"os"
	"os/exec"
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
