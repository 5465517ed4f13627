// Package browser_test runs the JavaScript client and the inspector in browsers, against the agentfold program.
package browser_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestClient(t *testing.T)  { run(t, "client.test.js") }
func TestKV(t *testing.T)      { run(t, "kv.test.js") }
func TestPackage(t *testing.T) { run(t, "package.test.js") }
func TestDemo(t *testing.T)    { run(t, "demo.test.js") }

func TestChatApp(t *testing.T) {
	testbed.Slow(t, "it builds an app and drives a browser")
	runtime := filepath.Join(t.TempDir(), "runtime")
	if out, err := exec.Command("go", "build", "-o", runtime, "../../examples/chat/runtime").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	run(t, "chat.test.js", "TEST_RUNTIME="+runtime)
}

func TestInspector(t *testing.T) {
	testbed.Slow(t, "it drives a browser for long")
	run(t, "inspector.test.js")
}

func TestAccessibility(t *testing.T) {
	testbed.Slow(t, "it drives a browser for long")
	run(t, "accessibility.test.js")
}

func TestFirefoxAndNginx(t *testing.T) {
	testbed.Slow(t, "it drives a browser for long")
	run(t, "flows.test.js", "TEST_FIREFOX="+testbed.Need(t, "firefox-esr"), "TEST_NGINX="+testbed.Need(t, "nginx"))
}

func TestWorkersPageWithANodeDown(t *testing.T) {
	testbed.Slow(t, "it drives a browser for long")
	cluster := testbed.Cluster(t, 3)
	run(t, "cluster.test.js", "TEST_NATS_URL="+cluster.URL, "TEST_NATS_PID="+strconv.Itoa(cluster.Nodes[0].Cmd.Process.Pid))
}

// run runs the tests of one script. With "go test -v" it shows their names.
func run(t *testing.T, script string, env ...string) {
	node, chromium := testbed.Need(t, "node"), testbed.Need(t, "chromium")
	testbed.NodeModules(t, "playwright-core")
	noteInputs(t)

	cmd := exec.CommandContext(t.Context(), node, "--test-reporter=tap", script)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Env = testbed.Environ(t, append(env,
		"TEST_AGENTFOLD="+testbed.Binary(t), "TEST_CHROMIUM="+chromium, "TEST_DIR="+t.TempDir(),
		"TEST_ADDRS="+strings.Join([]string{testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)}, ","))...)
	output, err := cmd.CombinedOutput()
	if err != nil || !regexp.MustCompile(`(?m)^# pass [1-9]`).Match(output) {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	for _, line := range regexp.MustCompile(`(?m)^ok .*`).FindAll(output, -1) {
		t.Logf("%s", line)
	}
}

// noteInputs touches what only node and the program read, so that "go test" does not reuse a result after it changes.
func noteInputs(t *testing.T) {
	for _, pattern := range []string{"test/browser/*.js", "test/browser/*/*.js", "js/*/*", "gateway/inspector/*", "examples/kvchat/*", "examples/chat/*", "examples/chat/*/*", "gateway/inspector/*/*"} {
		files, err := filepath.Glob(filepath.Join(testbed.Root(), pattern))
		testbed.Check(t, err)
		for _, file := range files {
			_, _ = os.Stat(file)
		}
	}
}
