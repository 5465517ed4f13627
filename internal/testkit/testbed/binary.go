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
