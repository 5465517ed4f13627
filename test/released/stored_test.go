package released

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func (d *deployment) mustRepeat(r read) {
	d.t.Helper()
	if strings.HasPrefix(r.Request, "/") {
		mustShow(d.t, r.Request, d.get(r.Request), r.Output)
	} else {
		mustShow(d.t, r.Request, d.run(strings.Fields(r.Request)...), r.Output)
	}
}

// No worker runs here, so the leases have not run out yet and the sessions are just as the release left them.
func TestStoredSessionsReadAsTheyDid(t *testing.T) {
	if *release != "" {
		record(t)
	}
	t.Parallel()
	d, f := restore(t)
	for _, r := range f.Reads {
		d.mustRepeat(r)
	}
	d.call(http.StatusNotFound, http.MethodGet, "/v1/sessions/deleted", "")
	d.awaitInStream("/v1/sessions/paged/stream?cursor="+f.Cursor, longPiece)

	d.run("rebuild")
	for _, r := range f.Reads {
		if !r.SameGeneration {
			d.mustRepeat(r)
		}
	}
	d.call(http.StatusNotFound, http.MethodGet, "/v1/sessions/deleted", "")
	d.run("verify")
}

func (d *deployment) awaitInStream(path, text string) {
	d.t.Helper()
	response, err := (&http.Client{Timeout: testbed.Patience}).Get(d.http + path)
	testbed.Check(d.t, err)
	defer response.Body.Close()
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadString('\n')
		testbed.Check(d.t, err)
		if strings.Contains(line, text) {
			return
		}
	}
}

// mustHave checks the state that the worker has stored for a session.
func (d *deployment) mustHave(session, state string) {
	d.t.Helper()
	mustShow(d.t, session, d.run("get", "--json", session), `{"state":`+state+`}`)
}

type inboxItem struct{ Kind, TurnID string }

func (d *deployment) inbox(session, query string) []inboxItem {
	d.t.Helper()
	var page struct{ Items []inboxItem }
	testbed.Check(d.t, json.Unmarshal([]byte(d.get("/v1/sessions/"+session+"/inbox"+query)), &page))
	return page.Items
}

