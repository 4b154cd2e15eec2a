//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	namespaceVariable = "WEIR_SOAK_NAMESPACE"
	statusCannotMount = 77
	nobody            = 65534
)

func inNamespace() bool { return os.Getenv(namespaceVariable) != "" }

// mayMount is false on machines that let a user make a namespace but do nothing in it.
func mayMount() bool { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") == nil }

// runInNamespace runs this program again in a user and a mount namespace, where
// any user may mount a tmpfs, and no mount is seen outside or outlasts the soak.
// Root goes by another name there, since PostgreSQL will not run as root.
func runInNamespace(ctx context.Context) (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	as := func(id int) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{ContainerID: cmp.Or(id, nobody), HostID: id, Size: 1}}
	}
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), namespaceVariable+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS,
		UidMappings: as(os.Geteuid()), GidMappings: as(os.Getegid()),
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN},
		Pdeathsig:   syscall.SIGTERM,
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	if status = cmd.ProcessState.ExitCode(); status == statusCannotMount {
		return 0, errors.New("mounting in a user namespace is not permitted")
	}
	return status, nil
}
