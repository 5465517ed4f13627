package consumer

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

func (r *rig) logStream() jetstream.Stream {
	r.Helper()
	stream, err := r.st.JS.Stream(r.ctx, r.st.NS.LogStream())
	r.check(err)
	return stream
}

func (r *rig) consumers() (names []string) {
	for name := range r.logStream().ConsumerNames(r.ctx).Name() {
		names = append(names, name)
	}
	return names
}

func (r *rig) trimThrough(seq uint64) {
	r.Helper()
	r.check(r.logStream().Purge(r.ctx, jetstream.WithPurgeSequence(seq+1)))
}

// headWrite is what a worker sends to commit a session.
func (r *rig) headWrite(session string) string {
	return "HPUB $KV." + r.st.Snapshots.Name + "." + subjects.SessionKey(session) + " "
}

func TestServerRestart(t *testing.T) {
	r := newRig(t)
	w := r.start()
	r.count("s", 1, 5)
	r.await("s")
	r.server.Stop()
	r.eventually("the worker to say that it is not ready", func() bool { return w.Ready() != nil })
	r.server.Start()
	r.count("s", 6, 10)
	equal(t, "duplicates", r.expect("s", counting(1, 10)).State.Hydration.Duplicates, 0)
	r.eventually("the worker to be ready again", func() bool { return w.Ready() == nil })
	equal(t, "rewinds", w.metric("log_rewinds_total"), 0)
}

func TestDeletedConsumerIsReplacedAndNoneIsLeft(t *testing.T) {
	r := newRig(t)
	w := r.start()
	r.count("s", 1, 5)
	r.await("s")
	r.check(r.logStream().DeleteConsumer(r.ctx, r.consumers()[0]))
	r.count("s", 6, 10)
	equal(t, "duplicates", r.expect("s", counting(1, 10)).State.Hydration.Duplicates, 0)
	w.stop()
	r.eventually("the consumers to go", func() bool { return len(r.consumers()) == 0 })
}

func TestNextWorkerFoldsWhatADeadOneHadOnlyRead(t *testing.T) {
	r := newRig(t)
	a := r.start()
	a.link.HoldAt(r.headWrite("s"))
	r.publish("s", delta("1", "a"), delta("2", "b"), delta("3", "c"))
	r.eventually("the commit", a.link.Held)
	a.crash()
	r.start()
	r.publish("s", delta("4", "d"))
	r.expect("s", "abcd")
}

func TestFrozenWorkerCannotMoveASnapshotBack(t *testing.T) {
	r := newRig(t)
	a := r.start()
	r.count("s", 1, 4)
	r.await("s")
	a.link.HoldAt(r.headWrite("s"))
	r.count("s", 5, 5)
	r.eventually("the commit", a.link.Held)
	b := r.start()
	r.count("s", 6, 9)
	r.await("s")
	b.stop()
	_, revision, err := r.st.Snapshots.Get(r.ctx, subjects.SessionKey("s"))
	r.check(err)

	a.link.Release()
	r.eventually("the conflict", func() bool { return a.metric("conflicts_total") > 0 })
	_, now, err := r.st.Snapshots.Get(r.ctx, subjects.SessionKey("s"))
	r.check(err)
	equal(t, "the head's revision", now, revision)
	r.count("s", 10, 10)
	r.expect("s", counting(1, 10))
}

// The same happens to a worker that restored from a stale replica: its write meets a revision that it has not seen.
func TestLoserOfAConflictAppliesItsEventsAgain(t *testing.T) {
	r := newRig(t)
	b := r.start()
	b.link.Hold()
	r.count("s", 1, 30)
	a, err := sessions.Resume(r.ctx, r.st, "s", sessions.Hooks{})
	r.check(err)
	r.check(a.Advance(r.ctx, nil))
	r.count("s", 31, 50)
	b.link.HoldAt(r.headWrite("s"))
	b.link.Release()
	r.eventually("the commit", b.link.Held)
	r.check(a.Commit(r.ctx))
	b.link.Release()
	equal(t, "duplicates", r.expect("s", counting(1, 50)).State.Hydration.Duplicates, 0)
	if b.metric("conflicts_total") == 0 {
		t.Error("the conflict was not counted")
	}
}

func TestHeadThatWentBackIsCaughtUp(t *testing.T) {
	r := newRig(t)
	r.start()
	r.count("s", 1, 7)
	r.await("s")
	old, _, err := r.st.Snapshots.Get(r.ctx, subjects.SessionKey("s"))
	r.check(err)
	r.checkpointed("s", r.count("s", 8, 9))
	r.check(r.st.Snapshots.Put(r.ctx, subjects.SessionKey("s"), old))
	r.count("s", 10, 10)
	r.expect("s", counting(1, 10))
}

