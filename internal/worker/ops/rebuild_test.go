package ops_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

func TestVerifyNamesEachKindOfTamperingAndRebuildMendsIt(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	ids := []string{"fine", "text", "page", "no page", "garbage", "gone", "rolled back", "summary", "unlisted"}
	for _, session := range ids {
		if b.publish(session, say(1, "hello")); strings.HasSuffix(session, "page") {
			b.long(session)
		}
	}
	b.fold(ids...)
	old, _, _ := b.st.Snapshots.Get(b.ctx, subjects.SessionKey("rolled back"))
	b.publish("rolled back", say(2, "more"))
	b.fold("rolled back")
	b.clean(ops.Verify, ops.Options{}, len(ids))

	heads := b.st.Snapshots
	b.tamper(heads, subjects.SessionKey("text"), "hello", "HELLO")
	b.tamper(heads, subjects.PageKey("page", must(b.c.Head(b.ctx, "page"))(t).Pages[0].ID), "secret", "SECRET")
	b.tamper(b.st.Sessions, subjects.SessionKey("summary"), `"completed"`, `"running"`)
	testbed.Check(t, errors.Join(
		b.st.Sessions.Remove(b.ctx, subjects.SessionKey("unlisted")),
		heads.Remove(b.ctx, b.pages("no page")[0]), heads.Put(b.ctx, subjects.SessionKey("garbage"), []byte("{")),
		heads.Remove(b.ctx, subjects.SessionKey("gone")), heads.Put(b.ctx, subjects.SessionKey("rolled back"), old)))
	want := map[string]string{
		"text": "state.messages[0].text differs", "page": ".text differs", "no page": "damaged", "garbage": "damaged",
		"gone": "no snapshot", "rolled back": "lacks the message", "summary": "summary", "unlisted": "missing from the list",
	}
	report := must(ops.Verify(b.ctx, b.st, ops.Options{}))(t)
	for _, problem := range report.Problems {
		if words := want[problem.SessionID]; words == "" || !strings.Contains(fmt.Sprint(problem.Details), words) || !problem.Rebuild {
			t.Errorf("want %q, got %+v", words, problem)
		}
		if alone := must(ops.Verify(b.ctx, b.st, ops.Options{Session: problem.SessionID}))(t); len(alone.Problems) != 1 {
			t.Errorf("%s alone: %+v", problem.SessionID, alone)
		}
	}
	if len(report.Problems) != len(want) {
		t.Fatalf("%+v", report)
	}

	oldPages := b.pages("page")
	b.clean(ops.Rebuild, ops.Options{}, len(ids))
	b.clean(ops.Verify, ops.Options{}, len(ids))
	for _, session := range ids {
		if head := b.read(session); head.Generation != 2 {
			t.Errorf("%s has the generation %d", session, head.Generation)
		}
	}
	if slices.ContainsFunc(b.pages("page"), func(key string) bool { return slices.Contains(oldPages, key) }) {
		t.Error("the old generation's pages are still there")
	}
}

func TestRebuildMendsUnderLoadAndNoReaderGoesBack(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	ids := []string{"a", "b", "c", "d"}
	for _, session := range ids {
		b.publish(session, say("first", "hello"))
		b.long(session)
	}
	b.fold(ids...)
	b.tamper(b.st.Snapshots, subjects.PageKey("a", must(b.c.Head(b.ctx, "a"))(t).Pages[0].ID), "secret", "SECRET")
	b.worker()

	loading, stop := context.WithCancel(b.ctx)
	defer stop()
	var load errgroup.Group
	published := make([]int64, len(ids))
	for i, session := range ids {
		load.Go(func() error {
			var last snapshot.Head
			for ; retry.Sleep(loading, 2*time.Millisecond) == nil; published[i]++ {
				if _, err := b.st.Append(b.ctx, session, "", []byte(say(published[i], "more"))); err != nil {
					return err
				}
				head, err := sessions.ReadHead(b.ctx, b.st, session)
				if err != nil {
					return err
				}
				if head.State.Hydration.EventCount < last.State.Hydration.EventCount || head.Generation < last.Generation {
					return fmt.Errorf("%s went back from %+v to %+v", session, last.Log, head.Log)
				}
				last = *head
			}
			return nil
		})
	}
	testbed.Eventually(t, func() bool { return b.read("d").State.Hydration.EventCount > 100 })
	if report := must(ops.Verify(b.ctx, b.st, ops.Options{}))(t); len(report.Problems) != 1 || report.Problems[0].SessionID != "a" {
		t.Fatalf("%+v", report)
	}
	b.clean(ops.Rebuild, ops.Options{}, len(ids))
	b.clean(ops.Rebuild, ops.Options{Session: "b"}, 1)
	b.clean(ops.Verify, ops.Options{}, len(ids))
	stop()
	testbed.Check(t, load.Wait())
	for i, session := range ids {
		testbed.Check(t, b.c.Await(b.ctx, session))
		if head := b.read(session); head.State.Hydration.EventCount != 41+published[i] || head.Generation < 2 {
			t.Errorf("%s: %+v in the generation %d, after %d more", session, head.State.Hydration, head.Generation, published[i])
		}
	}
	b.clean(ops.Verify, ops.Options{}, len(ids))
}

