//go:build unix

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/records"
)

// becomeOwner makes root, for good, the user who owns the policy's SQLite file,
// or else the nearest folder on the way to it. Files that root made there would shut the gateway out.
func becomeOwner(p *policy.Policy) error {
	if os.Geteuid() != 0 || !records.InFile(p) {
		return nil
	}
	path := records.File(p)
	info, err := os.Lstat(path) // not Stat, or a link that the gateway's user made could lead root anywhere
	for errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
		info, err = os.Stat(path)
	}
	if err != nil {
		return nil //nolint:nilerr // opening the store says what is wrong
	}
	owner := info.Sys().(*syscall.Stat_t)
	if owner.Uid == 0 {
		return nil
	}
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(int(owner.Gid)), syscall.Setuid(int(owner.Uid))); err != nil {
		return fmt.Errorf("run this as user %d, who owns %s: %w", owner.Uid, path, err)
	}
	return nil
}
