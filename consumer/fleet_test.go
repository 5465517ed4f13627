package consumer

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// shared waits until the workers say that they have split the partitions evenly.
func (r *rig) shared(workers int) {
	r.Helper()
	r.eventually(fmt.Sprint(workers, " workers to share the partitions"), func() bool {
		beats, err := fleet.Ask(r.ctx, r.st.Conn, r.st.NS, 100*time.Millisecond)
		r.check(err)
		var owned []int
		for _, beat := range beats {
			if owned = append(owned, beat.Partitions...); len(beat.Partitions) < r.st.Log.Partitions/workers {
				return false
			}
		}
		slices.Sort(owned)
		return len(beats) == workers && len(owned) == r.st.Log.Partitions && len(slices.Compact(owned)) == r.st.Log.Partitions
	})
}

func TestWorkersComeAndGo(t *testing.T) {
	r := newRig(t)
	const sessions = 60
	n := 0
	advance := func() {
		for range 3 {
			n++
			for i := range sessions {
				r.count(fmt.Sprint("s", i), n, n)
			}
		}
	}
	var workers []*running
	for range 3 {
		advance()
		workers = append(workers, r.start())
		advance()
		r.shared(len(workers))
	}
	advance()
	r.eventually("every worker to do some of the work", func() bool {
		return !slices.ContainsFunc(workers, func(w *running) bool { return w.metric("commits_total") == 0 })
	})
	workers[0].stop()
	advance()
	r.shared(2)
	workers[1].crash()
	advance()
	r.shared(1)
	for i := range sessions {
		equal(t, "duplicates", r.expect(fmt.Sprint("s", i), counting(1, n)).State.Hydration.Duplicates, 0)
	}
	r.eventually("one consumer to be left", func() bool { return len(r.consumers()) == 1 })
	workers[2].stop()
	beats, err := fleet.Ask(r.ctx, r.st.Conn, r.st.NS, 100*time.Millisecond)
	r.check(err)
	equal(t, "the workers left", len(beats), 0)
}

func TestStoppingCommitsWhatWasRead(t *testing.T) {
	r := newRig(t)
	w := r.start()
	w.link.HoldAt(r.headWrite("s"))
	last := r.count("s", 1, 50)
	r.eventually("the commit", w.link.Held)
	w.link.Release()
	w.stop()
	c := r.checkpoint("s")
	head := r.until("s", "to have a head", func(*snapshot.Head) bool { return true })
	if !c.Clean || c.Seq != head.Log.Seq || c.Seq > last {
		t.Fatalf("the head is at %d, and the checkpoint is %+v", head.Log.Seq, c)
	}
}

// A server that does not answer, as with a full disk, keeps a write retrying for half a minute.
func TestStoppingDoesNotWaitForACheckpointThatIsBeingRetried(t *testing.T) {
	r := newRig(t)
	w := r.start()
	w.link.HoldAt("HPUB $KV." + r.st.Snapshots.Name + "." + subjects.CheckpointKey(r.st.Log.Partition("s")) + " ")
	r.count("s", 1, 5)
	r.eventually("the checkpoint's write", w.link.Held)
	w.stop()
	if logs := w.logs.String(); strings.Contains(logs, store.ErrUnavailable.Error()) || !strings.Contains(logs, "cannot write a checkpoint") {
		t.Errorf("only the last checkpoints should have timed out, but the log says:\n%s", logs)
	}
}

func TestIdlePartitionsKeepUpWithTheLog(t *testing.T) {
	r := newRig(t)
	r.start()
	r.start()
	r.shared(2)
	last := r.count("s", 1, 5)
	for p := range r.st.Log.Partitions {
		r.eventually(fmt.Sprint("the checkpoint of partition ", p), func() bool {
			c, _, err := fleet.ReadCheckpoint(r.ctx, r.st.Snapshots, p)
			return err == nil && c.Seq == last
		})
	}
}

func TestMoreWorkersThanPartitionsAndTwoNamespaces(t *testing.T) {
	r := newRig(t)
	other := *r
	var err error
	other.st, err = store.Ensure(r.ctx, r.st.Conn, store.Config{Namespace: "other", Partitions: 1})
	r.check(err)
	for range 2 {
		other.start(func(c *Config) { c.Namespace = "other" })
	}
	r.start()
	other.shared(2)
	r.shared(1)
	r.count("s", 1, 2)
	other.count("s", 3, 4)
	r.expect("s", counting(1, 2))
	other.expect("s", counting(3, 4))
}

