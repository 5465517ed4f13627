package run_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// runScript starts a replica of testdata/agent.sh.
func (r *rig) runScript(flags ...string) *testbed.Process {
	return r.run(nil, append(flags, "--format", "events", "--", "sh", filepath.Join(testbed.Root(), "test", "run", "testdata", "agent.sh"))...)
}

func (r *rig) pid(file string) int {
	var pid int
	testbed.Eventually(r.t, func() bool {
		pid, _ = strconv.Atoi(strings.TrimSpace(r.file(file)))
		return pid > 0
	}, "the file ", file)
	return pid
}

// awaitGone waits until the processes whose ids are in some files have ended.
func (r *rig) awaitGone(files ...string) {
	r.t.Helper()
	for _, file := range files {
		stat := fmt.Sprintf("/proc/%d/stat", r.pid(file))
		testbed.Eventually(r.t, func() bool {
			data, err := os.ReadFile(stat)
			return err != nil || strings.Contains(string(data), ") Z ")
		}, "the end of the process in ", file)
	}
}

func TestACommandServesASession(t *testing.T) {
	t.Parallel()
	onBothWays(t, "publish,read", func(t *testing.T, r *rig) {
		first := r.prompt("$(touch injected); `touch injected`")
		r.runScript("--all")
		first.ends(projection.Completed, "ok")
		pid := r.pid("pid")
		r.prompt("ENV").ends(projection.Completed, "settings: 0")
		equal(t, "the process of the second turn", r.pid("pid"), pid)

		running, queued := r.prompt("WAIT").says("working"), r.prompt("never")
		queued.cancel().ends(projection.Canceled, "")
		running.cancel().ends(projection.Canceled, "working")
		equal(t, "cancels passed on", strings.Count(r.file("ledger"), `"kind":"cancel"`), 1)

		if crashed := r.prompt("CRASH").ends(projection.Failed, "half"); !strings.Contains(crashed.Summary, "exit code 3") {
			t.Errorf("the failure says %q", crashed.Summary)
		}
		r.prompt("ONCE").ends(projection.Completed, "once")
		leaving, next := r.prompt("LAST"), r.prompt("for a process on its way out")
		leaving.ends(projection.Completed, "")
		next.ends(projection.Completed, "ok")

		asking := r.prompt("ASK")
		testbed.Eventually(t, func() bool { return asking.node().Status == projection.Waiting }, "the suspension")
		r.awaitGone("pid")
		asking.answer(client.Allow, "").ends(projection.Completed, "answered")

		lines := strings.Split(strings.TrimSpace(r.file("ledger")), "\n")
		if last := lines[len(lines)-1]; len(lines) != 10 || strings.Contains(last, "never") || !strings.Contains(last, `"text":"once"`) {
			t.Errorf("the agent read:\n%s", r.file("ledger"))
		}
		if _, err := os.Stat(filepath.Join(r.dir, "injected")); err == nil {
			t.Error("a prompt reached a shell")
		}
		r.expectSettled("turn_failed")
	})
}

// The command reads on after its turn, as one does that listens for a cancel, but runs no second prompt.
func TestACommandForOnePromptLosesNone(t *testing.T) {
	t.Parallel()
	const turn = `read -r line; echo '{"type":"model.delta","payload":{"delta":"ok"}}'; echo '{"type":"turn.completed"}'; `
	r := newRig(t)
	first, second := r.in("a").prompt("one"), r.in("a").prompt("two")
	r.run(nil, "a", "--format", "events", "--", "sh", "-c", turn+"timeout 0.1 cat >/dev/null; exit 0")
	first.ends(projection.Completed, "ok")
	second.ends(projection.Completed, "ok")

	first, second = r.in("b").prompt("one"), r.in("b").prompt("two")
	r.run(nil, "b", "--format", "events", "--", "sh", "-c", turn+"read -r line")
	first.ends(projection.Completed, "ok")
	if failed := second.ends(projection.Failed, ""); !strings.Contains(failed.Summary, "no output") {
		t.Errorf("the failure says %q", failed.Summary)
	}
}

func TestReplicasRunEachPromptOnceAndInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for range 3 {
		r.runScript("--prefix", "acme.", "--concurrency", "2")
	}
	outside := r.in("other").prompt("outside")
	var turns []turn
	for i := range 30 {
		turns = append(turns, r.in(fmt.Sprint("acme.", i%10)).prompt(fmt.Sprintf("p%d.", i)))
	}
	for _, turn := range turns { // with six places for ten sessions, idle commands have to make room
		turn.ends(projection.Completed, "ok")
	}
	ledger := r.file("ledger")
	for i := range turns {
		line := func(i int) string { return fmt.Sprintf(`"payload":{"text":"p%d."}`, i) }
		if strings.Count(ledger, line(i)) != 1 || i >= 10 && strings.Index(ledger, line(i)) < strings.Index(ledger, line(i-10)) {
			t.Fatalf("prompt %d did not run once and in its place:\n%s", i, ledger)
		}
	}
	equal(t, "a turn outside the prefix", outside.node().Status, projection.Queued)
}