func TestStoredSessionsGoOn(t *testing.T) {
	t.Parallel()
	d, _ := restore(t)
	for _, session := range []string{"whole.a b:1", "paged", "large", "queued", "pending", "answered", "leased", "streaming", "hole"} {
		d.run("verify", session)
	}
	// The hole is filled before a worker can give it up.
	d.publish("hole", numbered(3, "model.delta", "", `"delta":"two "`))
	testbed.Start(t, d.env, "worker")
	d.mustHave("hole", `{"messages":[{"text":"one two three"}],"diagnostics":[],"hydration":{"status":"live"}}`)
	d.mustHave("backlog", `{"messages":[{"text":"Folded, not folded"}]}`)

	// Half an emoji gets its other half, a repeated event is dropped, and the running tool ends.
	d.publish("streaming", numbered(3, "model.delta", "", `"delta":"Half \ud83d"`), numbered(4, "model.delta", "", `"delta":"\ude00 whole"`),
		numbered(5, "tool.result", `"toolCallId":"c1",`, `"output":"ok"`), numbered(6, "turn.completed", "", ""))
	d.mustHave("streaming", `{"runtime":{"status":"completed"},"messages":[{"text":"Half 😀 whole","state":"final"}],
		"tools":[{"name":"Bash","status":"completed"}],"hydration":{"eventCount":6}}`)

	// The lease has run out, and its runtime comes back.
	testbed.Eventually(t, func() bool { return strings.Contains(d.get("/v1/sessions/leased"), `"status":"stale"`) }, "the lease to run out")
	d.publish("leased", numbered(4, "model.delta", "", `"delta":" and after"`), numbered(5, "turn.completed", "", ""))
	d.mustHave("leased", `{"runtime":{"status":"completed"},"messages":[{"text":"Before and after"}]}`)

	// The index knows the oldest id and the oldest row, and a text that is stored in runs grows.
	d.publish("paged", event(uuid(1), "model.delta", "", `"messageId":"long","delta":"a duplicate"`),
		event("new1", "model.delta", "", `"messageId":"long","delta":"The end."`),
		event("new2", "tool.result", `"turnId":"t0","toolCallId":"c0",`, `"output":"Late"`))
	d.mustHave("paged", fmt.Sprintf(`{"messages":[{"text":"Question 0"},{"text":%q}],
		"tools":[{"toolCallId":"c0","name":"Read","output":"Late"},{"toolCallId":"c1"}]}`, strings.Repeat(longPiece, 8*500)+"The end."))

	// A replaced epoch stays fenced, and new activity makes a read session unread.
	d.publish("whole.a b:1", numbered(13, "state.snapshot", "", `"state":{"count":0}`),
		event("w4", "state.delta", `"epoch":"second",`, `"patch":[{"op":"add","path":"/more","value":2}]`))
	d.mustHave("whole.a b:1", `{"runtime":{"epoch":2},"session":{"state":{"count":1,"more":2}}}`)
	testbed.Eventually(t, func() bool { return strings.Contains(d.get("/v1/sessions?filter=unread"), "whole.a b:1") }, "the session to be unread")

	// The pending approval takes an answer, and the answered one takes no second.
	d.run("answer", "pending", "a1", "allow")
	testbed.Eventually(t, func() bool { return len(d.inbox("pending", "")) == 1 }, "the answer to reach the inbox")
	d.publish("pending", numbered(4, "tool.result", `"toolCallId":"c1",`, `"output":"made"`))
	d.mustHave("pending", `{"actions":[{"status":"resolved","answer":{"decision":"allow"}}],"readModel":{"pendingActions":[]}}`)
	d.call(http.StatusConflict, http.MethodPost, "/v1/sessions/answered/actions/a1", `{"decision":"allow"}`)

	// The queued prompt counts once, and runs.
	d.run("answer", "queued", "--prompt", "Are you there?", "--message-id", "p1")
	prompts := d.inbox("queued", "")
	if len(prompts) != 1 {
		t.Fatalf("the inbox has %+v", prompts)
	}
	turn := fmt.Sprintf(`"turnId":%q,`, prompts[0].TurnID)
	d.publish("queued", numbered(1, "turn.started", turn, ""), numbered(2, "turn.completed", turn, `"text":"Yes"`))
	d.mustHave("queued", `{"runtime":{"status":"completed"},"messages":[{"text":"Are you there?"},{"text":"Yes"}]}`)
	if waiting := d.inbox("queued", ""); len(waiting) > 0 {
		t.Errorf("the prompt still waits: %+v", waiting)
	}

	// The runtime of the deleted session stays fenced.
	d.call(http.StatusConflict, http.MethodPost, "/v1/sessions/deleted/events", numbered(2, "model.completed", "", `"text":"Another secret"`))
	d.publish("deleted", event("d1", "model.completed", `"epoch":"next",`, `"text":"A new start"`))
	if got := d.run("get", "--json", "deleted"); strings.Contains(got, "secret") || !strings.Contains(got, "A new start") {
		t.Errorf("the deleted session is now %s", got)
	}

	// A rebuild gives the same states as going on from the old heads did, and sends nothing to an inbox again.
	states := map[string]string{}
	for _, session := range []string{"whole.a b:1", "paged", "large", "queued", "pending", "answered", "leased", "streaming", "hole", "backlog", "deleted"} {
		var head struct{ State json.RawMessage }
		testbed.Check(t, json.Unmarshal([]byte(d.run("get", "--json", session)), &head))
		states[session] = string(head.State)
	}
	d.run("verify")
	d.run("rebuild")
	for session, state := range states {
		d.mustHave(session, state)
	}
	for _, session := range []string{"queued", "pending", "answered"} {
		if items := d.inbox(session, "?all=1"); len(items) != 1 {
			t.Errorf("the inbox of %s has %+v", session, items)
		}
	}
}

// Nothing is published to the session, so the worker has to find its prompt by itself.
func TestAStoredPromptIsServedByAPool(t *testing.T) {
	t.Parallel()
	d, _ := restore(t)
	testbed.Start(t, d.env, "worker").Await("worker ready")
	c, err := client.Connect(t.Context(), client.Config{URL: d.nats})
	testbed.Check(t, err)
	defer c.Close()
	ctx, stop := context.WithTimeout(t.Context(), testbed.Patience)
	defer stop()
	_ = c.Serve(ctx, client.Pool{Sessions: []string{"queued"}}, func(ctx context.Context, turn *client.Turn) error {
		defer stop()
		return turn.Text(ctx, "re: "+turn.Prompt)
	})
	d.mustHave("queued", `{"runtime":{"status":"completed"},"messages":[{"text":"Are you there?"},{"text":"re: Are you there?"}]}`)
}
