//go:build !linux

package testbed

import "os/exec"

func prepareForPostgres(*exec.Cmd) error { return nil }
