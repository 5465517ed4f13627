package consumer

import (
	"fmt"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/erase"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

func ask(id string, members ...string) string {
	return event(id, envelope.ActionRequired, append(members, `"actionId":"a"`)...)
}

func answer(id, decision string) string {
	return event(id, envelope.ActionAnswered, `"actionId":"a"`, `"payload":{"decision":"`+decision+`"}`)
}

func prompt(id string, members ...string) string {
	return event(id, envelope.PromptSent, append(members, `"payload":{"text":"`+id+`"}`)...)
}

// forgetMessageIDs lets a test see what would happen after the inbox's window for duplicates has passed.
func (r *rig) forgetMessageIDs() {
	info, err := r.st.Info(r.ctx, r.st.NS.InboxStream())
	r.check(err)
	info.Config.Duplicates = 100 * time.Millisecond
	_, err = r.st.JS.UpdateStream(r.ctx, info.Config)
	r.check(err)
}

func TestInboxGetsWhatWasAcceptedOnce(t *testing.T) {
	r := newRig(t)
	r.forgetMessageIDs()
	w := r.start()
	r.publish("s", ask("q"), answer("first", "allow"), answer("second", "deny"), prompt("p1")+"\n"+prompt("p2"), prompt("p1"))
	r.publish("s", prompt("imported", `"loggedAt":"2020-01-01T00:00:00Z"`))
	r.await("s")
	equal(t, "the inbox", r.inbox("s"), "first p1 p2")

	w.stop()
	r.deleteStream(r.st.Snapshots.Stream)
	r.publish("s", prompt("p3"))
	w = r.start()
	r.await("s")
	equal(t, "the inbox after a rebuild", r.inbox("s"), "first p1 p2 p3")
	equal(t, "the items forwarded", w.metric("inbox_items_total"), 1)

	r.deleteStream(r.st.NS.LogStream())
	r.rebind()
	r.publish("s", prompt("p4"))
	r.await("s")
	equal(t, "the inbox with a new log", r.inbox("s"), "first p1 p2 p3 p4")
}

func TestAnswerSurvivesACrashOnEitherSideOfForwarding(t *testing.T) {
	t.Parallel()
	for name, at := range map[string]string{"before": "HPUB agent.inbox.s ", "after": "HPUB $KV.agent_snapshots.session.s "} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			w := r.start()
			r.publish("s", ask("q"))
			r.await("s")
			w.link.HoldAt(at)
			r.publish("s", answer("yes", "allow"))
			r.eventually("the write", w.link.Held)
			w.crash()
			r.start()
			equal(t, "the decision", r.await("s").State.Actions[0].Answer.Decision, "allow")
			equal(t, "the inbox", r.inbox("s"), "yes")
		})
	}
}

func TestRequestIsPendingOnceAfterARestart(t *testing.T) {
	r := newRig(t)
	w := r.start()
	r.publish("s", ask("q"))
	r.await("s")
	w.crash()
	w = r.start()
	r.eventually("the restore", func() bool { return r.checkpoint("s").Worker == w.ID() })
	equal(t, "the pending actions", len(r.expect("s", "").State.ReadModel.PendingActions), 1)
}

func TestEpochIsAnnounced(t *testing.T) {
	r := newRig(t)
	notices, err := r.st.Conn.SubscribeSync(r.st.NS.Epoch("s"))
	r.check(err)
	r.start()
	announces := func(message, notice string) {
		t.Helper()
		seq := r.publish("s", message)
		msg, err := notices.NextMsg(testbed.Patience)
		r.check(err)
		equal(t, "the notice", string(msg.Data), fmt.Sprintf(`{%s,"seq":%d}`, notice, seq))
	}
	announces(delta("1", "a", `"epoch":"old"`), `"epoch":1,"epochLabel":"old"`)
	r.publish("s", delta("2", "b", `"epoch":"old"`))
	r.await("s")
	announces(delta("3", "c", `"epoch":"new"`), `"epoch":2,"epochLabel":"new"`)
	announces(delta("4", "fenced", `"epoch":"old"`), `"epoch":2,"epochLabel":"new"`)
	announces(event("5", envelope.SessionDeleted), `"epoch":0,"epochLabel":null`)
}

// furnish gives a session one of everything that a deletion must remove, named by a tag.
func (r *rig) furnish(session, tag string) {
	r.publish(session, prompt(tag))
	r.fill(session, 1, 100_000)
	r.check(r.st.PutObject(r.ctx, session, tag, []byte("payload")))
	r.check(r.st.Marks.Put(r.ctx, subjects.MarkKey(tag, session), []byte("{}")))
}

