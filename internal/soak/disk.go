//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// diskSize is the most memory that a disk may take.
const diskSize = 1 << 30

// A disk is a folder that can be made full. It is a tmpfs of its own, if the soak may mount one.
type disk struct {
	scope   *scope
	dir     string
	mounted bool
}

func newDisk(s *scope, mount bool) *disk {
	d := &disk{scope: s, dir: s.TempDir(), mounted: mount}
	if mount {
		s.must(os.NewSyscallError("mount", unix.Mount("soak", d.dir, "tmpfs", 0, fmt.Sprint("mode=700,size=", diskSize))))
		s.Cleanup(func() { _ = unix.Unmount(d.dir, unix.MNT_DETACH) })
	}
	return d
}

// fill makes writes fail. A tmpfs is shrunk to what it holds, and gives ENOSPC.
// With none, the processes that write to the disk are allowed no file of any size, and get EFBIG.
func (d *disk) fill(writers func() []int) (free func()) {
	if !d.mounted {
		limitFiles(writers(), "0")
		return func() { limitFiles(writers(), "unlimited") }
	}
	d.scope.must(d.shrink())
	full, stop := context.WithCancel(d.scope)
	var shrinking sync.WaitGroup
	shrinking.Go(func() {
		for sleep(full, 50*time.Millisecond) { // a file that is deleted would make room
			_ = d.shrink()
		}
	})
	return func() {
		stop()
		shrinking.Wait()
		d.scope.must(d.resize(diskSize))
	}
}

func (d *disk) shrink() (err error) {
	for range 100 {
		var fs unix.Statfs_t
		if err := unix.Statfs(d.dir, &fs); err != nil {
			return err
		}
		if err = d.resize(max(1, fs.Blocks-fs.Bfree) * uint64(fs.Bsize)); !errors.Is(err, unix.EINVAL) { // or it grew meanwhile
			break
		}
	}
	return err
}

func (d *disk) resize(size uint64) error {
	return os.NewSyscallError("remount", unix.Mount("", d.dir, "", unix.MS_REMOUNT, fmt.Sprint("size=", size)))
}

// limitFiles acts as each process's user, since root in a container may not set another's limits.
// It passes over errors, as of a process that has ended: a fault that had no effect fails the soak.
func limitFiles(pids []int, size string) {
	for _, pid := range pids {
		cmd := exec.Command("prlimit", "--pid", strconv.Itoa(pid), "--fsize="+size+":")
		var owner unix.Stat_t
		if unix.Stat(fmt.Sprint("/proc/", pid), &owner) == nil && int(owner.Uid) != os.Geteuid() {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}}
		}
		_ = cmd.Run()
	}
}
