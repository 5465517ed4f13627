package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

func transcriptOf(head *snapshot.Head) string {
	var texts []string
	for _, part := range head.State.Messages {
		texts = append(texts, part.Text)
	}
	return strings.Join(texts, "|")
}

// exchange is a prompt, its reply and the end of its turn, from a runtime that names its session.
func exchange(n int) []string {
	scope := fmt.Sprintf(`"sessionId":"s","epoch":"first","turnId":"t%d"`, n)
	return []string{
		fmt.Sprintf(`{"eventId":"p%d","type":"prompt.sent","turnId":"t%[1]d","payload":{"text":"Q%[1]d","messageId":"q%[1]d"}}`, n),
		fmt.Sprintf(`{"eventId":"s%d","type":"turn.started",%s}`, n, scope),
		fmt.Sprintf(`{"eventId":"a%d","type":"model.delta",%s,"payload":{"delta":"A%[1]d","messageId":"m%[1]d"}}`, n, scope),
		fmt.Sprintf(`{"eventId":"e%d","type":"turn.completed",%s,"payload":{"costUsd":1,"usage":{"outputTokens":5}}}`, n, scope),
	}
}

func TestAForkHasTheHistoryUpToItsPlaceAndRunsNothing(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	r.publish("s", append(exchange(1), exchange(2)...)...)
	beforeRewind := r.stored("s").Cursor
	r.publish("s", `{"eventId":"r","type":"rewind.requested","payload":{"fromEventId":"p2"}}`)
	r.publish("s", append(exchange(3)[:3], `{"eventId":"ask","type":"action.required","actionId":"a","payload":{"durable":true}}`, exchange(4)[0])...)
	r.stored("s")

	for at, want := range map[string]string{
		"": "Q1|A1|Q3|A3|Q4", beforeRewind: "Q1|A1|Q2|A2", "m1": "Q1|A1", "t1": "Q1|A1", "q3": "Q1|A1|Q3", "p1": "Q1",
	} {
		id := "fork " + at
		for range 2 { // a repeat does nothing
			g.post(pathOf("s", "/fork"), fmt.Sprintf(`{"target":%q,"at":%q}`, id, at)).is(204)
		}
		head := r.stored(id)
		state := head.State
		if got := transcriptOf(head); got != want || state.Runtime.Status.Open() || state.Runtime.Status == projection.Stale || state.Runtime.PendingActions > 0 ||
			state.Hydration.Status != projection.Live || state.Session.CostUSD() != 0 || !strings.Contains(string(state.Session["forkedFrom"]), `"sessionId":"s"`) {
			t.Errorf("at %q it has %s, want %s: %+v %+v %s", at, got, want, state.Runtime, state.Hydration, jsonx.Must(state.Session))
		}
		g.get(pathOf(id, "/inbox?all=1")).is(200, `"items":[]`)
	}

	g.post(pathOf("s", "/fork"), `{"target":"fork m1"}`).is(409, "session_exists")
	g.post(pathOf("s", "/fork"), `{"target":"s"}`).is(409, "session_exists")
	g.post(pathOf("s", "/fork"), `{"target":"x","at":"m2"}`).is(404, "no_message")
	g.post(pathOf("nobody", "/fork"), `{"target":"x"}`).is(404, "no_session")
	r.gateway(Config{Secret: rigSecret}).as(auth.Grant{Scope: subjects.Scope{Sessions: []string{"s"}}}).post(pathOf("s", "/fork"), `{"target":"x"}`).is(403)

	// The fork goes on by itself: only the new prompt waits, and only the new turn costs.
	g.post(pathOf("fork ", "/inbox"), `{"kind":"prompt","text":"Q5"}`).is(200)
	r.stored("fork ")
	var work struct {
		Item envelope.InboxItem `json:"item"`
	}
	if g.post("/v1/work", `{"sessions":["fork "]}`).is(200).into(&work); work.Item.Text != "Q5" {
		t.Errorf("a pool was offered %+v", work.Item)
	}
	r.publish("fork ", `{"eventId":"new","type":"turn.completed","payload":{"costUsd":0.5}}`)
	if cost := r.stored("fork ").State.Session.CostUSD(); cost != 0.5 {
		t.Errorf("the fork costs %v", cost)
	}
}

func TestALongForkIsWholeAndSurvivesItsSource(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	output := strings.Repeat("x", 2<<20)
	g.post(pathOf("s", "/events"), `{"eventId":"big","type":"tool.result","toolCallId":"c","payload":{"output":"`+output+`"}}`).is(200)
	for i := range 30 { // several messages of a batch
		r.publish("s", deltaLine(i, strings.Repeat(fmt.Sprint(i%10), 100_000)))
	}
	source := r.stored("s")

	// One that is cut short before its commit leaves nothing.
	half := r.store.NewAtomicAppend("copy", 0)
	testbed.Check(t, half.Add(t.Context(), []byte(deltaLine("half", "half"))))
	g.get(pathOf("copy", "")).is(404)

	g.post(pathOf("s", "/fork"), `{"target":"copy"}`).is(204)
	if err := half.Commit(t.Context(), []byte(deltaLine("rest", "rest"))); !errors.Is(err, store.ErrConflict) {
		t.Errorf("the second of two forks got %v", err)
	}
	testbed.Check(t, ops.Delete(t.Context(), r.store, "s"))
	fork := r.stored("copy")
	if transcriptOf(fork) != transcriptOf(source) {
		t.Error("the fork has another text than its source had")
	}
	g.do(http.MethodGet, pathOf("copy", "/refs/"+fork.State.Tools[0].OutputRef), "").is(200, output)
	g.post(pathOf("copy", "/fork"), `{"target":"s"}`).is(204) // the id of a deleted session is free
	if transcriptOf(r.stored("s")) != transcriptOf(source) {
		t.Error("the fork's fork has another text")
	}
}
