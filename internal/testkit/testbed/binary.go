package testbed

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// Binary returns the path of the agentfold program, built from the checkout.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := agentfoldBinary()
	Check(t, err)
	return path
}

// NATSBinary returns the path of a stock nats-server, of the version in go.mod.
func NATSBinary(t testing.TB) string {
	t.Helper()
	path, err := natsBinary()
	Check(t, err)
	return path
}

var (
	natsBinary      = sync.OnceValues(func() (string, error) { return build("nats-server", "github.com/nats-io/nats-server/v2") })
	agentfoldBinary = sync.OnceValues(func() (string, error) {
		// Listing the sources makes "go test" forget a cached result when one of them changes.
		_ = filepath.WalkDir(Root(), func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && (entry.Name() == "node_modules" || strings.HasPrefix(entry.Name(), ".")) {
				return fs.SkipDir
			}
			return nil
		})
		return build("agentfold", "./cmd/agentfold")
	})
)

// build keeps a program in one place per checkout. "go build" leaves an up-to-date one alone, so test packages share it.
func build(name, pkg string) (string, error) {
	dir := filepath.Join(Root(), ".cache", "bin")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer func() { _ = lock.Unlock() }()
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", path, pkg)
	cmd.Dir = Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, out)
	}
	return path, nil
}

// BuildModule builds the programs in source as a user would, in a module of their own, and returns their directory. That
// module takes this one's requirements, so the build needs no network.
func BuildModule(t testing.TB, source string) string {
	const module = "github.com/agentfold/agentfold"
	dir := t.TempDir()
	Check(t, os.CopyFS(dir, os.DirFS(source)))
	for _, name := range []string{"go.mod", "go.sum"} {
		data, err := os.ReadFile(filepath.Join(Root(), name))
		Check(t, err)
		Check(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	for _, args := range [][]string{
		{"mod", "edit", "-module=example.com/programs", "-require=" + module + "@v0.1.0", "-replace=" + module + "=" + Root()},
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
