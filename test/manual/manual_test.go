// Package manual runs the commands of the README and the docs as they are written, and follows their links.
package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func pages(t *testing.T) map[string]string {
	paths, _ := filepath.Glob(filepath.Join(testbed.Root(), "docs", "*.md"))
	texts := map[string]string{}
	for _, path := range append(paths, filepath.Join(testbed.Root(), "README.md")) {
		text, err := os.ReadFile(path)
		testbed.Check(t, err)
		texts[path] = string(text)
	}
	return texts
}

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

func shell(t *testing.T, env []string, script string) *exec.Cmd {
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = testbed.Root()
	cmd.Env = testbed.Environ(t, append(env, "PATH="+filepath.Dir(testbed.Binary(t))+string(os.PathListSeparator)+os.Getenv("PATH"))...)
	return cmd
}

// The README's first command is the server for all the others. Only its ports differ from what a reader gets.
func TestEveryShellBlockRuns(t *testing.T) {
	for _, program := range []string{"bash", "curl", "nats", "openssl"} {
		testbed.Need(t, program)
	}
	const serve, tests = "go run ./cmd/agentfold serve --demo\n", "go test ./...\n"
	texts := pages(t)
	if readme := texts[filepath.Join(testbed.Root(), "README.md")]; !strings.Contains(readme, "```sh\n"+serve+"```") || !strings.Contains(readme, "```sh\n"+tests+"```") {
		t.Fatal("the README lacks the command that starts the server, or the one that runs the tests")
	}
	served := testbed.Serve(t, nil, "--demo")
	testbed.Eventually(t, func() bool {
		list := testbed.Output(t, served.Env(), "", "sessions")
		return regexp.MustCompile(`demo\.approval +waiting`).MatchString(list) && regexp.MustCompile(`demo\.bugfix +completed`).MatchString(list)
	}, "the demo has played")
	ran := 0
	for path, text := range texts {
		for _, block := range shellBlock.FindAllStringSubmatch(text, -1) {
			if block[1] == serve || block[1] == tests {
				continue
			}
			if strings.Contains(block[1], "go test") {
				t.Errorf("%s would run tests within this test; mark the block as console:\n%s", filepath.Base(path), block[1])
				continue
			}
			script := strings.NewReplacer("http://127.0.0.1:8080", served.HTTP, "curl ", "curl --fail-with-body ").Replace(block[1])
			if out, err := shell(t, served.Env("NATS_URL="+served.NATS, "GOBIN="+t.TempDir()), script).CombinedOutput(); err != nil {
				t.Errorf("%s:\n%s\n%v: %s", filepath.Base(path), block[1], err, out)
			}
			ran++
		}
	}
	if ran < 10 {
		t.Errorf("only %d blocks were found", ran)
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	texts := pages(t)
	for path, text := range texts {
		for _, link := range regexp.MustCompile(`\]\(([^)#:\s]*)(#[^)]*)?\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %s", filepath.Base(path), link[0])
			}
			found := link[2] == ""
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(texts[target], -1) {
				anchor := regexp.MustCompile(`[^\w\- ]`).ReplaceAllString(strings.ToLower(heading[1]), "")
				found = found || "#"+strings.ReplaceAll(anchor, " ", "-") == link[2]
			}
			if !found {
				t.Errorf("%s: %s has no such heading", filepath.Base(path), link[0])
			}
		}
	}
}
