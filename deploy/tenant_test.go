package deploy_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// testTenant has the users of acme try to reach the session other.s, and to write a snapshot.
func testTenant(t *testing.T, d *deployment) {
	operator := d.client(t, "operator")
	other, err := operator.Open(t.Context(), "other.s")
	testbed.Check(t, err)
	_, err = operator.Prompt(t.Context(), "other.s", client.Prompt{Text: "Private"})
	testbed.Check(t, err)
	for range 3 { // items for acme's consumers to deliver, which stand later in the log than other.s was opened
		_, err = operator.Prompt(t.Context(), "acme.s", client.Prompt{Text: "Mine"})
		testbed.Check(t, err)
	}
	for _, session := range []string{"other.s", "acme.s"} {
		testbed.Check(t, operator.Await(t.Context(), session))
	}
	st, err := store.Open(t.Context(), operator.Conn(), "agent", "")
	testbed.Check(t, err)
	before, _, err := st.Snapshots.Get(t.Context(), "session.other.s")
	testbed.Check(t, err)

	const (
		kv       = "$KV.agent_snapshots."
		get      = "$JS.API.DIRECT.GET.KV_agent_snapshots."
		consumer = "$JS.API.CONSUMER.CREATE."
	)
	targets := []string{kv + "session.other.s", kv + "session.acme.forged", "agent.events.other.forged", "agent.inbox.other.forged", "agent.epoch.other.s"}

	for _, user := range []string{"acme-runtime", "acme-ui"} {
		violations := make(chan error, 100)
		nc := d.connect(t, user, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { violations <- err }))
		refused := func(what string, err error) {
			t.Helper()
			testbed.Check(t, errors.Join(err, nc.Flush()))
			select {
			case err := <-violations:
				if !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), what) {
					t.Errorf("%s, %s: %v", user, what, err)
				}
			case <-time.After(testbed.Patience):
				t.Fatalf("%s may use %s", user, what)
			}
		}
		for _, subject := range append([]string{
			"agent.inbox.acme.s", "agent.sync.other.s", "agent.workers.heartbeat", "$O.agent_objects.M.x",
			get + kv + "session.other.s", get + kv + "page.other.s.1", "$JS.API.DIRECT.GET.KV_agent_snapshots",
			"$JS.API.STREAM.MSG.GET.agent_events", "$JS.API.STREAM.INFO.agent_events", "$JS.API.STREAM.PURGE.agent_events",
			consumer + "agent_inbox.c", consumer + "agent_inbox.c.agent.inbox.other.s", consumer + "agent_inbox.c.agent.inbox.>",
			"agent.workers.offers.acme.s", consumer + "agent_offers.pool_acme.agent.workers.offers.>", consumer + "agent_offers.pool.agent.workers.offers.acme.>",
			"$JS.API.CONSUMER.MSG.NEXT.agent_offers.pool",
			consumer + "agent_events.c.agent.events.*.other.s", consumer + "KV_agent_snapshots.c." + kv + "session.other.s",
		}, targets...) {
			refused(subject, nc.Publish(subject, []byte("{}")))
		}
		for _, subject := range []string{"agent.events.other.s", "agent.tail.other.s", "agent.tail.acme.s", "agent.epoch.other.s", "_INBOX.>", "_INBOX_gateway.>", "_INBOX_acme.>"} {
			_, err := nc.SubscribeSync(subject)
			refused(subject, err)
		}
		own, stream, foreign := "agent.inbox.acme.s", "agent_inbox", "agent.inbox.other.s"
		if user == "acme-ui" {
			refused("agent.events.acme.s", nc.Publish("agent.events.acme.s", []byte("{}")))
			own, stream, foreign = kv+"session.acme.s", "KV_agent_snapshots", kv+"session.other.s"
		}

		// A request that is allowed may not ask for something else in its body.
		create := func(name, deliver, filter string) string {
			body := fmt.Sprintf(`{"stream_name":%q,"config":{"name":%q,"deliver_subject":%q,"ack_policy":"none",%s}}`, stream, name, deliver, filter)
			reply, err := nc.Request(consumer+stream+"."+name+"."+own, []byte(body), testbed.Patience)
			testbed.Check(t, err)
			return string(reply.Data)
		}
		for _, filter := range []string{`"filter_subject":"` + foreign + `"`, `"filter_subjects":["` + foreign + `"]`, `"filter_subject":""`} {
			if reply := create("sly", nc.NewInbox(), filter); !strings.Contains(reply, `"error"`) {
				t.Errorf("%s made a consumer with %s", user, filter)
			}
		}
		reply, err := nc.Request(get+kv+"session.acme.s", []byte(`{"last_by_subj":"`+kv+`session.other.s"}`), testbed.Patience)
		if testbed.Check(t, err); bytes.Contains(reply.Data, []byte("Private")) {
			t.Errorf("%s read another tenant's snapshot", user)
		}

		// Nor may it have the server write for it: as a reply, or as a consumer's delivery.
		for i, target := range targets {
			testbed.Check(t, nc.PublishRequest(get+kv+"session.acme.s", target, nil))
			create(fmt.Sprint("aimed", i), target, `"filter_subject":"`+own+`"`)
		}
		// The same consumer does deliver to its owner, which also gives the others their time.
		mine, err := nc.SubscribeSync(nc.NewInbox())
		testbed.Check(t, err)
		create("honest", mine.Subject, `"filter_subject":"`+own+`"`)
		if msg, err := mine.NextMsg(testbed.Patience); err != nil || !bytes.Contains(msg.Data, []byte("Mine")) {
			t.Errorf("%s cannot read its own: %v", user, err)
		}
	}

	if after, _, err := st.Snapshots.Get(t.Context(), "session.other.s"); err != nil || !bytes.Contains(before, []byte("Private")) || !bytes.Contains(after, []byte("Private")) {
		t.Errorf("the other tenant's snapshot was overwritten (%v)", err)
	}
	for stream, subject := range map[string]string{
		st.Snapshots.Stream: kv + "session.acme.forged", "agent_events": st.Log.Stored("other.forged"), "agent_inbox": "agent.inbox.other.forged",
	} {
		if _, err := st.Get(t.Context(), stream, store.Query{Last: subject}); !errors.Is(err, store.ErrNotFound) {
			t.Errorf("%s was written (%v)", subject, err)
		}
	}
	if err := other.Err(); err != nil {
		t.Errorf("the other tenant's runtime was stopped: %v", err)
	}
}

