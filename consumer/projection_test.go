package consumer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

func deltaOf(e Event) string {
	var payload struct{ Delta string }
	_ = json.Unmarshal(e.Payload, &payload)
	return payload.Delta
}

func joinText(text *string, e Event) error {
	*text += deltaOf(e)
	return nil
}

// project starts a worker of the projection "text".
func (r *rig) project(version int, apply func(*string, Event) error, change ...func(*Config)) *running {
	r.Helper()
	return r.startWith(func(ctx context.Context, nc *nats.Conn, config Config) (*Worker, error) {
		return NewProjection(ctx, nc, config, Projection[string]{Name: "text", Version: version, Apply: apply})
	}, change...)
}

// projected reads a session's value with the stock client, once it satisfies cond.
func (r *rig) projected(version int, session string, cond func(projections.Value) bool) (v projections.Value) {
	r.Helper()
	kv, err := r.st.JS.KeyValue(r.ctx, fmt.Sprint("agent_text_v", version))
	r.check(err)
	r.eventually(fmt.Sprint("version ", version, " of ", session), func() bool {
		entry, err := kv.Get(r.ctx, "session."+session)
		v = projections.Value{}
		return err == nil && json.Unmarshal(entry.Value(), &v) == nil && cond(v)
	})
	return v
}

// expectProjected waits until a session's value holds all of its log, and checks its state.
func (r *rig) expectProjected(version int, session, want string) {
	r.Helper()
	last, err := eventlog.Last(r.ctx, r.st, session)
	r.check(err)
	v := r.projected(version, session, func(v projections.Value) bool { return v.Log.Covers(last) })
	var text string
	r.check(json.Unmarshal(v.State, &text))
	equal(r, "the state of "+session, text+v.Error, want)
}

func (r *rig) awaitStatus(version int, what string, cond func(ops.Projection) bool) {
	r.Helper()
	r.eventually(what, func() bool {
		s, err := ops.ReadStatus(r.ctx, r.st)
		r.check(err)
		return slices.ContainsFunc(s.Projections, func(p ops.Projection) bool { return p.Version == version && cond(p) })
	})
}

func TestAProjectionGetsWholeAcceptedEventsInOrder(t *testing.T) {
	r := newRig(t)
	r.start()
	w := r.project(1, func(text *string, e Event) error {
		*text += fmt.Sprint(e.Number, ":", e.EventID, ":", e.TurnID, ":", len(deltaOf(e)), " ")
		return nil
	})
	r.check(r.st.PutObject(r.ctx, "s", "large", []byte(`{"delta":"`+strings.Repeat("x", 2_000_000)+`"}`)))
	r.publish("s",
		event("a", envelope.TurnStarted, `"epoch":2,"sequence":1,"turnId":"t"`),
		delta("c", "ccc", `"epoch":2,"sequence":3`), delta("b", "bb", `"epoch":2,"sequence":2`), delta("b", "bb", `"epoch":2,"sequence":2`),
		delta("fenced", "x", `"epoch":1`), "not json", event("refused", envelope.ActionAnswered, `"actionId":"none"`),
		event("d", envelope.ModelDelta, `"payloadRef":"large"`),
		delta("f", "f", `"epoch":2,"sequence":5`), // it waits for the built-in worker's tick
	)
	r.projected(1, "s", func(v projections.Value) bool { return v.EventCount == 5 })
	r.expectProjected(1, "s", "1:a:t:0 2:b:t:2 3:c:t:3 4:d:t:2000000 5:f:t:1 ")
	r.eventually("the metrics", func() bool { return w.metric("events_total") == 5 && w.metric("lag_messages") == 0 })
}

