//go:build !linux

package testbed

import "os/exec"

// dieWithParent has no equivalent here.
func dieWithParent(*exec.Cmd) {}