func TestSessionsThatDoNotFitInMemoryTakeMorePasses(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	const sessions = 100
	for round := range 3 {
		for i := range sessions {
			b.publish(fmt.Sprint("s", i), say(round, strings.Repeat("x", 3000)))
		}
	}
	var read, total uint64
	tight := ops.Options{MemoryBytes: 400 << 10, Progress: func(_ int, r, of uint64) { read, total = r, of }}
	if report := b.clean(ops.Rebuild, tight, sessions); report.Passes < 2 || read != total || total == 0 {
		t.Fatalf("%+v; progress %d of %d", report, read, total)
	}
	if report := b.clean(ops.Verify, ops.Options{}, sessions); report.Passes != 1 || report.Messages != 3*sessions {
		t.Fatalf("%+v", report)
	}
	if status := must(ops.ReadStatus(b.ctx, b.st))(t); status.Events != 3*sessions || status.Lag.Messages != 0 {
		t.Fatalf("%+v", status)
	}
}

func TestRebuildKeepsASnapshotThatHoldsMoreThanTheLog(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	b.publish("all gone", say(1, "a"))
	b.publish("start gone", say(1, "a"))
	b.publish("start gone", say(2, "b"))
	b.fold("all gone", "start gone")
	before := string(jsonx.Must([]any{b.read("all gone"), b.read("start gone")}))
	testbed.Check(t, b.st.Purge(b.ctx, b.st.NS.LogStream(), ">", 3))
	for _, report := range []*ops.Report{must(ops.Rebuild(b.ctx, b.st, ops.Options{}))(t), must(ops.Verify(b.ctx, b.st, ops.Options{}))(t)} {
		if len(report.Problems) != 2 || report.Problems[0].Rebuild || !strings.Contains(report.Problems[1].Details[0], "no longer holds") {
			t.Errorf("%+v", report)
		}
	}
	if after := string(jsonx.Must([]any{b.read("all gone"), b.read("start gone")})); after != before {
		t.Fatalf("before: %s\nafter: %s", before, after)
	}
}

func TestARebuildThatIsRefusedWritesNoPage(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	for i := range 30 {
		b.publish("s", say(i, strings.Repeat("x", 100_000)))
	}
	b.fold("s")
	testbed.Check(t, b.st.Purge(b.ctx, b.st.NS.LogStream(), ">", 2))
	before := b.pages("s")
	for _, o := range []ops.Options{{}, {Session: "s"}} {
		report := must(ops.Rebuild(b.ctx, b.st, o))(t)
		if after := b.pages("s"); len(report.Problems) != 1 || len(after) != len(before) {
			t.Fatalf("%d pages became %d: %+v", len(before), len(after), report)
		}
	}

	// The rest of the log is better than a snapshot that cannot be read.
	testbed.Check(t, b.st.Snapshots.Remove(b.ctx, before[0]))
	b.clean(ops.Rebuild, ops.Options{}, 1)
	if state := b.read("s").State; state.Hydration.EventCount < 29 || len(state.Diagnostics) != 1 {
		t.Fatalf("%+v, %+v", state.Hydration, state.Diagnostics)
	}
	// A deletion leaves nothing to keep.
	b.publish("s", `{"eventId":"d","type":"session.deleted"}`)
	b.clean(ops.Rebuild, ops.Options{}, 0)
}

func TestRebuildNeitherRepeatsNorSwallowsAPrompt(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	prompt := func(id string) { b.publish("s", `{"eventId":"`+id+`","type":"prompt.sent","payload":{"text":"hi"}}`) }
	prompt("old")
	b.fold("s")
	testbed.Check(t, b.st.Purge(b.ctx, b.st.NS.InboxStream(), ">", 0))
	prompt("new") // no worker has seen it, and none will once a head holds it
	b.clean(ops.Rebuild, ops.Options{}, 1)
	b.publish("s", say(1, "a"))
	b.fold("s")
	items := must(b.st.Batch(b.ctx, b.st.NS.InboxStream(), b.st.NS.Inbox("s"), 1))(t)
	if len(items) != 1 || !strings.Contains(string(items[0].Data), `"id":"new"`) {
		t.Fatalf("the inbox has %d items: %s", len(items), items[0].Data)
	}
}

func TestAnUnknownSessionIsAnError(t *testing.T) {
	t.Parallel()
	b := newBed(t)
	_, rebuild := ops.Rebuild(b.ctx, b.st, ops.Options{Session: "typo"})
	_, verify := ops.Verify(b.ctx, b.st, ops.Options{Session: "typo"})
	_, status := ops.ReadSession(b.ctx, b.st, "typo")
	for _, err := range []error{rebuild, verify, status, ops.Delete(b.ctx, b.st, "typo")} {
		if !isNoSession(err, "typo") {
			t.Error(err)
		}
	}
	b.clean(ops.Rebuild, ops.Options{}, 0)
}
