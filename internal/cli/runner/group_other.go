//go:build !unix

package runner

import (
	"os"
	"syscall"
)

func ownGroup() *syscall.SysProcAttr { return nil }

// signalGroup can reach only the command itself here, and only kill it.
func signalGroup(leader *os.Process, _ syscall.Signal) { _ = leader.Kill() }