func TestSessionsAreEvictedAndRestored(t *testing.T) {
	r := newRig(t)
	const sessions, memory = 300, 256 << 10
	w := r.start(func(c *Config) { c.MemoryBytes = memory })
	for n := 1; n <= 3; n++ {
		for i := range sessions {
			r.count(fmt.Sprint("s", i), n, n)
		}
	}
	for i := range sessions {
		r.expect(fmt.Sprint("s", i), counting(1, 3))
	}
	r.eventually("the gauges", func() bool { return w.metric("sessions") > 0 && w.metric("lag_messages") == 0 })
	if held := w.metric("memory_bytes"); held > memory+memory/4 || w.metric("evictions_total") == 0 || w.metric("sessions") >= sessions {
		t.Errorf("it holds %v sessions in %v bytes", w.metric("sessions"), held)
	}
}

// limitBucket sets a limit of the bucket of snapshots.
func (r *rig) limitBucket(change func(*jetstream.StreamConfig)) {
	info, err := r.st.Info(r.ctx, r.st.Snapshots.Stream)
	r.check(err)
	change(&info.Config)
	_, err = r.st.JS.UpdateStream(r.ctx, info.Config)
	r.check(err)
}

func TestFullBucketStopsTheReaderAndLosesNothing(t *testing.T) {
	r := newRig(t)
	const sessions, memory = 20, 1 << 20
	r.limitBucket(func(c *jetstream.StreamConfig) { c.MaxBytes = 1 })
	w := r.start(func(c *Config) { c.MemoryBytes = memory })
	texts := make([]string, sessions)
	for range 20 {
		for i := range sessions {
			texts[i] += r.fill(fmt.Sprint("s", i), 1, 4000)
		}
	}
	r.eventually("the worker to say what is wrong", func() bool {
		err := w.Ready()
		return err != nil && strings.Contains(err.Error(), "free disk space") && w.metric("lag_messages") >= 400 && w.metric("lag_seconds") > 0
	})
	if held := w.metric("memory_bytes"); held > 2*memory {
		t.Errorf("it holds %v bytes", held)
	}
	r.limitBucket(func(c *jetstream.StreamConfig) { c.MaxBytes = -1 })
	for i, text := range texts {
		r.expect(fmt.Sprint("s", i), text)
	}
	r.eventually("the worker to be ready", func() bool { return w.Ready() == nil && w.metric("lag_messages") == 0 })
}

// Only the noisy session's pages are too large for the bucket, so its messages pile up.
func TestStuckNoisySessionStarvesNobody(t *testing.T) {
	r := newRig(t)
	r.limitBucket(func(c *jetstream.StreamConfig) { c.MaxMsgSize = 12_000 })
	r.start(func(c *Config) { c.MemoryBytes = 1 << 20 })
	text := r.fill("noisy", 50, 50_000)
	quiet := r.neighbour("noisy")
	r.checkpointed(quiet, r.count(quiet, 1, 3))
	r.expect(quiet, counting(1, 3))
	equal(t, "the sessions behind", fmt.Sprint(r.checkpoint(quiet).Behind), "[noisy]")

	r.limitBucket(func(c *jetstream.StreamConfig) { c.MaxMsgSize = -1 })
	for len(r.checkpoint(quiet).Behind) > 0 && len(text) < 10<<20 { // it must get back in while it goes on
		text += r.fill("noisy", 1, 100)
	}
	equal(t, "duplicates", r.expect("noisy", text).State.Hydration.Duplicates, 0)
}

func TestBacklogIsCommittedInBulk(t *testing.T) {
	r := newRig(t)
	const sessions, each = 20, 1000
	for n := 1; n <= each; n++ {
		for i := range sessions {
			_, err := r.st.JS.PublishAsync(r.st.NS.Events(fmt.Sprint("s", i)), []byte(delta(fmt.Sprint("n", n), fmt.Sprint(n, ","))))
			r.check(err)
		}
		<-r.st.JS.PublishAsyncComplete()
	}
	w := r.start()
	for i := range sessions {
		equal(t, "the text", textOf(r.await(fmt.Sprint("s", i))), counting(1, each))
	}
	r.eventually("the count", func() bool { return w.metric("events_total", "applied") == sessions*each })
	if commits := w.metric("commits_total"); commits > sessions*each/10 {
		t.Errorf("%v commits for %d events", commits, sessions*each)
	}
}

func TestOneFailingSessionLeavesTheWorkerReady(t *testing.T) {
	r := newRig(t)
	r.limitBucket(func(c *jetstream.StreamConfig) { c.MaxMsgSize = 12_000 })
	w := r.start()
	r.checkpointed("s", r.publish("s", delta("1", strings.Repeat("x", 50_000))))
	equal(t, "the sessions behind", fmt.Sprint(r.checkpoint("s").Behind), "[s]")
	r.eventually("the worker to be ready, and to count it", func() bool { return w.Ready() == nil && w.metric("sessions_set_aside") == 1 })
}

func TestPanicIsOnlyAnError(t *testing.T) {
	err := recoverPanic(func() error { panic("oops") })
	if err == nil || !strings.Contains(err.Error(), "oops") || !strings.Contains(err.Error(), "TestPanicIsOnlyAnError") {
		t.Errorf("got %v", err)
	}
}
