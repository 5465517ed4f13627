package deploy_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/subjects"
)

func testProjection(t *testing.T, d *deployment, token string) {
	const session = "acme.counted"
	nc := d.connect(t, "projection", nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	w, err := consumer.NewProjection(t.Context(), nc, consumer.Config{}, consumer.Projection[int]{
		Name: "bytes", Version: 1, Apply: func(n *int, e consumer.Event) error { *n += len(e.Payload); return nil },
	})
	testbed.Check(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	done := make(chan error, 1)
	go func() { done <- w.Run(ctx) }()

	st, err := store.Open(t.Context(), d.connect(t, "operator"), "agent", "")
	testbed.Check(t, err)
	await := func(what string, cond func(projections.Value) bool) {
		testbed.Eventually(t, func() bool {
			v, _, err := projections.Read(t.Context(), st.Projection(subjects.Projection{Name: "bytes", Version: 1}), session)
			return err == nil && cond(v)
		}, what)
	}
	large := `{"eventId":"1","type":"tool.result","toolCallId":"t","payload":{"output":"` + strings.Repeat("x", 2_000_000) + `"}}`
	request(t, "POST", d.gateway+"/v1/sessions/"+session+"/events", token, large)
	await("the stored payload to be read", func(v projections.Value) bool { return string(v.State) == "2000013" })
	testbed.Eventually(t, func() bool {
		_, status := request(t, "GET", d.gateway+"/v1/status", token, "")
		return strings.Contains(status, `"caughtUp":true`) && strings.Contains(status, w.ID())
	}, "the gateway to show the projection and its worker")
	stop()
	testbed.Check(t, errors.Join(<-done, nc.LastError()))

	// The built-in worker erases the state, since the projection's own has stopped.
	_, err = st.Append(t.Context(), session, "", []byte(`{"eventId":"2","type":"session.deleted"}`))
	testbed.Check(t, err)
	await("the state to be erased", func(v projections.Value) bool { return v.Deleted && v.State == nil })
	d.operate(t, "projections", "--drop", "bytes_v1", "--yes")

	for _, subject := range []string{"agent.events." + session, "$KV.agent_snapshots.session." + session, "agent.workers.heartbeat"} {
		testbed.Check(t, errors.Join(nc.Publish(subject, nil), nc.Flush()))
		if err := nc.LastError(); !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), subject) {
			t.Errorf("a projection may publish to %s", subject)
		}
	}
}
