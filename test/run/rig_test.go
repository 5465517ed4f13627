// Package run_test drives "agentfold run" and the pipe as a user does: the real program, against a real server.
package run_test

import (
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

const secret = "AGENTFOLD_AUTH_SECRET=a-secret-that-is-long-enough-for-a-test"

// rig is a server, a person who uses one of its sessions, and a directory for the agents.
type rig struct {
	t       *testing.T
	server  *testbed.Served
	user    *client.Client
	session string
	dir     string
	env     []string // points a runtime at the server
}

func newRig(t *testing.T) *rig {
	server := testbed.Serve(t, []string{secret, "AGENTFOLD_SYNC=2m"})
	user, err := client.Connect(t.Context(), client.Config{URL: server.NATS})
	testbed.Check(t, err)
	t.Cleanup(func() { _ = user.Close() })
	return &rig{t: t, server: server, user: user, session: "s", dir: t.TempDir(), env: server.Env()}
}

// onBothWays runs a test with runtimes on NATS, and with runtimes that have only a token with some rights.
func onBothWays(t *testing.T, rights string, test func(*testing.T, *rig)) {
	t.Run("NATS", func(t *testing.T) { test(t, newRig(t)) })
	t.Run("HTTP", func(t *testing.T) {
		r := newRig(t)
		token := testbed.Output(t, []string{secret}, "", "token", "--all", "--rights", rights)
		r.env = []string{"AGENTFOLD_GATEWAY_URL=" + r.server.HTTP, "AGENTFOLD_TOKEN=" + token}
		test(t, r)
	})
}

func (r *rig) in(session string) *rig {
	other := *r
	other.session = session
	return &other
}

// run starts a replica. With an agentEnv, that is all the environment that its agents get.
func (r *rig) run(agentEnv []string, args ...string) *testbed.Process {
	cmd := testbed.Command(r.t, r.env, append([]string{"run"}, args...)...)
	if cmd.Dir = r.dir; agentEnv != nil {
		cmd.Env = slices.Concat(agentEnv, r.env)
	}
	p := testbed.StartCmd(r.t, cmd)
	r.t.Cleanup(func() {
		if !r.t.Failed() {
			p.Stop() // its agents must be gone before their directories are removed
		}
	})
	return p
}

func (r *rig) state() projection.State {
	head, err := r.user.Snapshot(r.t.Context(), r.session)
	if err != nil {
		return projection.State{}
	}
	return head.State
}

// turn is one prompt's turn.
type turn struct {
	*rig
	promptID string
}

// control sends a control event that brings a prompt, and waits until the session shows its turn.
func (r *rig) control(eventType string, payload map[string]any) turn {
	r.t.Helper()
	publisher, err := r.user.Publisher(r.session)
	testbed.Check(r.t, err)
	sent := turn{r, rand.Text()}
	testbed.Check(r.t, publisher.Publish(r.t.Context(), &envelope.Event{Type: eventType, EventID: sent.promptID, Payload: jsonx.Must(payload)}))
	testbed.Check(r.t, publisher.Close(r.t.Context()))
	testbed.Eventually(r.t, func() bool { return sent.node().NodeID != "" }, "the turn of ", payload)
	return sent
}

func (r *rig) prompt(text string) turn {
	r.t.Helper()
	return r.control(envelope.PromptSent, map[string]any{"text": text})
}

// edit rewinds the session to before the turn, and sends another prompt.
func (u turn) edit(text string) turn {
	return u.control(envelope.RewindRequested, map[string]any{"fromEventId": u.promptID, "text": text})
}

func (u turn) node() projection.Node {
	for _, node := range u.state().Graph {
		if node.PromptID == u.promptID {
			return node
		}
	}
	return projection.Node{}
}

func (u turn) reply() (text string) {
	id := u.node().NodeID
	for _, part := range u.state().Messages {
		if part.TurnID == id && part.Role == "assistant" && part.Type == projection.PartText && part.State != projection.Retracted {
			text += part.Text
		}
	}
	return text
}

func (u turn) says(text string) turn {
	u.t.Helper()
	testbed.Eventually(u.t, func() bool { return strings.Contains(u.reply(), text) || !u.node().Status.Open() }, "the reply ", text)
	if !strings.Contains(u.reply(), text) {
		u.t.Fatalf("the turn ended as %+v with the reply %q, want %q", u.node(), u.reply(), text)
	}
	return u
}

// ends waits for the turn's end, and checks its status and, unless that is "*", its reply.
func (u turn) ends(status projection.Status, reply string) projection.Node {
	u.t.Helper()
	testbed.Eventually(u.t, func() bool { return !u.node().Status.Open() }, "the end of the turn with the reply ", reply)
	node := u.node()
	if node.Status != status || reply != "*" && u.reply() != reply {
		u.t.Fatalf("the turn is %s (%s) with the reply %q, want %s with %q", node.Status, node.Summary, u.reply(), status, reply)
	}
	return node
}

func (u turn) cancel() turn {
	u.t.Helper()
	testbed.Check(u.t, u.user.Cancel(u.t.Context(), u.session, client.Cancel{TurnID: u.node().NodeID}))
	return u
}

// answer answers the turn's next request. The value is JSON, or "".
func (u turn) answer(decision, value string) turn {
	u.t.Helper()
	var id string
	testbed.Eventually(u.t, func() bool {
		for _, action := range u.state().Actions {
			if id == "" && action.Status == projection.Pending && action.Answer == nil {
				id = action.ActionID
			}
		}
		return id != "" || !u.node().Status.Open()
	}, "a request")
	if id == "" {
		u.t.Fatalf("the turn ended as %+v with the reply %q, and asked nothing", u.node(), u.reply())
	}
	_, err := u.user.Answer(u.t.Context(), u.session, id, client.Answer{Decision: decision, Value: json.RawMessage(value)})
	testbed.Check(u.t, err)
	return u
}

// tool checks the turn's one tool call.
func (u turn) tool(name string, status projection.Status, input string) {
	u.t.Helper()
	id := u.node().NodeID
	tools := slices.DeleteFunc(u.state().Tools, func(tool projection.Tool) bool { return tool.TurnID != id })
	if len(tools) != 1 || tools[0].Name != name || tools[0].Status != status || !strings.Contains(string(tools[0].Input), input) {
		u.t.Fatalf("the turn's tools are %s, want one %s that is %s, with %s", jsonx.Must(tools), name, status, input)
	}
}

// file returns the text of a file that an agent wrote, or "".
func (r *rig) file(name string) string {
	data, _ := os.ReadFile(filepath.Join(r.dir, name))
	return string(data)
}

// expectSettled fails if the session has a pending request, or a diagnostic with another code than these.
func (r *rig) expectSettled(codes ...string) {
	r.t.Helper()
	state := r.state()
	for _, action := range state.Actions {
		if action.Status == projection.Pending {
			r.t.Errorf("still pending: %s", jsonx.Must(&action))
		}
	}
	for _, d := range state.Diagnostics {
		if !slices.Contains(codes, d.Code) {
			r.t.Errorf("a diagnostic: %s", jsonx.Must(&d))
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}