// eitherWay runs a test with a worker that is there all along, and with one that is stopped while mischief is done.
func eitherWay(t *testing.T, test func(r *rig, w *running, meanwhile func(mischief func()) *running)) {
	t.Parallel()
	t.Run("running", func(t *testing.T) {
		r := newRig(t)
		w := r.start()
		test(r, w, func(mischief func()) *running { mischief(); return w })
	})
	t.Run("stopped", func(t *testing.T) {
		r := newRig(t)
		w := r.start()
		test(r, w, func(mischief func()) *running { w.stop(); mischief(); return r.start() })
	})
}

func TestRecreatedLogIsReportedAndItsEventsApply(t *testing.T) {
	eitherWay(t, func(r *rig, _ *running, meanwhile func(func()) *running) {
		r.checkpointed("s", r.count("s", 1, 100))
		w := meanwhile(func() {
			r.deleteStream(r.st.NS.LogStream())
			r.rebind()
			r.count("s", 101, 103)
		})
		head := r.await("s")
		equal(r, "the text", textOf(head), counting(1, 103))
		equal(r, "the diagnostics", codesOf(head), "log_reset")
		equal(r, "rewinds", w.metric("log_rewinds_total"), 1)
	})
}

func TestLogThatLostItsTail(t *testing.T) {
	for name, more := range map[string]int{"and is still shorter": 3, "and has grown past the checkpoint": 30} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			log, backup := r.server.Dir+"/jetstream/$G/streams/"+r.st.NS.LogStream(), t.TempDir()
			r.count("s", 1, 10)
			r.server.Stop()
			r.check(os.CopyFS(backup, os.DirFS(log)))
			r.server.Start()
			w := r.start()
			r.checkpointed("s", r.count("s", 11, 20))

			w.link.Hold()
			r.server.Stop()
			r.check(errors.Join(os.RemoveAll(log), os.CopyFS(log, os.DirFS(backup))))
			r.server.Start()
			r.count("s", 21, 20+more)
			w.link.Release()
			head := r.await("s")
			equal(t, "the text", textOf(head), counting(1, 20+more))
			equal(t, "the diagnostics", codesOf(head), "log_reset")
			equal(t, "rewinds", w.metric("log_rewinds_total"), 1)
		})
	}
}

func TestBucketThatLostItsTail(t *testing.T) {
	r := newRig(t)
	bucket, backup := r.server.Dir+"/jetstream/$G/streams/"+r.st.Snapshots.Stream, t.TempDir()
	r.start()
	r.count("quiet", 1, 5)
	r.checkpointed("s", r.count("s", 1, 5))
	r.server.Stop()
	r.check(os.CopyFS(backup, os.DirFS(bucket)))
	r.server.Start()
	r.count("quiet", 6, 10)
	r.checkpointed("s", r.count("s", 6, 10))
	r.await("quiet")

	r.server.Stop()
	r.check(errors.Join(os.RemoveAll(bucket), os.CopyFS(bucket, os.DirFS(backup))))
	r.server.Start()
	r.count("s", 11, 12)
	r.expect("s", counting(1, 12))
	r.expect("quiet", counting(1, 10))
}

func TestTrimOfWhatWasFoldedIsNoLoss(t *testing.T) {
	eitherWay(t, func(r *rig, _ *running, meanwhile func(func()) *running) {
		r.count("idle", 1, 2)
		folded := r.count("s", 1, 50)
		r.await("s")
		w := meanwhile(func() {
			r.trimThrough(folded)
			r.count("s", 51, 51)
			r.count("idle", 3, 3)
		})
		head := r.await("s")
		equal(r, "the text", textOf(head), counting(1, 51))
		equal(r, "the diagnostics", codesOf(head)+codesOf(r.await("idle")), "")
		equal(r, "trims", w.metric("log_trims_total"), 0)
	})
}

func TestTrimOfWhatWasNotReadShows(t *testing.T) {
	r := newRig(t)
	w := r.start()
	r.count("s", 1, 50)
	r.await("s")
	w.stop()
	r.trimThrough(r.count("s", 51, 60))
	w = r.start()
	r.eventually("the report", func() bool { return r.checkpoint("s").Trimmed != nil })
	equal(t, "the loss", *r.checkpoint("s").Trimmed, fleet.Trimmed{From: 51, Through: 60})
	equal(t, "trims", w.metric("log_trims_total"), 1)

	// The session's next event comes to a worker that knows of the loss only from the checkpoint.
	w.stop()
	w = r.start()
	r.count("s", 61, 61)
	head := r.await("s")
	equal(t, "the text", textOf(head), counting(1, 50)+"61,")
	equal(t, "the diagnostics", codesOf(head), "log_gap")
	equal(t, "the hydration", head.State.Hydration.Status, projection.Degraded)
	equal(t, "trims", w.metric("log_trims_total"), 0)
	r.count("new", 1, 2)
	equal(t, "a new session's diagnostics", codesOf(r.await("new")), "")
}

