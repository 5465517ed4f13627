package released

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestTheProgramsOfTheOldDocsRun(t *testing.T) {
	t.Parallel()
	bin := testbed.BuildModule(t, "testdata/0.1.0/programs")
	env := testbed.Server(t).Env()
	start := func(program string, args ...string) *testbed.Process {
		cmd := exec.Command(filepath.Join(bin, program), args...)
		cmd.Env = testbed.Environ(t, env...)
		return testbed.StartCmd(t, cmd)
	}
	mustPrint := func(p *testbed.Process, want string) {
		t.Helper()
		if code := p.Wait(); code != 0 || p.Stdout() != want {
			t.Errorf("%s exits with %d and prints %q, want %q", p.Cmd, code, p.Stdout(), want)
		}
	}
	mustPrint(start("docs", "library"), "Hello\nHi\nHello\n0\n")

	start("docs", "worker").Await("started")
	start("docs", "runtime")
	watcher := start("docs", "watch")
	mustPrint(start("docs", "follow"), "You said: good morning\ncompleted: You said: good morning\n")
	watcher.Await("completed\n")

	start("example", "loud")
	reply := testbed.Start(t, env, "answer", "loud", "--prompt", "shout hello", "--wait")
	testbed.Eventually(t, func() bool {
		return strings.Contains(testbed.Run(t, env, "", "answer", "loud").Stdout, "May I shout?")
	}, "the request for approval")
	testbed.Output(t, env, "", "answer", "loud", "allow")
	mustPrint(reply, "You said: HELLO\n")
}
