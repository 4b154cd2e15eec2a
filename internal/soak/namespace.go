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
	statusUnfurnished = 77
	nobody            = 65534
)

func inNamespaces() bool { return os.Getenv(namespaceVariable) != "" }

// furnishNamespaces makes mounts private and brings loopback up.
// It fails on machines that let a user make a namespace but do nothing in it.
func furnishNamespaces() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	loopback, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	loopback.SetUint16(unix.IFF_UP)
	return errors.Join(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, loopback), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
}

// runInNamespaces runs this program again in a user namespace, where any user may
// mount a tmpfs. Its mounts, ports and shared memory are not seen outside, and do not outlast it.
// Root goes by another name there, since PostgreSQL will not run as root.
func runInNamespaces(ctx context.Context) (status int, err error) {
	as := func(id int) []syscall.SysProcIDMap {
		return []syscall.SysProcIDMap{{ContainerID: cmp.Or(id, nobody), HostID: id, Size: 1}}
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Args[0] = os.Args[0]
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), namespaceVariable+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC,
		UidMappings: as(os.Geteuid()), GidMappings: as(os.Getegid()),
		AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN},
		Pdeathsig:   syscall.SIGTERM,
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	if status = cmd.ProcessState.ExitCode(); status == statusUnfurnished {
		return 0, errors.New("a user namespace may not mount, or may not have a network")
	}
	return status, nil
}