func TestACommandIsStopped(t *testing.T) {
	t.Parallel()
	t.Run("when idle", func(t *testing.T) {
		t.Parallel()
		r := newRig(t)
		r.runScript("s", "--idle", "50ms")
		r.prompt("one").ends(projection.Completed, "ok")
		r.awaitGone("pid")
		r.prompt("two").ends(projection.Completed, "ok")
	})
	t.Run("when fenced", func(t *testing.T) {
		t.Parallel()
		onBothWays(t, "publish,read", func(t *testing.T, r *rig) {
			r.runScript("s")
			deaf := r.prompt("DEAF").says("working")
			r.pid("grandchild")
			testbed.Output(t, r.env, "", "publish", "--new-epoch", "s")
			r.awaitGone("pid", "grandchild")
			deaf.ends(projection.Interrupted, "working")
			r.prompt("again").ends(projection.Completed, "ok")
		})
	})
	t.Run("when it ignores a cancel", func(t *testing.T) {
		t.Parallel()
		r := newRig(t)
		r.runScript("s")
		r.prompt("DEAF").says("working").cancel().ends(projection.Canceled, "working")
		r.awaitGone("pid", "grandchild")
	})
	t.Run("when its replica is killed, and another retries its turn", func(t *testing.T) {
		t.Parallel()
		r := newRig(t)
		replica := r.runScript("s", "--lease", "2s", "--max-attempts", "2")
		gated := r.prompt("GATE").says("working")
		replica.Kill()
		r.awaitGone("pid")
		testbed.Check(t, os.WriteFile(filepath.Join(r.dir, "gate"), nil, 0o600))
		r.runScript("s")
		testbed.Eventually(t, func() bool { return gated.node().Status == projection.Completed }, "the second attempt")
		equal(t, "the reply", gated.reply(), "working")
		equal(t, "second attempts", strings.Count(r.file("ledger"), `"attempt":2`), 1)
	})
	t.Run("when its replica is cut off", func(t *testing.T) {
		t.Parallel()
		r := newRig(t)
		proxy := testbed.NewProxy(t, r.server.NATS)
		r.env = []string{"AGENTFOLD_NATS_URL=" + proxy.URL}
		r.runScript("s", "--lease", "2s")
		deaf := r.prompt("DEAF").says("working")
		r.pid("grandchild")
		proxy.Hold()
		r.awaitGone("pid", "grandchild")
		deaf.ends(projection.Interrupted, "working")
		proxy.Release()
	})
}

func TestAReplicaDrains(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	replica := r.runScript("--all", "--drain", "3s")
	finishing, queued, endless := r.prompt("GATE").says("working"), r.prompt("later"), r.in("other").prompt("WAIT").says("working")
	replica.Signal(os.Interrupt)
	replica.Await("draining")
	testbed.Check(t, os.WriteFile(filepath.Join(r.dir, "gate"), nil, 0o600))
	equal(t, "the exit code", replica.Wait(), 0)
	finishing.ends(projection.Completed, "working")
	endless.ends(projection.Interrupted, "working")
	equal(t, "the queued prompt", queued.node().Status, projection.Queued)
}

func TestWhatIsWrongIsNamed(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--format claude -- sh":                   "name one SESSION",
		"s --all --format claude -- sh":           "name one SESSION",
		"--all --format claude sh":                `put "--" before`,
		"--all -- sh":                             "--format must be one of",
		"--all --format claude":                   "give the agent's command",
		"--all --format acp -- no-such-program":   "no-such-program",
		"--all --format agui":                     "needs an --agent-url",
		"--all --format acp --concurrency 0 -- x": "at least 1",
	} {
		if got := testbed.Run(t, nil, "", append([]string{"run"}, strings.Fields(args)...)...); got.Code != 2 || !strings.Contains(got.Stderr, want) {
			t.Errorf("run %s: %+v", args, got)
		}
	}
	r := newRig(t)
	r.run(nil, "s", "--format", "claude", "--", "sh", "-c", `echo '{"type":"RUN_STARTED"}'; sleep 600`)
	if failed := r.prompt("hello").ends(projection.Failed, ""); !strings.Contains(failed.Summary, "--format agui") {
		t.Errorf("a command in another format fails with %q", failed.Summary)
	}
}

func TestAFencedPublishIsTold(t *testing.T) {
	t.Parallel()
	onBothWays(t, "publish", func(t *testing.T, r *rig) {
		const early, late = `{"type":"turn.started","eventId":"1","epoch":1}`, `{"type":"turn.completed","eventId":"2","epoch":1}`
		testbed.Output(t, r.env, early, "publish", "s")
		cmd := testbed.Command(t, r.env, "publish", "--new-epoch", "s")
		_, err := cmd.StdinPipe()
		testbed.Check(t, err)
		silent := testbed.StartCmd(t, cmd)
		testbed.Eventually(t, func() bool { return r.state().Runtime.Epoch == 2 }, "the epoch of a publish that has no input yet")

		testbed.Output(t, r.env, early, "publish", "s") // it was applied in its time
		if got := testbed.Run(t, r.env, late, "publish", "s"); got.Code != 1 || !strings.Contains(got.Stderr, "fenced") {
			t.Errorf("publishing to a replaced epoch: %+v", got)
		}
		testbed.Output(t, r.env, "", "publish", "--new-epoch", "s")
		if silent.Wait() != 1 || !strings.Contains(silent.Stderr(), "fenced") {
			t.Errorf("the replaced publish ended with %d: %s", silent.Wait(), silent.Stderr())
		}
	})
}

func TestLookingAtAnInboxClaimsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	waiting := r.prompt("hello")
	for _, flags := range [][]string{nil, {"--json"}, {"--format", "claude", "--all"}} {
		if out := testbed.Output(t, r.env, "", append([]string{"inbox", "--no-wait", "s"}, flags...)...); !strings.Contains(out, "hello") {
			t.Errorf("inbox %s printed %q", flags, out)
		}
	}
	testbed.Check(t, r.user.Await(t.Context(), "s"))
	equal(t, "the turn", waiting.node().Status, projection.Queued)
	equal(t, "the epoch", r.state().Runtime.Epoch, 0)
}