// testWholeHistory has a tenant's runtime read results that only the log has. The session has a call with the output large,
// which does not fit a message.
func testWholeHistory(t *testing.T, d *deployment, session, large string) {
	outputs := func(history []client.Message, err error) (texts []string) {
		testbed.Check(t, err)
		for _, m := range history {
			var text string
			if json.Unmarshal(m.Output, &text) == nil {
				texts = append(texts, text)
			}
		}
		return texts
	}
	if !slices.Contains(outputs(d.client(t, "acme-runtime").History(t.Context(), session)), large) {
		t.Error("the history lacks the large output")
	}

	var want []string
	var events strings.Builder
	for i := range 300 { // more than one request names, and than one reply holds
		want = append(want, strings.Repeat(fmt.Sprint("字", i), 1000))
		fmt.Fprintf(&events, `{"eventId":"r%d","type":"tool.result","toolCallId":"t%[1]d","payload":{"output":%q}}`+"\n", i, want[i])
	}
	testbed.Output(t, d.env("acme-runtime"), events.String(), "publish", "acme.long.s")
	runtime := d.client(t, "acme-runtime")
	s, err := runtime.Open(t.Context(), "acme.long.s")
	testbed.Check(t, err)
	d.operate(t, "answer", "acme.long.s", "--prompt", "Go on")
	ctx, stop := context.WithTimeout(t.Context(), testbed.Patience)
	defer stop()
	var history []client.Message
	_ = s.Serve(ctx, func(ctx context.Context, turn *client.Turn) error { // it returns when it is stopped
		history, err = turn.History(ctx)
		stop()
		return nil
	})
	if got := outputs(history, err); !slices.Equal(got, want) {
		t.Errorf("the turn's history has %d outputs, which are not the %d that were published", len(got), len(want))
	}
	testbed.Check(t, s.Close(t.Context()))
}