func TestANewVersionBuildsItselfUnderLoadWhileTheOldOneServes(t *testing.T) {
	r := newRig(t)
	little := func(c *Config) { c.MemoryBytes = 64 << 10 }
	r.start()
	old, crashing := r.project(1, joinText, little), r.project(1, joinText, little)
	const sessions = 20
	var rounds atomic.Int64
	load, stop := context.WithCancel(r.ctx)
	var publisher sync.WaitGroup
	defer publisher.Wait()
	defer stop()
	publisher.Go(func() {
		for n := 1; load.Err() == nil; n++ {
			for i := range sessions {
				if _, err := r.st.Append(r.ctx, fmt.Sprint("s", i), "", []byte(delta(fmt.Sprint("n", n), fmt.Sprint(n, ",")))); err != nil {
					t.Error(err)
				}
			}
			rounds.Add(1)
			time.Sleep(20 * time.Millisecond) // this sets the rate
		}
	})
	r.projected(1, "s0", func(v projections.Value) bool { return v.EventCount > 20 })
	crashing.crash()

	gate := make(chan struct{})
	open := sync.OnceFunc(func() { close(gate) })
	defer open()
	r.project(2, func(text *string, e Event) error {
		<-gate
		*text += strings.ReplaceAll(deltaOf(e), ",", ";")
		return nil
	})
	now := rounds.Load()
	r.projected(1, "s0", func(v projections.Value) bool { return v.EventCount > now })
	r.awaitStatus(2, "version 2 to be behind", func(p ops.Projection) bool { return !p.CaughtUp && p.Lag.Messages > 0 })
	open()
	r.awaitStatus(2, "version 2 to catch up under load", func(p ops.Projection) bool { return p.CaughtUp })
	stop()
	publisher.Wait()
	want := counting(1, int(rounds.Load()))
	for i := range sessions {
		r.expectProjected(1, fmt.Sprint("s", i), want)
		r.expectProjected(2, fmt.Sprint("s", i), strings.ReplaceAll(want, ",", ";"))
	}
	if old.metric("evictions_total") == 0 {
		t.Error("no session was evicted")
	}

	first := subjects.Projection{Name: "text", Version: 1}
	if err := ops.DropProjection(r.ctx, r.st, first); err == nil || !strings.Contains(err.Error(), "stop its workers") {
		t.Fatalf("dropping a version that is running: %v", err)
	}
	old.stop()
	r.check(ops.DropProjection(r.ctx, r.st, first))
	left, err := ops.ReadProjections(r.ctx, r.st)
	r.check(err)
	if _, err := r.st.JS.KeyValue(r.ctx, "agent_text_v1"); err == nil || len(left) != 1 || left[0].Version != 2 {
		t.Fatalf("after the drop, opening the bucket gives %v, and the projections are %v", err, left)
	}
}

func TestAFailureStopsOnlyItsSessionUntilARetrySucceeds(t *testing.T) {
	r := newRig(t)
	r.start()
	broken := r.project(1, func(text *string, e Event) error {
		_ = joinText(text, e) // a state that is half changed must not be stored
		switch {
		case e.Number != 2:
		case e.SessionID == "fails":
			return errors.New("no luck")
		case e.SessionID == "panics":
			panic("out of luck")
		case e.SessionID == "grows":
			*text += strings.Repeat("x", MaxStateBytes)
		}
		return nil
	})
	reasons := map[string]string{"fails": `event 2 ("model.delta", id "n2"): no luck`, "panics": "panic: out of luck", "grows": "the limit is 256 KiB"}
	for session, reason := range reasons {
		r.count(session, 1, 1)
		r.expectProjected(1, session, "1,")
		r.count(session, 2, 3)
		v := r.projected(1, session, func(v projections.Value) bool { return strings.Contains(v.Error, reason) })
		equal(t, "the state that stopped", string(v.State), `"1,"`)
		r.count(session, 4, 4)
		r.expect(session, counting(1, 4))
	}
	r.count(r.neighbour("fails"), 1, 3)
	r.expectProjected(1, r.neighbour("fails"), counting(1, 3))
	r.awaitStatus(1, "the status to give the reasons", func(p ops.Projection) bool { return len(p.Errors) == 3 && !p.CaughtUp && p.Lag.Events == 9 })
	r.eventually("the gauge", func() bool { return broken.metric("sessions_set_aside") == 3 })
	r.check(broken.Ready())

	broken.stop()
	r.project(1, joinText)
	for session := range reasons {
		r.expectProjected(1, session, counting(1, 4))
	}
	r.awaitStatus(1, "the projection to catch up", func(p ops.Projection) bool { return p.CaughtUp })
}

func TestADeletionErasesAProjectionWhoseWorkersAreDown(t *testing.T) {
	r := newRig(t)
	r.start()
	w := r.project(1, joinText)
	r.count("s", 1, 3)
	r.expectProjected(1, "s", counting(1, 3))
	w.stop()
	r.count("s", 4, 5)
	r.publish("s", event("gone", envelope.SessionDeleted, `"payload":{"ifEventCount":5}`))
	r.projected(1, "s", func(v projections.Value) bool { return v.Deleted && v.State == nil })
	r.count("s", 1, 2)
	r.project(1, joinText)
	r.expectProjected(1, "s", counting(1, 2))
}

func TestAProjectionBuildsItselfAgainWhenItsBucketOrAValueIsDeleted(t *testing.T) {
	r := newRig(t)
	w := r.project(1, joinText) // it works without a built-in worker too
	r.count("s", 1, 3)
	r.expectProjected(1, "s", counting(1, 3))
	r.deleteStream("KV_agent_text_v1")
	r.eventually("a new run", func() bool { return w.metric("restarts_total") > 0 && w.Ready() == nil })
	r.expectProjected(1, "s", counting(1, 3))
	r.check(r.st.Projection(subjects.Projection{Name: "text", Version: 1}).Remove(r.ctx, "session.s"))
	r.count("s", 4, 4)
	r.expectProjected(1, "s", counting(1, 4))
}

