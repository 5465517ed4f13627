package runner

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// WatchdogCommand is the hidden command of this program that calls Watchdog.
const WatchdogCommand = "watchdog"

// watchdog is a second process, which stops a replica's commands if the replica is killed.
type watchdog struct {
	cmd   *exec.Cmd
	input io.WriteCloser
}

func startWatchdog() (_ *watchdog, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	w := &watchdog{cmd: exec.Command(self, WatchdogCommand)}
	w.cmd.SysProcAttr = ownGroup()
	if w.input, err = w.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	return w, w.cmd.Start()
}

// watch adds the process group with this leader's id. A negative id removes that group.
func (w *watchdog) watch(id int) { fmt.Fprintln(w.input, id) }

func (w *watchdog) close() {
	w.input.Close()
	_ = w.cmd.Wait()
}

// Watchdog reads what watch writes, and at the end of that input stops the process groups that are left.
func Watchdog(input io.Reader) {
	leaders := map[int]*os.Process{}
	for id := 0; ; {
		if _, err := fmt.Fscanln(input, &id); err != nil {
			break
		} else if id <= 1 {
			delete(leaders, -id)
		} else if leader, err := os.FindProcess(id); err == nil {
			leaders[id] = leader
		}
	}
	if len(leaders) == 0 {
		return
	}
	for _, leader := range leaders {
		signalGroup(leader, syscall.SIGTERM)
	}
	time.Sleep(stopWait)
	for _, leader := range leaders {
		signalGroup(leader, syscall.SIGKILL)
	}
}
