//go:build !(linux || darwin || freebsd)

package records

func diskSpace(string) (free, size int64) { return 0, 0 }
