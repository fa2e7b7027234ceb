//go:build !linux

package testenv

import "os/exec"

// dieWithParent does nothing, because only Linux has a parent-death signal.
func dieWithParent(*exec.Cmd) {}