func (r *rig) summary(session string) (summary snapshot.Summary) {
	if value, _, err := r.st.Sessions.Get(r.ctx, subjects.SessionKey(session)); err == nil {
		r.check(jsonx.Unmarshal(value, &summary))
	}
	return summary
}

func TestDeletedBucketIsRebuilt(t *testing.T) {
	eitherWay(t, func(r *rig, _ *running, meanwhile func(func()) *running) {
		r.count("quiet", 1, 3)
		r.checkpointed("s", r.count("s", 1, 10))
		meanwhile(func() {
			r.deleteStream(r.st.Snapshots.Stream)
			r.count("s", 11, 12)
		})
		r.expect("s", counting(1, 12))
		r.expect("quiet", counting(1, 3))
	})
}

func TestDeletedListIsRebuilt(t *testing.T) {
	eitherWay(t, func(r *rig, _ *running, meanwhile func(func()) *running) {
		var last uint64
		for i := range 40 {
			last = r.count(fmt.Sprint("s", i), 1, 3)
		}
		r.eventually("the checkpoints to settle", func() bool {
			for i := range 40 {
				if c := r.checkpoint(fmt.Sprint("s", i)); c.Seq < last || len(c.Due) > 0 {
					return false
				}
			}
			return true
		})
		meanwhile(func() { r.deleteStream(r.st.Sessions.Stream) })
		for i := range 40 {
			r.eventually("the summary", func() bool { return r.summary(fmt.Sprint("s", i)).EventCount == 3 })
		}
	})
}

func TestSummaryOfADeadWorkersLastCommitIsWritten(t *testing.T) {
	r := newRig(t)
	a := r.start()
	a.link.HoldAt("HPUB $KV." + r.st.Sessions.Name + ".")
	r.count("s", 1, 1)
	r.eventually("the summary's write", a.link.Held)
	a.crash()
	r.start()
	r.eventually("the summary", func() bool { return r.summary("s").EventCount == 1 })
	r.count("s", 2, 9)
	r.eventually("the summary's count", func() bool { return r.summary("s").EventCount == 9 })
}

func TestDeletedHeadIsFoldedFromTheStart(t *testing.T) {
	eitherWay(t, func(r *rig, _ *running, meanwhile func(func()) *running) {
		r.checkpointed("s", r.count("s", 1, 10))
		meanwhile(func() { r.check(r.st.Snapshots.Remove(r.ctx, subjects.SessionKey("s"))) })
		r.count("s", 11, 11)
		r.expect("s", counting(1, 11))
	})
}

func TestOtherSpellingsOfASessionReachIt(t *testing.T) {
	r := newRig(t)
	const session = "a=b:c"
	for n := 1; n <= 5; n++ {
		_, err := r.st.JS.Publish(r.ctx, "agent.events."+session, []byte(delta(fmt.Sprint("n", n), fmt.Sprint(n, ","))))
		r.check(err)
	}
	w := r.start()
	r.until(session, "to have its events", func(h *snapshot.Head) bool { return h.State.Hydration.EventCount == 5 })
	r.expect(session, counting(1, 5))
	r.eventually("the originals to go", func() bool {
		_, err := eventlog.At(r.ctx, r.st, 5)
		return errors.Is(err, store.ErrNotFound)
	})

	w.stop()
	r.deleteStream(r.st.Snapshots.Stream)
	w = r.start()
	equal(t, "duplicates", r.expect(session, counting(1, 5)).State.Hydration.Duplicates, 0)
	equal(t, "trims", w.metric("log_trims_total"), 0)
}

func TestBadMessagesStopNothing(t *testing.T) {
	r := newRig(t)
	w := r.start()
	for _, subject := range []string{strings.Repeat("x", 300), "\xff"} {
		_, err := r.st.JS.Publish(r.ctx, "agent.events."+subject, []byte(delta("1", "secret")))
		r.check(err)
	}
	last := r.publish("s", delta("1", "a"), "", "secret, and no JSON", `{"eventId":"secret"}`, strings.Repeat("[", 100_000), delta("2", "b"))
	equal(t, "the text", textOf(r.await("s")), "ab")
	r.checkpointed("s", last)
	equal(t, "unroutable messages", w.metric("unroutable_messages_total"), 2)
	equal(t, "applied events", w.metric("events_total", "applied"), 2)
	equal(t, "invalid events", w.metric("events_total", "invalid"), float64(r.await("s").State.Hydration.Invalid))
	if logs := w.logs.String(); !strings.Contains(logs, "names no session") || strings.Contains(logs, "secret") {
		t.Errorf("the log says:\n%s", logs)
	}
}
