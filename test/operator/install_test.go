package operator

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

const module = "github.com/agentfold/agentfold"

func run(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, testbed.Environ(t, env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// servesTheDemo runs a program in an empty directory, where it has only what was built into it.
func servesTheDemo(t *testing.T, program string) {
	cmd := exec.Command(program, "serve", "--demo", "--http-addr", "127.0.0.1:0")
	cmd.Dir, cmd.Env = t.TempDir(), testbed.Environ(t, "AGENTFOLD_DATA_DIR=")
	served := testbed.AwaitServe(testbed.StartCmd(t, cmd))
	awaitStatus(t, served.HTTP+"/v1/sessions/demo.live", http.StatusOK)
	_, page := fetch(t, served.HTTP+"/")
	contains(t, page, "<title>")
	if code := served.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	must(os.Stat(filepath.Join(cmd.Dir, "agentfold-data", "jetstream")))
}

func TestACopiedBinaryServesTheDemo(t *testing.T) {
	t.Parallel()
	copied := filepath.Join(t.TempDir(), "agentfold")
	run(t, "", nil, "cp", testbed.Binary(t), copied)
	servesTheDemo(t, copied)
}

// The go command fetches this module from a git repository of the checkout's files, and all others from the module cache.
func TestGoInstallServesTheDemoAndAnotherModuleImportsTheClient(t *testing.T) {
	t.Parallel()
	testbed.Slow(t, "the first run compiles every dependency again")
	git := testbed.Need(t, "git")
	dir := t.TempDir()
	repo := filepath.Join(dir, "repo.git")
	run(t, dir, nil, git, "init", "--quiet", "--bare", "--initial-branch=main", repo)
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--quiet", "--no-gpg-sign", "--message=All"}, {"tag", "--no-sign", "v0.0.1"}} {
		run(t, testbed.Root(), nil, append([]string{git, "-c", "user.name=test", "-c", "user.email=test@example.com", "--git-dir", repo, "--work-tree", "."}, args...)...)
	}
	env := []string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module, "GIT_ALLOW_PROTOCOL=file",
		"GOPRIVATE=" + module, "GONOPROXY=" + module, "GOSUMDB=off", "GOTOOLCHAIN=local", "GOFLAGS=-modcacherw -trimpath", "GOBIN=" + dir, "GOMODCACHE=" + filepath.Join(dir, "mod"),
		"CGO_ENABLED=0", // as in the Dockerfile, so that this and deploy/check compile the dependencies once
		"GOPROXY=file://" + filepath.Join(run(t, dir, nil, "go", "env", "GOMODCACHE"), "cache", "download"),
	}
	goTool := filepath.Join(run(t, testbed.Root(), nil, "go", "env", "GOROOT"), "bin", "go")
	run(t, dir, env, goTool, "install", module+"/cmd/agentfold@v0.0.1")
	contains(t, run(t, dir, nil, filepath.Join(dir, "agentfold"), "--version"), "v0.0.1")
	servesTheDemo(t, filepath.Join(dir, "agentfold"))

	app := t.TempDir()
	testbed.Check(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(importer), 0o600))
	run(t, app, env, goTool, "mod", "init", "example.com/app")
	run(t, app, env, goTool, "get", module+"/client@v0.0.1")
	run(t, app, env, goTool, "build", "-o", "app")
	if linked := run(t, app, env, goTool, "version", "-m", "app"); strings.Contains(linked, "nats-server") || strings.Contains(linked, "prometheus") {
		t.Errorf("the client links more than it needs:\n%s", linked)
	}
	served := testbed.Serve(t, nil)
	testbed.Output(t, served.Env(), say(1, "hello"), "publish", "s")
	get(t, served.Env(), "s")
	contains(t, run(t, app, nil, "./app", served.NATS), "hello")
}

const importer = `package main

import (
	"context"
	"fmt"
	"os"

	"github.com/agentfold/agentfold/client"
)

func main() {
	c, err := client.Connect(context.Background(), client.Config{URL: os.Args[1]})
	if err != nil {
		panic(err)
	}
	head, err := c.Snapshot(context.Background(), "s")
	if err != nil {
		panic(err)
	}
	fmt.Println(head.State.Messages[0].Text)
}
`
