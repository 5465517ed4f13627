package examples

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// converse prompts a runtime before it starts, while it runs, and after a second one has started. It calls both with the
// first once there are two, and returns the environment of the deployment.
func converse(t *testing.T, both func(first *testbed.Process), program string, args ...string) (env []string) {
	env = testbed.Serve(t, nil).Env()
	start := func() *testbed.Process {
		cmd := exec.Command(program, args...)
		cmd.Env = testbed.Environ(t, env...)
		return testbed.StartCmd(t, cmd)
	}
	ask := func(text string) {
		t.Helper()
		if got := testbed.Output(t, env, "", "answer", "demo.s", "--prompt", text, "--wait"); got != "You said: "+text+"\n" {
			t.Fatalf("the reply to %q is %q", text, got)
		}
	}
	testbed.Output(t, env, "", "answer", "demo.s", "--prompt", "too early")
	first := start()
	ask("good morning 😀")
	start()
	both(first)
	ask("again")
	transcript := testbed.Output(t, env, "", "get", "demo.s")
	for _, text := range []string{"too early", "good morning 😀", "again"} {
		if n := strings.Count(transcript, "You said: "+text); n != 1 {
			t.Errorf("%q was answered %d times:\n%s", text, n, transcript)
		}
	}
	return env
}

func TestTheGoRuntime(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "runtime")
	if out, err := exec.Command("go", "build", "-o", program, "./go").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	env := converse(t, func(first *testbed.Process) {
		if code := first.Wait(); code != 1 || !strings.Contains(first.Stderr(), "another runtime has opened") {
			t.Errorf("the replaced runtime exits with %d: %s", code, first.Stderr())
		}
	}, program, "demo.s")
	waiting := testbed.Start(t, env, "answer", "demo.s", "--prompt", "shout hello", "--wait")
	testbed.Eventually(t, func() bool { return strings.Contains(testbed.Output(t, env, "", "answer", "demo.s"), "May I shout?") })
	testbed.Output(t, env, "", "answer", "demo.s", "allow")
	if code := waiting.Wait(); code != 0 || waiting.Stdout() != "You said: HELLO\n" {
		t.Errorf("it exits with %d and prints %q", code, waiting.Stdout())
	}
}

// nodeExample copies the example to a directory where it finds the tests' packages.
func nodeExample(t *testing.T) (node, dir string) {
	node, dir = testbed.Need(t, "node"), t.TempDir()
	modules := testbed.NodeModules(t, "@nats-io/transport-node")
	for _, name := range []string{"runtime.js", "package.json"} {
		data, err := os.ReadFile(filepath.Join("node", name))
		testbed.Check(t, err)
		testbed.Check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	testbed.Check(t, os.Symlink(modules, filepath.Join(dir, "node_modules")))
	return node, dir
}

func TestTheNodeRuntime(t *testing.T) {
	t.Parallel()
	node, dir := nodeExample(t)
	converse(t, func(*testbed.Process) {}, node, filepath.Join(dir, "runtime.js"))
}

// A backup holds neither consumers, snapshots nor offers, so the restored namespace knows only from its log what has run.
func TestARestoreRunsNoFinishedPromptAgain(t *testing.T) {
	t.Parallel()
	node, dir := nodeExample(t)
	server := testbed.Server(t)
	st, env := server.Store(), server.Env()
	run := func(text string) {
		worker := testbed.Start(t, env, "worker")
		worker.Await("worker ready")
		cmd := exec.Command(node, filepath.Join(dir, "runtime.js"), "s")
		cmd.Env = testbed.Environ(t, env...)
		runtime := testbed.StartCmd(t, cmd)
		testbed.Output(t, env, "", "answer", "s", "--prompt", text, "--wait")
		runtime.Kill()
		worker.Stop()
	}
	run("pay the invoice")
	testbed.Output(t, env, "", "answer", "s", "--prompt", "queued at the backup")
	for _, stream := range []string{st.Snapshots.Stream, st.Sessions.Stream, st.Offers.Stream} {
		testbed.Check(t, st.JS.DeleteStream(t.Context(), stream))
	}
	run("after the restore")
	if log := testbed.Output(t, env, "", "replay", "--raw", "s"); strings.Count(log, `"turn.started"`) != 3 {
		t.Errorf("three prompts did not start three turns:\n%s", log)
	}
}

func TestTheNodeRuntimesTypes(t *testing.T) {
	t.Parallel()
	node, dir := nodeExample(t)
	tsc := exec.Command(node, "node_modules/typescript/bin/tsc", "--noEmit", "--allowJs", "--checkJs", "--strict", "--skipLibCheck",
		"--module", "nodenext", "--target", "es2022", "--types", "node", "runtime.js")
	tsc.Dir = dir
	if out, err := tsc.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}
