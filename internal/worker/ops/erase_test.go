package ops_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/state/erase"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/subjects"
)

const (
	secretPrompt = `{"eventId":"p","type":"prompt.sent","payload":{"text":"a secret"}}`
	deletion     = `{"eventId":"d","type":"session.deleted"}`
)

// limit sets the account's storage limit. At 1, no write fits, however much is purged.
func (b *bed) limit(bytes int64) {
	b.t.Helper()
	testbed.Check(b.t, b.srv.Server.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {MaxStore: bytes}}))
}

func (b *bed) awaitNoSecrets() {
	b.t.Helper()
	testbed.Eventually(b.t, func() bool { return len(b.secrets()) == 0 }, "the secrets to go")
}

func (b *bed) awaitFinished() {
	b.t.Helper()
	testbed.Eventually(b.t, func() bool { return len(must(erase.Unfinished(b.ctx, b.st))(b.t)) == 0 }, "the deletions to finish")
}

// furnish gives a session a secret in every stream.
func (b *bed) furnish(session string) {
	b.publish(session, secretPrompt, `{"type":"turn.started","epoch":"old","sequence":1,"turnId":"other"}`)
	b.long(session)
	testbed.Check(b.t, b.st.PutObject(b.ctx, session, "id", []byte("secret")))
	b.fold(session)
	testbed.Check(b.t, b.st.Marks.Put(b.ctx, subjects.MarkKey("secret-user", session), []byte(`{"seenAt":1}`)))
}

func TestAStoreWithNoRoomAtAllDeletesAtOnceAndMarksLater(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.furnish("s")
	b.furnish("reused")
	b.publish("kept", say(1, "kept"))
	b.limit(1)
	testbed.Check(t, errors.Join(ops.Delete(b.ctx, b.st, "s"), ops.Delete(b.ctx, b.st, "reused")))
	if found := b.secrets(); len(found) != 0 {
		t.Fatalf("left behind: %v", found)
	}

	b.srv.Restart() // which lifts the limit
	b.publish("reused", say(1, "new"))
	testbed.Check(t, b.st.JS.DeleteKeyValue(b.ctx, b.st.Snapshots.Name)) // so that the worker reads from where the log began
	b.st = b.srv.Store()
	b.worker()
	b.awaitFinished()
	b.publish("s", `{"type":"model.delta","epoch":"old","sequence":2,"payload":{"delta":"from the old runtime"}}`)
	if _, err := b.c.Snapshot(b.ctx, "s"); !errors.Is(err, client.ErrNoSession) {
		t.Errorf("reading the deleted session: %v", err)
	}
	for id, text := range map[string]string{"reused": "new", "kept": "kept"} {
		testbed.Check(t, b.c.Await(b.ctx, id))
		if state := b.read(id).State; len(state.Messages) != 1 || state.Messages[0].Text != text || len(state.Diagnostics) > 0 {
			t.Errorf("%s: %+v, %+v", id, state.Messages, state.Diagnostics)
		}
	}
	if !must(eventlog.WasPurged(b.ctx, b.st, 1, 82))(t) {
		t.Error("the purges pass for a loss")
	}
}

func TestAWorkerFinishesADeletionOnAFullStore(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*bed){
		"that was only requested": func(b *bed) { b.limit(1); testbed.Check(b.t, ops.RequestDelete(b.ctx, b.st, "s")) },
		"that is only in the log": func(b *bed) { b.publish("s", deletion); b.limit(1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBed(t)
			b.furnish("s")
			begin(b)
			b.worker()
			b.awaitNoSecrets()
			b.limit(-1)
			b.awaitFinished()
			testbed.Eventually(t, func() bool { head, err := sessions.ReadHead(b.ctx, b.st, "s"); return err == nil && head.Deleted }, "the marker")
		})
	}
}

func TestDeletingRemovesEveryKindOfUpload(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	data := bytes.Repeat([]byte("secret"), 100<<10)
	b.publish("s", say(1, "x"))
	for _, session := range []string{"s", "never begun"} {
		testbed.Check(t, testbed.InterruptUpload(t, b.srv.URL, session, data))
	}
	stock := must(b.st.JS.ObjectStore(b.ctx, b.st.NS.ObjectsBucket()))(t)
	must(stock.PutBytes(b.ctx, "s.stock", data))(t)
	testbed.Check(t, b.st.PutObject(b.ctx, "s.other", "id", []byte("kept")))

	testbed.Check(t, errors.Join(ops.Delete(b.ctx, b.st, "s"), ops.Delete(b.ctx, b.st, "never begun")))
	if found := b.secrets(); len(found) != 0 {
		t.Fatalf("left behind: %v", found)
	}
	if got := must(stock.GetString(b.ctx, "s.other.id"))(t); got != "kept" {
		t.Fatal(got)
	}
}

