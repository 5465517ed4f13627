package gateway

import (
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
)

func TestChatSpeaksTheSDKVersionThatIsAskedFor(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	r.publish("s", `{"eventId":"1","type":"tool.started","toolCallId":"c","payload":{"name":"rm","input":{}}}`,
		`{"eventId":"2","type":"action.required","actionId":"p","toolCallId":"c"}`,
		`{"eventId":"3","type":"action.resolved","actionId":"p","payload":{"decision":"deny"}}`,
		`{"eventId":"4","type":"turn.completed"}`)
	const onlySeven = "tool-approval-response"
	g.view("/v1/chat/s/stream").until(t, onlySeven)
	six := g.with("X-AI-SDK-Version", "6").view("/v1/chat/s/stream")
	six.until(t, "tool-approval-request")
	if f, err := six.next(); !strings.Contains(string(f.data), "tool-output-denied") {
		t.Errorf("version 6 got %s, %v", f.data, err)
	}
	for _, route := range []string{"stream", "messages"} {
		g.with("X-AI-SDK-Version", "5").get("/v1/chat/s/"+route).is(400, "major version")
	}
}

func TestATabThatWasLeftOpenCannotBringADeletedChatBack(t *testing.T) {
	r := newRig(t)
	g := r.gateway(Config{})
	g.post("/v1/sessions/s/inbox", `{"kind":"prompt","text":"a secret","messageId":"m1"}`).is(200)
	st, err := store.Open(t.Context(), r.connect().Conn(), "", "")
	testbed.Check(t, err)
	testbed.Check(t, ops.Delete(t.Context(), st, "s"))
	g.post("/v1/chat", `{"id":"s","trigger":"regenerate-message","messages":[{"id":"m1","role":"user","parts":[{"type":"text","text":"a secret"}]}]}`).is(410, "deleted")
	if types := r.loggedTypes("s"); strings.Contains(types, "prompt") {
		t.Errorf("the log has %s", types)
	}
}