func TestAProjectionSaysThatTheLogWasTrimmedWhileItWasDown(t *testing.T) {
	r := newRig(t)
	builtin, w := r.start(), r.project(1, joinText)
	r.count("s", 1, 2)
	r.expectProjected(1, "s", counting(1, 2))
	r.expect("s", counting(1, 2))
	builtin.stop() // so the snapshot is exactly where the projection is, and shows no gap
	w.stop()
	r.check(r.st.Purge(r.ctx, r.st.NS.LogStream(), ">", r.count("s", 3, 4)))
	r.project(1, joinText)
	r.expectProjected(1, "s", "1,2,4,")
	r.projected(1, "s", func(v projections.Value) bool { return v.Partial })
}

func TestAHandlerGoesOnFromTheEventThatFailed(t *testing.T) {
	r := newRig(t)
	r.start()
	calls := make(chan Event, 100)
	var attempts atomic.Int64
	r.startWith(func(ctx context.Context, nc *nats.Conn, config Config) (*Worker, error) {
		return NewHandler(ctx, nc, config, Handler{Name: "text", Version: 1, Timeout: 50 * time.Millisecond, Handle: func(ctx context.Context, e Event) error {
			if calls <- e; e.EventID == "b" && attempts.Add(1) < 3 {
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		}})
	})
	keys := map[string]bool{}
	expect := func(ids ...string) {
		t.Helper()
		for _, id := range ids {
			r.eventually("the event "+id, func() bool { return len(calls) > 0 })
			e := <-calls
			equal(t, "the next event", e.EventID, id)
			keys[e.Key()] = true
		}
	}
	r.publish("s", delta("a", "")+delta("b", "")+delta("c", ""))
	expect("a", "b", "b", "b", "c")
	equal(t, "the number of keys", len(keys), 3)
	r.projected(1, "s", func(v projections.Value) bool { return v.EventCount == 3 && v.Error == "" })

	// An id that is used again after a deletion, or in another session, is another event.
	r.publish("other", delta("a", ""))
	expect("a")
	r.publish("s", event("gone", envelope.SessionDeleted), delta("a", ""))
	expect("gone", "a")
	equal(t, "the number of keys", len(keys), 6)
}

func TestAHandlerHearsOfTurnsThatNoEventEnds(t *testing.T) {
	r := newRig(t)
	r.start()
	calls := make(chan Event, 100)
	var failed atomic.Bool
	r.startWith(func(ctx context.Context, nc *nats.Conn, config Config) (*Worker, error) {
		return NewHandler(ctx, nc, config, Handler{Name: "text", Version: 1, Handle: func(_ context.Context, e Event) error {
			if calls <- e; e.Type == projection.TurnInterrupted && !failed.Swap(true) {
				return errors.New("the receiver is down")
			}
			return nil
		}})
	})
	r.publish("s", `{"eventId":"1","epoch":"a","type":"turn.started","turnId":"replaced"}
{"eventId":"2","epoch":"b","type":"turn.started","turnId":"lost"}
{"eventId":"3","epoch":"b","type":"lease.renewed","payload":{"ttlMs":100}}`)
	replaced := `turn.interrupted replaced {"cause":"` + projection.CauseEpoch + `"}`
	keys := map[string]bool{}
	for _, want := range []string{
		"turn.started replaced ", replaced, replaced, "turn.started lost ", `turn.interrupted lost {"cause":"` + projection.CauseLease + `"}`,
	} {
		r.eventually(want, func() bool { return len(calls) > 0 })
		e := <-calls
		equal(t, "the next event", e.Type+" "+e.TurnID+" "+string(e.Payload), want)
		equal(t, "it has a time, and is not imported", !e.Timestamp.IsZero() && e.LoggedAt.IsZero(), true)
		keys[e.Key()] = true
	}
	equal(t, "the number of keys", len(keys), 4)
}

func TestAProjectionThatCannotWorkIsRefused(t *testing.T) {
	r := newRig(t)
	type lossy struct {
		Tools map[string][]struct{ calls int }
	}
	_, unexported := NewProjection(r.ctx, r.st.Conn, Config{}, Projection[lossy]{Name: "a", Version: 1, Apply: func(*lossy, Event) error { return nil }})
	_, name := NewProjection(r.ctx, r.st.Conn, Config{}, Projection[string]{Name: "a.b", Version: 1, Apply: joinText})
	_, version := NewProjection(r.ctx, r.st.Conn, Config{}, Projection[string]{Name: "a", Apply: joinText})
	_, function := NewHandler(r.ctx, r.st.Conn, Config{}, Handler{Name: "a", Version: 1})
	for want, err := range map[string]error{"the field calls": unexported, "lower-case letters": name, "1 or more": version, "Handle": function} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, and should mention %q", err, want)
		}
	}
}
