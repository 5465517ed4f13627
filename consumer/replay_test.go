package consumer

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

type replayReply struct {
	client.ReplayPage
	Error struct{ Code, Message string }
}

func (r *rig) replay(spelled, request string) (reply replayReply) {
	r.Helper()
	var msg *nats.Msg
	r.eventually("an answer", func() bool {
		msg, _ = r.st.Conn.Request("agent.sync."+spelled, []byte(request), testbed.Patience)
		return msg != nil
	})
	r.check(json.Unmarshal(msg.Data, &reply))
	return reply
}

func TestReplayOverNATS(t *testing.T) {
	r := newRig(t)
	a, b := r.start(), r.start()
	for n := 1; n <= 5; n++ {
		r.publish("acme.a b", delta(fmt.Sprint("e", n), "x", fmt.Sprint(`"sequence":`, n)))
	}
	page := r.replay("acme.a=20b", `{"lastSeq":2,"limit":2}`)
	if len(page.Events) != 2 || !strings.Contains(string(page.Events[0]), `"e3"`) || !page.More || page.Gap {
		t.Fatalf("the first page: %s, more %v, gap %v", page.Events, page.More, page.Gap)
	}
	page = r.replay("acme.a=20b", fmt.Sprintf(`{"cursor":%q}`, page.Cursor))
	if len(page.Events) != 1 || !strings.Contains(string(page.Events[0]), `"e5"`) || page.More {
		t.Fatalf("the second page: %s, more %v", page.Events, page.More)
	}
	equal(t, "the events for an empty request", len(r.replay("acme.a=20b", "").Events), 5)
	equal(t, "the answers", a.metric("replays_total")+b.metric("replays_total"), 3)

	for request, code := range map[string]string{
		`lastSeq=2`: "bad_request", `{"lastSeq":"two"}`: "bad_request", `{"lastSeq":-1}`: "bad_request", `[]`: "bad_request",
		`{"cursor":"nonsense"}`: "bad_cursor", strings.Repeat(" ", 20_000): "too_large",
	} {
		equal(t, "the code for "+request, r.replay("s", request).Error.Code, code)
	}
	equal(t, "the code for a bad session", r.replay(strings.Repeat("x", 300), "{}").Error.Code, "bad_request")
}
