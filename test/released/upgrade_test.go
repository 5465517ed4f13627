package released

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// releaseCommit is release 0.1.0, which has projector 1.
const releaseCommit = "6aa5746"

// releasedBinary builds that release from the repository's history, once for each checkout.
func releasedBinary(t *testing.T) string {
	binary := filepath.Join(testbed.Root(), ".cache", "bin", "agentfold-"+releaseCommit)
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	dir := t.TempDir()
	if exec.Command("git", "-C", testbed.Root(), "archive", "-o", filepath.Join(dir, "source.tar"), releaseCommit).Run() != nil {
		testbed.Missing(t, "the commit "+releaseCommit+" in this clone's history")
	}
	for _, command := range [][]string{{"tar", "xf", "source.tar"}, {"go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binary, "./cmd/agentfold"}} {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", cmd, err, out)
		}
	}
	return binary
}

func TestOldAndNewWorkersSideBySideLoseNothing(t *testing.T) {
	testbed.Slow(t, "it builds the release")
	t.Parallel()
	server := testbed.Server(t)
	st, env := server.Store(), server.Env()
	cmd := exec.Command(releasedBinary(t), "worker")
	cmd.Env = testbed.Environ(t, env...)
	old := testbed.StartCmd(t, cmd)

	const sessions = 16
	var text string
	round := func(n int) { // the first is long enough to make pages
		delta := strings.Repeat(fmt.Sprint(n), 18_000/n/n+1)
		text += delta
		for i := range sessions {
			_, err := st.Append(t.Context(), fmt.Sprint("s", i), "", fmt.Appendf(nil,
				`{"eventId":"d%d","type":"model.delta","payload":{"messageId":"m","delta":%q}}`, n, delta))
			testbed.Check(t, err)
		}
	}
	expect := func(projector int) {
		t.Helper()
		for i := range sessions {
			var head snapshot.Head
			testbed.Check(t, json.Unmarshal([]byte(testbed.Output(t, env, "", "get", "--json", fmt.Sprint("s", i))), &head))
			if head.State.Messages[0].Text != text || head.Projector != projector {
				t.Fatalf("s%d has %d of %d bytes, from projector %d", i, len(head.State.Messages[0].Text), len(text), head.Projector)
			}
		}
	}
	round(1)
	round(2)
	expect(1)
	if out := testbed.Output(t, env, "", "verify"); !strings.Contains(out, "0 with differences") || !strings.Contains(out, "older projector: 16 sessions") {
		t.Errorf("verify said: %s", out)
	}

	testbed.Start(t, env, "worker").Await("partitions")
	round(3)
	old.Freeze() // the new worker takes all sessions, while the old one still holds some in memory
	testbed.Eventually(t, func() bool {
		var status struct{ Workers []struct{ Partitions []int } }
		testbed.Check(t, json.Unmarshal([]byte(testbed.Output(t, env, "", "status", "--json")), &status))
		return len(status.Workers) == 1 && len(status.Workers[0].Partitions) == st.Log.Partitions
	}, "the new worker has every partition")
	round(4)
	expect(projection.Version)
	old.Thaw()
	n := 4
	testbed.Eventually(t, func() bool {
		n++
		round(n)
		return strings.Contains(old.Stderr(), "newer worker")
	}, "the old worker has its share back, and has met a new head")
	old.Stop()
	expect(projection.Version)
	if out := testbed.Output(t, env, "", "verify"); !strings.Contains(out, "16 sessions: 0 with differences") || strings.Contains(out, "older") {
		t.Errorf("verify said: %s", out)
	}
}
