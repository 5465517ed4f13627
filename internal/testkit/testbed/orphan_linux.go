package testbed

import (
	"os/exec"
	"syscall"
)

// dieWithParent ends a process even when the test that started it times out, which runs no cleanups.
func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