func TestAbandonedUploadsAreCollectedOnceTheyAreIdle(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	testbed.Check(t, testbed.InterruptUpload(t, b.srv.URL, "s", []byte("secret")))
	must(b.st.JS.Publish(b.ctx, "$O.agent_objects.C.ofAStockClient", []byte("secret")))(t)
	testbed.Check(t, b.st.PutObject(b.ctx, "s", "id", []byte("kept")))
	if must(b.st.CollectObjects(b.ctx, time.Hour))(t); b.secrets()["OBJ_agent_objects"] != 2 {
		t.Fatal("an upload that may go on was collected")
	}
	if must(b.st.CollectObjects(b.ctx, 0))(t); len(b.secrets()) != 0 || string(must(b.st.Object(b.ctx, "s", "id"))(t)) != "kept" {
		t.Fatalf("left behind: %v", b.secrets())
	}
}

func TestADeletionDoesNotReadTheOtherSessionsObjects(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	const others = 300
	for i := range others {
		testbed.Check(t, b.st.PutObject(b.ctx, fmt.Sprint("s", i), "id", []byte("{}")))
	}
	testbed.Check(t, ops.Delete(b.ctx, b.st, "s0")) // the first one catalogues them
	before := b.st.Conn.Stats().InMsgs
	testbed.Check(t, ops.Delete(b.ctx, b.st, "s1"))
	if read := b.st.Conn.Stats().InMsgs - before; read > others/2 {
		t.Fatalf("it read %d messages", read)
	}
}

func TestAPayloadThatComesAgainAroundADeletionIsKept(t *testing.T) {
	t.Parallel()
	const event = `{"eventId":"e","type":"model.completed","payloadRef":"id"}`
	for _, order := range []string{"delete store purge publish", "delete store publish purge", "store delete publish purge"} {
		b := newBed(t)
		var seq uint64
		steps := map[string]func(){
			"store":   func() { testbed.Check(t, b.st.PutObject(b.ctx, "s", "id", []byte(`{"text":"large"}`))) },
			"publish": func() { b.publish("s", event) },
			"delete":  func() { seq = must(b.st.Append(b.ctx, "s", "", []byte(deletion)))(t) },
			"purge":   func() { testbed.Check(t, erase.Session(b.ctx, b.st, "s", seq)) },
		}
		for step := range strings.FieldsSeq("store publish " + order) {
			steps[step]()
		}
		if state := must(sessions.Current(b.ctx, b.st, "s", nil))(t).Projector().State(); len(state.Messages) != 1 || state.Messages[0].Text != "large" {
			t.Errorf("%s: %+v", order, state.Diagnostics)
		}
	}
}

func TestAMarkerExpiresAndLeavesNothing(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.furnish("s")
	b.worker()
	b.publish("reused", say(1, "old"))
	testbed.Check(t, errors.Join(ops.Delete(b.ctx, b.st, "s"), ops.Delete(b.ctx, b.st, "reused")))
	b.publish("reused", say(1, "new"))
	b.publish("s", `{"type":"model.delta","epoch":"old","sequence":2,"payload":{"delta":"a secret of the old runtime"}}`)
	testbed.Check(t, b.c.Await(b.ctx, "s"))
	if testbed.Check(t, erase.Expire(b.ctx, b.st, "s", time.Now().Add(-time.Minute))); !b.read("s").Deleted {
		t.Fatal("a marker that still fences a runtime has expired")
	}
	testbed.Check(t, errors.Join(erase.Expire(b.ctx, b.st, "s", time.Now()), erase.Expire(b.ctx, b.st, "reused", time.Now())))
	if _, err := ops.Find(b.ctx, b.st, "s"); !isNoSession(err, "s") || len(b.secrets()) != 0 {
		t.Fatalf("%v; left behind: %v", err, b.secrets())
	}
	b.publish("s", say(1, "new"))
	for _, id := range []string{"s", "reused"} {
		testbed.Check(t, b.c.Await(b.ctx, id))
		if state := b.read(id).State; len(state.Messages) != 1 || state.Messages[0].Text != "new" || len(state.Diagnostics) > 0 {
			t.Errorf("%s: %+v, %+v", id, state.Messages, state.Diagnostics)
		}
	}
	b.clean(ops.Verify, ops.Options{}, 2)
}