// has says which of the things that furnish made are there.
func (r *rig) has(session, tag string) string {
	_, objectErr := r.st.Object(r.ctx, session, tag)
	_, _, markErr := r.st.Marks.Get(r.ctx, subjects.MarkKey(tag, session))
	first, _ := eventlog.Next(r.ctx, r.st, session, 0)
	return fmt.Sprintf("events %v, pages %v, object %v, mark %v, inbox %q",
		string(first.Data) == prompt(tag), len(r.keys(subjects.PageKey(session, "*"))) > 0, objectErr == nil, markErr == nil, r.inbox(session))
}

const (
	everything = `events true, pages true, object true, mark true, inbox "old"`
	nothing    = `events false, pages false, object false, mark false, inbox ""`
)

func deletion(id string) string { return event(id, envelope.SessionDeleted) }

func TestDeletionPurgesItsSessionOnly(t *testing.T) {
	r := newRig(t)
	w := r.start()
	for _, session := range []string{"a", "a.b", "ab"} {
		r.furnish(session, "old")
		r.await(session)
	}
	r.publish("a", deletion("d"))
	r.eventually("the purge", func() bool { return r.has("a", "old") == nothing })
	equal(t, "the head's mark", r.await("a").Deleted, true)
	equal(t, "a.b", r.has("a.b", "old"), everything)
	equal(t, "ab", r.has("ab", "old"), everything)

	// The log now starts later than a new bucket's checkpoints, and nothing is lost for that.
	w.stop()
	r.deleteStream(r.st.Snapshots.Stream)
	w = r.start()
	equal(t, "the head's mark after a rebuild", r.await("a").Deleted, true)
	equal(t, "the diagnostics", codesOf(r.await("ab")), "")
	equal(t, "trims", w.metric("log_trims_total"), 0)
}

func TestNextWorkerFinishesAPurgeAndKeepsWhatCameAfter(t *testing.T) {
	r := newRig(t)
	w := r.start()
	r.furnish("s", "old")
	r.await("s")
	w.link.HoldAt("STREAM.PURGE.")
	seq := r.publish("s", deletion("d"))
	r.eventually("the purge", w.link.Held)
	w.crash()
	r.furnish("s", "new")

	w = r.start()
	r.eventually("the purge", func() bool { return w.metric("deletions_total") > 0 })
	head := r.await("s")
	r.check(erase.Session(r.ctx, r.st, "s", seq))
	equal(t, "what is old", r.has("s", "old"), `events false, pages true, object false, mark false, inbox "new"`)
	equal(t, "what is new", r.has("s", "new"), `events false, pages true, object true, mark true, inbox "new"`)
	equal(t, "the events", head.State.Hydration.EventCount, 2)
	r.expect("s", textOf(head))
}

func TestFrozenWorkerCannotBringADeletedSessionBack(t *testing.T) {
	r := newRig(t)
	r.forgetMessageIDs()
	a := r.start()
	a.link.HoldAt("HPUB agent.inbox.s ")
	r.furnish("s", "old")
	r.eventually("the commit", a.link.Held)
	r.publish("s", deletion("d"))
	b := r.start()
	r.eventually("the purge", func() bool { return b.metric("deletions_total") > 0 })
	b.stop()

	a.link.Release()
	r.eventually("its own purge", func() bool { return a.metric("deletions_total") > 0 })
	r.eventually("nothing to be left", func() bool { return r.has("s", "old") == nothing })
	equal(t, "the head's mark", r.await("s").Deleted, true)
	equal(t, "the summary's mark", r.summary("s").Deleted, true)
}

func TestRetentionDeletesIdleSessionsOnly(t *testing.T) {
	r := newRig(t)
	const retention = 3 * time.Second
	r.start(func(c *Config) { c.Retention = retention })
	r.publish("quiet but alive", working(time.Hour))
	r.count("busy", 1, 1)
	r.furnish("idle", "old")
	n, last, stalled := 1, time.Now(), false
	r.eventually("the idle session to go", func() bool {
		n++
		r.count("busy", n, n)
		r.publish("quiet but alive", lease(fmt.Sprint(n), time.Hour))
		stalled, last = stalled || time.Since(last) > retention/2, time.Now()
		return r.summary("idle").Deleted && r.has("idle", "old") == nothing
	})
	busy, alive := r.await("busy"), r.await("quiet but alive")
	if stalled || time.Since(last) > retention/2 {
		return // the machine stalled for so long that the others were idle too
	}
	equal(t, "the busy session's text", textOf(busy), counting(1, n))
	equal(t, "the quiet session's status", alive.State.Runtime.Status, projection.Running)
}
