// Package adapters_test runs publish, project and inbox as a user does: the real program against a real server.
package adapters_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

const (
	opening = `{"type":"system","subtype":"init"}
{"type":"assistant","message":{"content":[{"type":"tool_use","id":"t1","name":"Bash","input":{}}]}}
`
	ending = `{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"t1","content":"ok"}]}}
{"type":"result","subtype":"success"}
`
	finished = "turn completed\ntool Bash completed {} \"ok\"\nstatus completed"
	lost     = "turn interrupted\ntool Bash interrupted {}\nstatus stale"
)

type server struct{ *testbed.Served }

func serve(t *testing.T, env ...string) server {
	return server{testbed.Serve(t, append(env, "AGENTFOLD_SYNC=2m"))}
}

func (s server) run(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	return testbed.Output(t, s.Env(), stdin, args...)
}

func (s server) rawState(t *testing.T, session string) json.RawMessage {
	t.Helper()
	var head struct{ State json.RawMessage }
	testbed.Check(t, json.Unmarshal([]byte(s.run(t, "", "get", "--json", session)), &head))
	return head.State
}

func (s server) state(t *testing.T, session string) (state projection.State) {
	t.Helper()
	testbed.Check(t, json.Unmarshal(s.rawState(t, session), &state))
	return state
}

func (s server) await(t *testing.T, session string, status projection.Status) (state projection.State) {
	t.Helper()
	testbed.Eventually(t, func() bool {
		var head struct{ State projection.State }
		_ = json.Unmarshal([]byte(testbed.Run(t, s.Env(), "", "get", "--json", session).Stdout), &head) // it may not exist yet
		state = head.State
		return state.Runtime.Status == status
	}, session, " is ", status)
	return state
}

// pipeTo starts a command whose standard input stays open.
func pipeTo(t *testing.T, env []string, args ...string) (*testbed.Process, *os.File) {
	reader, writer, err := os.Pipe()
	testbed.Check(t, err)
	cmd := testbed.Command(t, env, args...)
	cmd.Stdin = reader
	process := testbed.StartCmd(t, cmd)
	reader.Close()
	t.Cleanup(func() { writer.Close() })
	return process, writer
}

func write(t *testing.T, w io.Writer, text string) {
	t.Helper()
	_, err := io.WriteString(w, text)
	testbed.Check(t, err)
}

func tempFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "run.jsonl")
	testbed.Check(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// timeless gives a state's JSON a line for each value, without times, log positions and the count of duplicates.
func timeless(t *testing.T, state []byte) []string {
	var strip func(any) any
	strip = func(value any) any {
		switch v := value.(type) {
		case map[string]any:
			for _, name := range []string{"createdAt", "completedAt", "position", "duplicates"} {
				delete(v, name)
			}
			for _, member := range v {
				strip(member)
			}
		case []any:
			for _, item := range v {
				strip(item)
			}
		}
		return value
	}
	var value any
	testbed.Check(t, json.Unmarshal(state, &value))
	text, _ := json.MarshalIndent(strip(value), "", " ")
	return strings.Split(string(text), "\n")
}

func (s server) checkGetEquals(t *testing.T, session, projected string) {
	t.Helper()
	got, want := timeless(t, s.rawState(t, session)), timeless(t, []byte(projected))
	for i := range want {
		if i >= len(got) || got[i] != want[i] {
			t.Fatalf("get has\n%s\nwhere project has\n%s", strings.Join(got[max(i-8, 0):min(i+2, len(got))], "\n"), want[i])
		}
	}
}

func TestGetEqualsProjectForEveryRecording(t *testing.T) {
	t.Parallel()
	s := serve(t)
	for format, glob := range map[string]string{"claude": "claude/*", "agui": "ag-ui/*", "pi": "pi/*", "events": "runtime-event/*"} {
		for _, path := range testbed.Recordings(t, glob) {
			session := format + "." + filepath.Base(path)
			t.Run(session, func(t *testing.T) {
				flags := []string{"--format", format}
				if format == "claude" {
					flags = append(flags, "--prompt", "Go")
				}
				s.run(t, "", append([]string{"publish", session, path}, flags...)...)
				text, err := os.ReadFile(path)
				testbed.Check(t, err)
				s.run(t, string(text), append([]string{"publish", session}, flags...)...) // again, which adds nothing
				if format == "events" {
					testbed.Eventually(t, func() bool { return s.state(t, session).Hydration.Status != projection.Repairing })
				}
				s.checkGetEquals(t, session, s.run(t, "", append([]string{"project", "--session", session, path}, flags...)...))
			})
		}
	}
}

func TestRunsOfOneThreadFromSeparateCommands(t *testing.T) {
	t.Parallel()
	s := serve(t)
	approval, reuse := testbed.Recordings(t, "ag-ui/*Step09*"), testbed.Recordings(t, "ag-ui/*Step04*")
	s.run(t, "", "publish", "--format", "agui", "approval", approval[0])
	if state := s.state(t, "approval"); state.Runtime.Status != projection.Waiting || !state.Actions[0].Durable || state.Tools[0].Status != projection.Waiting {
		t.Errorf("after the first run:\n%s", ingesttest.Outline(state))
	}
	s.run(t, "", "publish", "--format", "agui", "approval", approval[1])
	if state := s.state(t, "approval"); state.Runtime.Status != projection.Completed || state.Actions[0].Status != projection.Resolved ||
		len(state.Tools) != 1 || state.Tools[0].Status != projection.Completed {
		t.Errorf("after the second run:\n%s", ingesttest.Outline(state))
	}
	for _, path := range reuse {
		s.run(t, "", "publish", "--format", "agui", "reuse", path)
	}
	if state := s.state(t, "reuse"); len(state.Tools) != 2 || state.Tools[0].Name == state.Tools[1].Name {
		t.Errorf("a call id under two names:\n%s", ingesttest.Outline(state))
	}
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	s := serve(t)
	fails := func(code int, message, stdin string, args ...string) string {
		t.Helper()
		result := testbed.Run(t, s.Env(), stdin, args...)
		if result.Code != code || !strings.Contains(result.Stderr, message) {
			t.Errorf("%q exits with %d and says %q; want %d and %q", args, result.Code, result.Stderr, code, message)
		}
		return result.Stdout
	}
	for format, text := range map[string]string{
		"claude": opening + `{"type":"assistant","mess` + "\n" + ending,
		"events": `{"type":"model.delta","sequence":1,"payload":{"delta":"a"}}` + "\n\n" + `{"type":"model.delta","sequence":2,"payload":{"del` + "\n" +
			`{"type":"model.delta","sequence":3,"payload":{"delta":"b"}}`,
	} {
		path := tempFile(t, text)
		fails(1, path+": line 3: not valid JSON", "", "publish", "--format", format, format, path)
		s.checkGetEquals(t, format, fails(1, "line 3: not valid JSON", text, "project", "--format", format, "--session", format))
	}
	ingesttest.Expect(t, s.state(t, "events"), "assistant streaming \"ab\"\ndiagnostic invalid_event\nstatus running")
	s.checkGetEquals(t, "claude", s.run(t, s.run(t, "", "replay", "--raw", "claude"), "project", "--session", "claude"))

	fails(1, "use --format claude", opening, "publish", "--format", "pi", "--new-epoch", "wrong")
	if out := fails(1, "use --format claude", opening, "project"); out != "" {
		t.Errorf("project printed %q", out)
	}
	fails(1, "wrong", "", "get", "wrong")
	fails(2, "claude, agui, pi", "", "publish", "--format", "codex", "s")
	fails(2, "takes no prompt", "", "project", "--prompt", "Hi")
	fails(2, "needs a FILE", "", "publish", "--follow", "s")
	fails(1, "no such file", "", "publish", "s", filepath.Join(t.TempDir(), "absent"))
	fails(1, "directory", "", "project", t.TempDir())
}

func TestALargeResultTravelsAsARef(t *testing.T) {
	t.Parallel()
	s := serve(t)
	large := strings.Repeat("0123456789", 500_000)
	input := opening + strings.Replace(ending, "ok", large, 1)
	s.run(t, input, "publish", "--format", "claude", "large")
	s.checkGetEquals(t, "large", s.run(t, input, "project", "--format", "claude", "--session", "large"))
	response, err := http.Get(s.HTTP + "/v1/sessions/large/refs/" + s.state(t, "large").Tools[0].OutputRef)
	testbed.Check(t, err)
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), large) {
		t.Errorf("the ref gives %s and %d bytes", response.Status, len(body))
	}
}

func TestLeases(t *testing.T) {
	t.Parallel()
	s := serve(t)
	live := func(session, lease string) (*testbed.Process, *os.File) {
		process, stdin := pipeTo(t, s.Env(), "publish", "--format", "claude", "--lease", lease, session)
		write(t, stdin, opening)
		s.await(t, session, projection.Running)
		return process, stdin
	}

	process, stdin := live("cut", "1h")
	if stdin.Close(); process.Wait() != 0 {
		t.Error(process.Stderr())
	}
	ingesttest.Expect(t, s.state(t, "cut"), lost)

	process, _ = live("interrupted", "1h")
	process.Stop()
	ingesttest.Expect(t, s.state(t, "interrupted"), lost)

	process, _ = live("killed", "1s")
	process.Kill()
	ingesttest.Expect(t, s.await(t, "killed", projection.Stale), lost)

	s.run(t, "", "publish", "--format", "claude", "--lease", "200ms", "file", tempFile(t, opening))
	ingesttest.Expect(t, s.await(t, "file", projection.Stale), lost)
	s.run(t, "", "publish", "--format", "claude", "file", tempFile(t, opening+ending))
	ingesttest.Expect(t, s.state(t, "file"), finished)

	process, stdin = live("fenced", "1h")
	s.run(t, "", "publish", "--new-epoch", "fenced")
	ingesttest.Expect(t, s.state(t, "fenced"), lost)
	stdin.Close()
	process.Wait()
}

func TestFollow(t *testing.T) {
	t.Parallel()
	s := serve(t)
	path := tempFile(t, opening+ending[:20])
	process := testbed.Start(t, s.Env(), "publish", "--format", "claude", "--follow", "tail", path)
	s.await(t, "tail", projection.Running)
	file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
	testbed.Check(t, err)
	defer file.Close()
	write(t, file, ending[20:])
	ingesttest.Expect(t, s.await(t, "tail", projection.Completed), finished)
	if code := process.Stop(); code != 0 {
		t.Errorf("exit code %d: %s", code, process.Stderr())
	}
}
