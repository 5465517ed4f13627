package main

import (
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestStatusSaysWhenItLeavesOutRejectedEvents(t *testing.T) {
	t.Parallel()
	server := testbed.Server(t)
	st, env := server.Store(), server.Env()
	publish := func(event string, times int) {
		_, err := st.Append(t.Context(), "s", "", []byte(strings.Repeat(event+"\n", times)))
		testbed.Check(t, err)
	}
	complete := func() {
		t.Helper()
		if out := reads(t, env, "status s"); strings.Contains(out, "leaves out") {
			t.Errorf("nothing is left out, but it says:\n%s", out)
		}
	}
	const event = `{"eventId":"1","type":"turn.started"}`
	publish(event, 21) // 20 duplicates just fit
	complete()

	publish(event, 3)
	reads(t, env, "status s", "leaves out 3 older events")
	reads(t, env, "status --json s", `"omittedRejections": 3`)

	publish(`{"eventId":"2","type":"session.deleted"}`, 1)
	complete()
	reads(t, env, "status --json s", `"rejections": []`, `"leases": []`)
	reads(t, env, "status --json", `"workers": []`, `"setAside": []`, `"sessions": 0`)
}