func TestWhatACrashBringsBackOfADeletedSessionIsRemovedAgain(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.publish("trimmed", say(1, "kept"))
	b.fold("trimmed")
	b.publish("first", say(1, "kept"))
	b.publish("s", secretPrompt)
	b.fold("s")
	testbed.Check(t, b.st.Purge(b.ctx, b.st.NS.LogStream(), ">", 2))
	keys := map[*store.Bucket]string{b.st.Snapshots: "session.s", b.st.Sessions: "session.s", b.st.Offers: "s"}
	earlier := map[*store.Bucket][]byte{}
	for bucket, key := range keys {
		earlier[bucket], _, _ = bucket.Get(b.ctx, key)
	}
	testbed.Check(t, errors.Join(ops.Delete(b.ctx, b.st, "s"), erase.Expire(b.ctx, b.st, "s", time.Now())))
	for bucket, key := range keys {
		testbed.Check(t, bucket.Put(b.ctx, key, earlier[bucket]))
	}
	if found := b.secrets(); len(found) != len(keys) {
		t.Fatal(found)
	}
	b.worker()
	b.awaitNoSecrets()
	if b.read("trimmed").State.Messages[0].Text != "kept" {
		t.Fatal("a snapshot that has outlived its log is gone")
	}
}

// stepBack makes all that is stored in some streams an hour younger than what comes next.
func (b *bed) stepBack(streams ...string) {
	b.srv.StepClockBack(time.Hour, streams...)
	if first := must(b.st.Get(b.ctx, streams[0], store.Query{Seq: 1}))(b.t); time.Until(first.Time) < 30*time.Minute {
		b.t.Fatal("the clock did not step back")
	}
}

func prompt(text string) string {
	return fmt.Sprintf(`{"eventId":%q,"type":"prompt.sent","payload":{"text":%[1]q}}`, text)
}

func (b *bed) inbox(after string) (texts, position string) {
	for item, err := range b.c.Inbox(b.ctx, "s", client.InboxOptions{After: after, All: true, NoWait: true}) {
		testbed.Check(b.t, err)
		texts, position = texts+item.Text, item.Position
	}
	return texts, position
}

func TestAClockThatStepsBackLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.publish("s", prompt("a"))
	first := must(eventlog.Last(b.ctx, b.st, "s"))(t)
	b.stepBack(b.st.NS.LogStream())
	b.fold("s")
	b.stepBack(b.st.NS.InboxStream())
	b.publish("s", prompt("b"))
	b.fold("s")

	// This is what Await meets when the head has gone on since it asked for the session's last message.
	first = must(eventlog.At(b.ctx, b.st, first.Seq))(t)
	if !must(eventlog.Reaches(b.ctx, b.st, b.read("s").Log.Last(), first.Position()))(t) {
		t.Error("the head does not reach the first message")
	}
	texts, position := b.inbox("")
	if again, _ := b.inbox(position); texts != "ab" || again != "" {
		t.Errorf("the inbox has %q, and then %q", texts, again)
	}
	b.clean(ops.Rebuild, ops.Options{}, 1)
	b.clean(ops.Verify, ops.Options{}, 1)
	var exported strings.Builder
	testbed.Check(t, b.c.Export(b.ctx, "s", &exported))
	if state := b.read("s").State; state.Hydration.EventCount != 2 || len(state.Diagnostics) > 0 || strings.Count(exported.String(), "\n") != 2 {
		t.Errorf("%+v, %+v, %s", state.Hydration, state.Diagnostics, &exported)
	}
	if stored := must(b.st.Info(b.ctx, b.st.NS.InboxStream()))(t).State.Msgs; stored != 2 {
		t.Errorf("the inbox has %d items", stored)
	}
}

func TestADeletionAfterTheClockSteppedBackTakesWhatCameBefore(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.publish("s", secretPrompt)
	testbed.Check(t, b.st.PutObject(b.ctx, "s", "id", []byte("secret")))
	testbed.Check(t, b.st.Marks.Put(b.ctx, subjects.MarkKey("secret-user", "s"), []byte(`{"seenAt":1}`)))
	b.stepBack(b.st.NS.LogStream(), "OBJ_agent_objects", b.st.Marks.Stream)
	b.fold("s")
	b.publish("s", deletion)
	b.publish("s", prompt("new"))
	testbed.Check(t, erase.Complete(b.ctx, b.st, "s"))
	if texts, _ := b.inbox(""); len(b.secrets()) != 0 || texts != "new" {
		t.Fatalf("left behind: %v; the inbox has %q", b.secrets(), texts)
	}
}
