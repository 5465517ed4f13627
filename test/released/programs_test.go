package released

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// buildPrograms builds a release's programs as a user would, in a module of their own, and returns their directory. That
// module takes this one's requirements, so the build needs no network.
func buildPrograms(t *testing.T, source string) string {
	const module = "github.com/agentfold/agentfold"
	dir := t.TempDir()
	testbed.Check(t, os.CopyFS(dir, os.DirFS(source)))
	for _, name := range []string{"go.mod", "go.sum"} {
		data, err := os.ReadFile(filepath.Join(testbed.Root(), name))
		testbed.Check(t, err)
		testbed.Check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	for _, args := range [][]string{
		{"mod", "edit", "-module=example.com/programs", "-require=" + module + "@v0.1.0", "-replace=" + module + "=" + testbed.Root()},
		{"build", "-buildvcs=false", "-ldflags=-w", "-o", "bin/", "./..."},
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("go %s: %v\n%s", args[0], err, out)
		}
	}
	return filepath.Join(dir, "bin")
}

func TestTheProgramsOfTheOldDocsRun(t *testing.T) {
	t.Parallel()
	bin := buildPrograms(t, "testdata/0.1.0/programs")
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
