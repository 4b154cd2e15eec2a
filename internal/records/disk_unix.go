//go:build linux || darwin || freebsd

package records

import "syscall"

func diskSpace(path string) (free, size int64) {
	var fs syscall.Statfs_t
	if syscall.Statfs(path, &fs) != nil {
		return 0, 0
	}
	block := int64(fs.Bsize) //nolint:unconvert // its type differs between systems
	return int64(fs.Bavail) * block, int64(fs.Blocks) * block
}
