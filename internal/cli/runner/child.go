package runner

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/agentfold/agentfold/internal/cli/settings"
)

const (
	// stopWait is how long a command gets to exit after the end of its input, and again after SIGTERM.
	stopWait = 2 * time.Second
	// outputWait is how long a command's output may stay silent after its exit. A daemon that it left may hold it open.
	outputWait = 500 * time.Millisecond
)

// child is a command in a process group of its own. Read gives its standard output.
type child struct {
	process       *os.Process
	stdin, stdout *os.File
	exited        chan struct{}
	// These are set before exited is closed. consumed is how much of its input the command had read.
	code     int
	consumed int64

	// write's caller owns these.
	written   int64
	lastWrite chan struct{} // closed when all input so far is in the pipe

	mu   sync.Mutex // is held during a write to stdin
	sent int64
}

// startChild starts a command with no shell. It gets none of agentfold's settings, since they hold credentials and an
// agent runs what a model tells it to.
func startChild(command []string, watchdog *watchdog, log *slog.Logger) (*child, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, settings.Prefix) })
	cmd.SysProcAttr = ownGroup()
	unread, stdin, err1 := os.Pipe()
	stdout, toStdout, err2 := os.Pipe()
	stderr, toStderr, err3 := os.Pipe()
	defer closeAll(toStdout, toStderr)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = unread, toStdout, toStderr
	err := errors.Join(err1, err2, err3)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		closeAll(unread, stdin, stdout, stderr)
		return nil, err
	}
	watchdog.watch(cmd.Process.Pid)
	c := &child{process: cmd.Process, stdin: stdin, stdout: stdout, exited: make(chan struct{})}
	go logLines(stderr, log)
	go func() {
		_ = cmd.Wait() // the exit code says it all
		signalGroup(cmd.Process, syscall.SIGKILL)
		watchdog.watch(-cmd.Process.Pid)
		c.code = exitCode(cmd.ProcessState)
		stdin.Close()
		left, _ := io.Copy(io.Discard, unread)
		unread.Close()
		c.mu.Lock()
		c.consumed = c.sent - left
		c.mu.Unlock()
		close(c.exited)
		_ = stdout.SetReadDeadline(time.Now().Add(outputWait))
	}()
	return c, nil
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		file.Close()
	}
}

func logLines(from *os.File, log *slog.Logger) {
	defer from.Close()
	for lines := bufio.NewReader(from); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		log.Info("the agent says", "stderr", string(line))
	}
}

// exitCode gives 128 plus the signal's number for a command that a signal ended, as shells do.
func exitCode(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

func (c *child) Read(p []byte) (int, error) {
	select {
	case <-c.exited:
		_ = c.stdout.SetReadDeadline(time.Now().Add(outputWait))
	default:
	}
	n, err := c.stdout.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

// write queues input, so that a command that does not read blocks nobody.
func (c *child) write(data []byte) {
	previous, done := c.lastWrite, make(chan struct{})
	c.lastWrite, c.written = done, c.written+int64(len(data))
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		n, _ := c.stdin.Write(data) // it fails only once the command is being stopped
		c.sent += int64(n)
	}()
}

// stop ends the command and waits until it has exited. If gently is set, the command first gets time to exit by itself at
// the end of its input.
func (c *child) stop(gently bool) {
	exits := func(within time.Duration) bool {
		select {
		case <-c.exited:
			return true
		case <-time.After(within):
			return false
		}
	}
	if c.stdin.Close(); gently && exits(stopWait) {
		return
	}
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if !errors.Is(c.process.Signal(syscall.Signal(0)), os.ErrProcessDone) { // after its exit, another process may have its id
			signalGroup(c.process, signal)
		}
		if exits(stopWait) {
			return
		}
	}
	<-c.exited
}
