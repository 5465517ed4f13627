package deploy_test

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// testKnownLimits holds what docs/deploy.md admits to. If the server comes to prevent one, the page can drop it.
func testKnownLimits(t *testing.T, d *deployment) {
	st, err := store.Open(t.Context(), d.connect(t, "operator"), "agent", "")
	testbed.Check(t, err)
	const event = `{"eventId":"1","type":"runtime.notice"}`
	publish := func(user, subject string, header nats.Header) string {
		reply, err := d.connect(t, user).RequestMsg(&nats.Msg{Subject: subject, Header: header, Data: []byte(event)}, testbed.Patience)
		testbed.Check(t, err)
		return string(reply.Data)
	}

	// In the streams' own account, a reply subject writes where its user may not.
	testbed.Check(t, d.connect(t, "gateway").PublishRequest("agent.events.limits", "$KV.agent_snapshots.forged", []byte(event)))
	testbed.Eventually(t, func() bool {
		_, _, err := st.Snapshots.Get(t.Context(), "forged")
		return err == nil
	}, "the acknowledgement to be stored in the bucket")

	probe := nats.Header{"Nats-Expected-Last-Subject-Sequence": {"0"}, "Nats-Expected-Last-Subject-Sequence-Subject": {st.Log.Stored("limits")}}
	if reply := publish("acme-runtime", "agent.events.acme.limits", probe); !strings.Contains(reply, "wrong last sequence") {
		t.Errorf("a probe for another's session got %s", reply)
	}

	id := nats.Header{nats.MsgIdHdr: {"guessed"}}
	publish("acme-runtime", "agent.events.acme.limits", id)
	if reply := publish("operator", "agent.events.limits", id); !strings.Contains(reply, `"duplicate"`) {
		t.Errorf("a message whose id was taken got %s", reply)
	}
}
