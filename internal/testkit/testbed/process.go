//go:build unix

package testbed

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Process is a running program. If the test fails, the end of its output goes into the test's log.
type Process struct {
	Cmd *exec.Cmd

	t              testing.TB
	stdout, stderr Buffer
	done           chan struct{}
}

// Environ is the test's environment with env in place of any AGENTFOLD_ and NATS_ variables. Unless env says otherwise, a
// process gets free ports and a data directory of its own, so that it never meets a server of the developer's.
func Environ(t testing.TB, env ...string) []string {
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "AGENTFOLD_") || strings.HasPrefix(v, "NATS_")
	})
	return slices.Concat(inherited, []string{"AGENTFOLD_NATS_LISTEN=127.0.0.1:0", "AGENTFOLD_DATA_DIR=" + t.TempDir()}, env)
}

// Command prepares agentfold with some arguments, and env as NAME=value.
func Command(t testing.TB, env []string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Binary(t), args...)
	cmd.Env = Environ(t, env...)
	return cmd
}

// Start starts agentfold.
func Start(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	return StartCmd(t, Command(t, env, args...))
}

// StartCmd starts any program, and collects whichever of its outputs cmd does not direct elsewhere.
func StartCmd(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = 5 * time.Second
	dieWithParent(cmd)
	Check(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if out := p.Stderr(); t.Failed() && out != "" {
			t.Logf("%s said:\n%s", cmd, out[max(0, len(out)-3000):])
		}
	})
	return p
}

// Stdout is what the process has written there so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the process has written there so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Await waits for either output to match a regular expression, and returns the match's last group.
func (p *Process) Await(pattern string) string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	var match []string
	Eventually(p.t, func() bool {
		exited := p.Exited()
		match = re.FindStringSubmatch(p.Stdout() + p.Stderr())
		return match != nil || exited
	}, p.Cmd, "to print", pattern)
	if match == nil {
		p.t.Fatalf("%s ended without printing %q", p.Cmd, pattern)
	}
	return match[len(match)-1]
}

// Wait waits for the process to end, and returns its exit code: -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("%s did not end", p.Cmd)
	}
	return p.Cmd.ProcessState.ExitCode()
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.Cmd.Process.Signal(signal) }

// Kill is kill -9, and waits for the end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	p.Thaw()
	return p.Wait()
}

// Freeze suspends the process.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw resumes it.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Result is what a finished command left.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs agentfold to its end.
func Run(t testing.TB, env []string, stdin string, args ...string) Result {
	t.Helper()
	cmd := Command(t, env, args...)
	cmd.Stdin = strings.NewReader(stdin)
	p := StartCmd(t, cmd)
	code := p.Wait()
	return Result{p.Stdout(), p.Stderr(), code}
}

// Output is Run for a command that has to succeed. It returns the standard output.
func Output(t testing.TB, env []string, stdin string, args ...string) string {
	t.Helper()
	r := Run(t, env, stdin, args...)
	if r.Code != 0 {
		t.Fatalf("agentfold %s: exit code %d\n%s%s", strings.Join(args, " "), r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// Served is a running "agentfold serve".
type Served struct {
	*Process
	NATS string // the URL of its server
	HTTP string // such as http://127.0.0.1:40123
}

// Serve starts "agentfold serve" with further arguments, and waits until it is ready.
func Serve(t testing.TB, env []string, args ...string) *Served {
	t.Helper()
	p := Start(t, append([]string{"AGENTFOLD_HTTP_ADDR=127.0.0.1:0"}, env...), append([]string{"serve"}, args...)...)
	return AwaitServe(p)
}

// AwaitServe waits until a process that runs "agentfold serve" is ready.
func AwaitServe(p *Process) *Served {
	p.t.Helper()
	return &Served{Process: p, HTTP: p.Await(`HTTP +(http://\S+)\s`), NATS: p.Await(`NATS +(\S+)\s`)}
}

// Env is the environment that points another agentfold process at the same server.
func (s *Served) Env(more ...string) []string { return (&endpoint{URL: s.NATS}).Env(more...) }
