// Package testbed gives tests real parts: NATS servers and clusters, and agentfold processes. All that it starts listens on
// loopback, and is stopped when the test ends.
package testbed

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// Patience is how long a test waits for a condition. It is long enough for a heavily loaded machine.
const Patience = 90 * time.Second

// Eventually waits until cond holds, and fails the test if it does not within Patience. what describes the condition.
func Eventually(t testing.TB, cond func() bool, what ...any) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal(append([]any{"gave up waiting:"}, what...)...)
		}
		time.Sleep(pause)
	}
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Missing skips a test that lacks something, or fails it under CI, where nothing may be skipped.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing", what)
	}
	t.Skipf("%s is missing", what)
}

// Need returns the path of a program, or calls Missing.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, "the program "+program)
	}
	return path
}

// NodeModules returns the directory of the tests' npm packages, or calls Missing if that lacks the one named.
func NodeModules(t testing.TB, pkg string) string {
	t.Helper()
	dir := filepath.Join(Root(), "test", "node_modules")
	if _, err := os.Stat(filepath.Join(dir, pkg)); err != nil {
		Missing(t, "the npm package "+pkg+` (run "npm ci" in test/)`)
	}
	return dir
}

// Root returns the repository's directory.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// Recordings returns the recorded runs that match a pattern such as "claude/*.jsonl", or calls Missing. They lie beside
// the repository, in ../shared/recordings.
func Recordings(t testing.TB, glob string) []string {
	t.Helper()
	return sharedFiles(t, "recordings/"+glob)
}

// Inputs is Recordings for the small inputs that show what real producers do.
func Inputs(t testing.TB, glob string) []string {
	t.Helper()
	return sharedFiles(t, "faults/inputs/"+glob)
}

func sharedFiles(t testing.TB, glob string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(Root(), "..", "shared", glob))
	Check(t, err)
	if len(files) == 0 {
		Missing(t, "../shared/"+glob)
	}
	return files
}

// FreeAddr returns a loopback address on which nothing listens. Its port is below the system's ephemeral range,
// so it also stays free while a server that uses it restarts.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for {
		port := 10000 + nextPort.Add(1)%22000
		listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(int(port)))
		if err == nil {
			Check(t, listener.Close())
			return listener.Addr().String()
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			t.Fatal(err)
		}
	}
}

// nextPort starts at random, so that test processes keep out of each other's way.
var nextPort = func() *atomic.Uint32 {
	var port atomic.Uint32
	port.Store(rand.Uint32N(22000))
	return &port
}()

// Receive fails the test unless the next values from a channel are the wanted ones.
func Receive[T comparable](t testing.TB, from <-chan T, want ...T) {
	t.Helper()
	for _, w := range want {
		select {
		case got := <-from:
			if got != w {
				t.Fatalf("received %v, want %v", got, w)
			}
		case <-time.After(Patience):
			t.Fatalf("gave up waiting for %v", w)
		}
	}
}

// Buffer collects text that one goroutine writes while another reads it.
type Buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}
