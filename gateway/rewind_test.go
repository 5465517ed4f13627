package gateway

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/subjects"
)

func TestAPromptIsEditedRegeneratedAndWithdrawn(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{Secret: rigSecret}).as(auth.Grant{Subject: "u1", Scope: subjects.Scope{All: true}, Rights: []auth.Right{auth.Read, auth.Answer, auth.Publish}})
	inbox := pathOf("s", "/inbox")
	r.publish("s", append(exchange(1), exchange(2)...)...)
	for _, step := range []struct{ body, want string }{
		{`{"kind":"edit","from":"p2","text":"E","messageId":"e","metadata":{"model":"small"}}`, "Q1|A1|E"},
		{`{"kind":"regenerate","from":"e","requestId":"again"}`, "Q1|A1|E"},
	} {
		for range 2 { // a repeat does nothing
			g.post(inbox, step.body).is(200)
		}
		if got := transcriptOf(r.stored("s")); got != step.want {
			t.Fatalf("after %s it has %s", step.body, got)
		}
	}
	state := r.stored("s").State
	if part := state.Messages[2]; state.Runtime.Rewind.Count != 2 || part.By != "u1" || part.MessageID != "e" || part.SourceEventID != "prompt-again" {
		t.Errorf("after %d rewinds the prompt is %+v", state.Runtime.Rewind.Count, part)
	}
	var work struct {
		Item envelope.InboxItem `json:"item"`
	}
	if g.post("/v1/work", `{"sessions":["s"]}`).is(200).into(&work); string(work.Item.Metadata()) != `{"model":"small"}` || work.Item.Text != "E" {
		t.Errorf("a pool was offered %+v", work.Item)
	}

	g.post(inbox, `{"kind":"edit","from":"p2","text":"late"}`).is(409, "no_prompt")
	g.post(inbox, `{"kind":"edit","from":"e","text":"other","requestId":"again"}`).is(400, "new message id")
	g.post(inbox, `{"kind":"edit","text":"x"}`).is(400, "name the prompt")
	g.post(inbox, `{"kind":"prompt","text":"x","metadata":3}`).is(400, "JSON object")
	g.post(inbox, `{"kind":"prompt","text":"x","model":"big"}`).is(400, `no member \"model\"`)
	g.post(inbox, `{"kind":"rewind","from":"q1","text":"x"}`).is(400, `no member \"text\"`)
	for range 2 {
		g.post(inbox, `{"kind":"rewind","from":"q1","requestId":"all"}`).is(200)
	}
	if got := transcriptOf(r.stored("s")); got != "" {
		t.Errorf("it still has %s", got)
	}

	testbed.Check(t, ops.Delete(t.Context(), r.store, "s"))
	g.post(inbox, `{"kind":"prompt","text":"E","messageId":"e"}`).is(410)
}

func TestOfSeveralEditsAtOnceOneWins(t *testing.T) {
	r := newRig(t).work()
	g := r.gateway(Config{})
	r.publish("s", exchange(1)...)
	replies := make(chan reply)
	for i := range 4 {
		go func() {
			replies <- g.post(pathOf("s", "/inbox"), fmt.Sprintf(`{"kind":"edit","from":"p1","text":"E%d"}`, i))
		}()
	}
	got := []int{(<-replies).status, (<-replies).status, (<-replies).status, (<-replies).status}
	slices.Sort(got)
	if text := transcriptOf(r.stored("s")); !slices.Equal(got, []int{200, 409, 409, 409}) || len(text) != 2 || !strings.HasPrefix(text, "E") {
		t.Errorf("the statuses are %v, and it has %q", got, text)
	}
}
