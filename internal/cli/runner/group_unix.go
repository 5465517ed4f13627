//go:build unix

package runner

import (
	"os"
	"syscall"
)

// ownGroup lets a command be stopped with all that it has started, and keeps a terminal's Ctrl-C from it during a drain.
func ownGroup() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

func signalGroup(leader *os.Process, signal syscall.Signal) { _ = syscall.Kill(-leader.Pid, signal) }
