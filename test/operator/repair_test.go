package operator

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/subjects"
)

func TestSeeRepairAndDeleteWithNoWorker(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t)
	st, env := srv.Store(), srv.Env()
	must(st.Append(t.Context(), "s1", "", []byte(say(1, "hello")+say(1, "hello")+`{"eventId":"\u001b[2Jbad"}`)))
	contains(t, testbed.Output(t, env, "", "status"), "No worker is running", "3 events in 1 message", "agent_events")
	explained := testbed.Output(t, env, "", "status", "s1")
	if contains(t, explained, "no worker", "duplicate", "invalid", "there is none yet"); strings.Contains(explained, "\x1b") {
		t.Errorf("an escape reached the terminal: %q", explained)
	}
	contains(t, testbed.Output(t, env, "", "rebuild"), "Rebuilt 1 session.")
	var status ops.Status
	testbed.Check(t, json.Unmarshal([]byte(testbed.Output(t, env, "", "status", "--json")), &status))
	if status.Lag.Events != 0 || status.Invalid != 1 || status.Events != 1 {
		t.Errorf("%+v", status)
	}

	head, _, err := st.Snapshots.Get(t.Context(), subjects.SessionKey("s1"))
	testbed.Check(t, err)
	testbed.Check(t, st.Snapshots.Put(t.Context(), subjects.SessionKey("s1"), bytes.ReplaceAll(head, []byte("hello"), []byte("HELLO"))))
	fails(t, env, "verify", "s1: state.messages[0].text differs", "agentfold rebuild")
	fails(t, env, "verify --json s1", `"rebuild": true`)
	testbed.Output(t, env, "", "rebuild", "s1")
	contains(t, testbed.Output(t, env, "", "verify"), "0 with differences")

	fails(t, env, "delete s2", `no session "s2"`)
	fails(t, env, "delete s1", "nothing was deleted", "--yes")
	if r := testbed.Run(t, env, "n\n", "delete", "s1"); r.Code != 1 || texts(get(t, env, "s1")) != "hello" {
		t.Fatalf("%+v", r)
	}
	if r := testbed.Run(t, env, "", "rebuild", ""); r.Code != 2 {
		t.Errorf("an empty session id: %+v", r)
	}
	contains(t, testbed.Output(t, env, "y\n", "delete", "s1"), "Deleted")
	contains(t, testbed.Output(t, env, "", "status", "s1"), "deleted at")
	fails(t, env, "get s1", `no session "s1"`)
}

func manual() string {
	return string(must(os.ReadFile(filepath.Join(testbed.Root(), "docs", "operations.md"))))
}

// script returns the commands of the console block that follows some words in the operations page.
func script(t *testing.T, after string) string {
	block := regexp.MustCompile("(?s)" + after + ".*?```console\n(.*?)```").FindStringSubmatch(manual())
	if block == nil {
		t.Fatalf("docs/operations.md has no commands after %q", after)
	}
	return regexp.MustCompile(`(?m)^[$>] `).ReplaceAllString(block[1], "")
}

func TestARawReplayGivesTheSameViewsElsewhere(t *testing.T) {
	t.Parallel()
	recording := testbed.Recordings(t, "claude/*.jsonl")[0]
	here, there := testbed.Serve(t, nil), testbed.Serve(t, nil)
	testbed.Output(t, here.Env(), "", "publish", "--format", "claude", "s", recording)
	testbed.Output(t, there.Env(), testbed.Output(t, here.Env(), "", "replay", "--raw", "s"), "publish", "s")
	want, got := get(t, here.Env(), "s").State, get(t, there.Env(), "s").State
	if len(want.Messages) == 0 || !bytes.Equal(jsonx.Must(want), jsonx.Must(got)) {
		t.Fatalf("want %.2000s\ngot  %.2000s", jsonx.Must(want), jsonx.Must(got))
	}
}

func TestTheManualsDowngradeMendsWhatANewerVersionWrote(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "nats")
	srv := testbed.Server(t)
	st, env := srv.Store(), srv.Env()
	testbed.Output(t, env, `{"eventId":"p","type":"prompt.sent","payload":{"text":"hi"}}`, "publish", "s")
	testbed.Output(t, env, "", "rebuild")
	head, _, err := st.Snapshots.Get(t.Context(), subjects.SessionKey("s"))
	testbed.Check(t, err)
	newer := regexp.MustCompile(`"projector":\d+`).ReplaceAll(head, []byte(`"projector":999`))
	testbed.Check(t, st.Snapshots.Put(t.Context(), subjects.SessionKey("s"), newer))

	old := testbed.Serve(t, env)
	testbed.Output(t, env, say(1, "hello"), "publish", "s")
	fails(t, env, "get s", "newer agentfold")
	testbed.Eventually(t, func() bool { return strings.Contains(testbed.Output(t, env, "", "status"), "1 session: s") })
	if status := testbed.Output(t, env, "", "status"); regexp.MustCompile(`Lag +none`).MatchString(status) {
		t.Errorf("no snapshot has the last event, but:\n%s", status)
	}
	old.Kill()

	cmd := exec.Command("sh", "-ec", script(t, "## Upgrade"))
	cmd.Env = testbed.Environ(t, "NATS_URL="+srv.URL, "XDG_CONFIG_HOME="+t.TempDir())
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	testbed.Serve(t, env)
	if state := get(t, env, "s").State; len(state.Messages) != 2 || len(state.Diagnostics) != 0 {
		t.Errorf("%+v, %+v", state.Messages, state.Diagnostics)
	}
	contains(t, testbed.Output(t, env, "", "verify"), "1 session: 0 with differences")
	if inbox := must(st.Info(t.Context(), st.NS.InboxStream())); inbox.State.Msgs != 1 {
		t.Errorf("the one prompt is in the inbox %d times", inbox.State.Msgs)
	}
}

func TestARawReplayFailsIfTheLogHasLostSomeOfTheSession(t *testing.T) {
	t.Parallel()
	srv := testbed.Server(t)
	st, env := srv.Store(), srv.Env()
	testbed.Output(t, env, say(1, "lost"), "publish", "s")
	testbed.Output(t, env, say(2, "kept"), "publish", "s")
	testbed.Output(t, env, "", "rebuild")
	testbed.Check(t, st.Purge(t.Context(), st.NS.LogStream(), ">", 2))
	fails(t, env, "replay --raw s", "kept", "no longer holds", "get --json")
	testbed.Check(t, st.Purge(t.Context(), st.NS.LogStream(), ">", 0))
	fails(t, env, "replay --raw s", "no longer holds")
}
