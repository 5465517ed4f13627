// Package packages installs the Python and JavaScript packages outside the checkout, as their users get them.
package packages

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// Program is a script in a directory where its package is installed.
type Program struct {
	Interpreter, Dir, Script string
}

// Command prepares the program with an environment.
func (p Program) Command(env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(p.Interpreter, append([]string{p.Script}, args...)...)
	cmd.Dir, cmd.Env = p.Dir, env
	return cmd
}

// Python builds the wheel, and installs it beside a copy of a script. The interpreter is the one that .ci/run installs, or
// else the one on the PATH.
func Python(t testing.TB, script string) Program {
	cache, _ := os.UserCacheDir()
	python, err := exec.LookPath(filepath.Join(cache, "agentfold-ci", "python", "bin", "python"))
	if err != nil {
		python = testbed.Need(t, "python3")
	}
	if exec.Command(python, "-c", "import aiohttp, hatchling, pip").Run() != nil {
		testbed.Missing(t, "the Python packages aiohttp, hatchling and pip")
	}
	p := newProgram(t, python, script)
	run(t, filepath.Join(testbed.Root(), "python"), python, "-m", "hatchling", "build", "-t", "wheel", "-d", p.Dir)
	run(t, p.Dir, python, "-m", "pip", "install", "--no-index", "--no-deps", "--find-links", ".", "--target", ".", "agentfold")
	return p
}

// Node packs js/, and installs it beside a copy of a script.
func Node(t testing.TB, script string) Program {
	p, npm := newProgram(t, testbed.Need(t, "node"), script), testbed.Need(t, "npm")
	testbed.Check(t, os.WriteFile(filepath.Join(p.Dir, "package.json"), []byte(`{"type":"module"}`), 0o600))
	run(t, p.Dir, npm, "install", "--offline", "--no-audit", "--install-links", filepath.Join(testbed.Root(), "js"))
	return p
}

func newProgram(t testing.TB, interpreter, script string) Program {
	p := Program{interpreter, t.TempDir(), filepath.Base(script)}
	text, err := os.ReadFile(filepath.Join(testbed.Root(), script))
	testbed.Check(t, err)
	testbed.Check(t, os.WriteFile(filepath.Join(p.Dir, p.Script), text, 0o600))
	return p
}

func run(t testing.TB, dir, program string, args ...string) {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}
