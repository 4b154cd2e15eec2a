//go:build !linux

package testbed

import "os/exec"

func dieWithParent(*exec.Cmd) {}

func thaw(*Process) {}
