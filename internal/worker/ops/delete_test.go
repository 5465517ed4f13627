package ops_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/subjects"
)

// secrets counts, by stream, the stored messages that hold the word "secret".
func (b *bed) secrets() map[string]int {
	found := map[string]int{}
	for _, stream := range b.st.Streams() {
		testbed.Check(b.t, b.st.Scan(b.ctx, store.Reader{Stream: stream, Handle: func(r *store.Record) error {
			if bytes.Contains(r.Data, []byte("secret")) || strings.Contains(r.Subject, "secret") && len(r.Data) > 0 {
				found[stream]++
			}
			return nil
		}}))
	}
	return found
}

func TestADeletedSessionLeavesNothingAndStaysDeleted(t *testing.T) {
	t.Parallel()
	for _, condition := range []string{"with a worker", "with no worker", "with a damaged snapshot"} {
		t.Run(condition, func(t *testing.T) {
			t.Parallel()
			b := newBed(t)
			b.publish("s", `{"eventId":"p","type":"prompt.sent","payload":{"text":"a secret"}}`, `{"type":"turn.started","epoch":"old","sequence":1}`)
			b.long("s")
			b.publish("s", `{"eventId":"q","type":"prompt.sent","payload":{"text":"a secret that waits"}}`)
			b.publish("s.other", say(1, "kept"))
			testbed.Check(t, b.st.PutObject(b.ctx, "s", "id", []byte("secret")))
			b.fold("s", "s.other")
			testbed.Check(t, b.st.Marks.Put(b.ctx, subjects.MarkKey("secret-user", "s"), []byte(`{"seenAt":1}`)))
			if found := b.secrets(); len(found) != len(b.st.Streams()) {
				t.Fatalf("not every stream has something to delete: %v", found)
			}
			// This is a worker that holds the session, with a commit to make, and is frozen.
			b.publish("s", say("last", "secret"))
			frozen := must(sessions.Resume(b.ctx, b.st, "s", sessions.Hooks{}))(t)
			testbed.Check(t, frozen.Advance(b.ctx, nil))

			switch condition {
			case "with a worker":
				b.worker()
			case "with a damaged snapshot":
				testbed.Check(t, b.st.Snapshots.Put(b.ctx, subjects.SessionKey("s"), []byte("secret")))
			}
			testbed.Check(t, ops.Delete(b.ctx, b.st, "s"))
			if found := b.secrets(); len(found) != 0 {
				t.Fatalf("left behind: %v", found)
			}
			if err := frozen.Commit(b.ctx); !errors.Is(err, store.ErrConflict) {
				t.Fatalf("the frozen worker's commit: %v", err)
			}
			if found := b.secrets(); found[b.st.Offers.Stream] != 0 {
				t.Fatal("the frozen worker has offered a deleted prompt")
			}

			testbed.Check(t, ops.Delete(b.ctx, b.st, "s")) // which must keep the old runtime fenced
			b.publish("s", `{"type":"model.delta","epoch":"old","sequence":2,"payload":{"delta":"from the old runtime"}}`)
			b.fold("s")
			b.clean(ops.Rebuild, ops.Options{}, 1)
			b.clean(ops.Verify, ops.Options{}, 1)
			if _, err := b.c.Snapshot(b.ctx, "s"); !errors.Is(err, client.ErrNoSession) {
				t.Fatalf("reading the deleted session: %v", err)
			}
			if list := must(b.c.Sessions(b.ctx, client.SessionQuery{}))(t); list.Total != 1 || b.read("s.other").State.Messages[0].Text != "kept" {
				t.Fatalf("%+v", list)
			}
		})
	}
}

func TestDeletingMakesRoomInAFullLog(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.long("s")
	b.fold("s")
	info := must(b.st.Info(b.ctx, b.st.NS.LogStream()))(t)
	info.Config.MaxBytes = int64(info.State.Bytes) + 10
	must(b.st.JS.UpdateStream(b.ctx, info.Config))(t)
	if _, err := b.st.Append(b.ctx, "next", "", []byte(say(1, "x"))); !errors.Is(err, store.ErrFull) {
		t.Fatal(err)
	}
	testbed.Check(t, ops.Delete(b.ctx, b.st, "s"))
	b.publish("next", say(1, "x"))
	if found := b.secrets(); len(found) != 0 || !b.read("s").Deleted {
		t.Fatalf("left behind: %v", found)
	}
}

func TestAnIDCanBeUsedAgainAfterDeletion(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.publish("s", say(1, "old"))
	testbed.Check(t, ops.Delete(b.ctx, b.st, "s"))
	b.publish("s", say(1, "new"))
	b.fold("s")
	if state := b.read("s").State; len(state.Messages) != 1 || state.Messages[0].Text != "new" {
		t.Fatalf("%s", jsonx.Must(state))
	}
	if first := must(eventlog.Next(b.ctx, b.st, "s", 0))(t); !bytes.Contains(first.Data, []byte(envelope.SessionDeleted)) {
		t.Fatalf("the log starts with %s", first.Data)
	}
}
