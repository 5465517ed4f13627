package consumer

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

func lease(id string, ttl time.Duration) string {
	return event(id, envelope.LeaseRenewed, fmt.Sprintf(`"payload":{"ttlMs":%d}`, ttl.Milliseconds()))
}

// working is one message: a runtime takes a lease, and starts a turn and a tool.
func working(ttl time.Duration) string {
	return lease("l", ttl) + "\n" + event("t", envelope.TurnStarted, `"turnId":"t"`) + "\n" + event("c", envelope.ToolStarted, `"toolCallId":"c"`)
}

func stale(h *snapshot.Head) bool { return h.State.Runtime.Status == projection.Stale }

func TestHoleThatFillsInTime(t *testing.T) {
	r := newRig(t)
	w := r.start()
	w.link.HoldAt("PUB " + r.st.NS.Events("s")) // however slow the machine, no tick gets in between
	r.publish("s", sequenced("1", "a", 1), sequenced("2", "b", 2), sequenced("4", "d", 4))
	r.eventually("the commit", func() bool { return r.summary("s").Hydration == projection.Repairing || w.link.Held() })
	head := r.await("s")
	equal(t, "the hydration", head.State.Hydration.Status, projection.Repairing)
	equal(t, "the text so far", textOf(head), "ab")
	r.publish("s", sequenced("3", "c", 3))
	w.link.Release()
	head = r.expect("s", "abcd")
	equal(t, "the hydration", head.State.Hydration.Status, projection.Live)
	equal(t, "the diagnostics", codesOf(head), "")
}

func TestHoleIsGivenUp(t *testing.T) {
	r := newRig(t)
	r.start()
	r.publish("s", sequenced("1", "a", 1), sequenced("3", "c", 3))
	r.until("s", "to give the hole up", func(h *snapshot.Head) bool { return h.State.Hydration.Status == projection.Degraded })
	equal(t, "the diagnostics", codesOf(r.expect("s", "ac")), "sequence_gap")
	r.eventually("the deadline to leave the checkpoint", func() bool { return len(r.checkpoint("s").Due) == 0 })
}

func TestKilledRuntimeTurnsStale(t *testing.T) {
	r := newRig(t)
	r.start(func(c *Config) { c.MemoryBytes = 1 }) // every session is evicted as soon as it is committed
	r.publish("s", working(300*time.Millisecond))
	r.until("s", "to be stale", stale)
	equal(t, "the tool", r.expect("s", "").State.Tools[0].Status, projection.Interrupted)

	r.publish("s", lease("back", time.Hour))
	head := r.expect("s", "")
	equal(t, "the status", head.State.Runtime.Status, projection.Running)
	equal(t, "the tool", head.State.Tools[0].Status, projection.Running)
}

func TestRenewedLeaseGetsNoTick(t *testing.T) {
	r := newRig(t)
	w := r.start()
	const ttl = time.Second
	r.publish("s", working(ttl))
	for n, start := 0, time.Now(); time.Since(start) < 3*ttl; n++ {
		r.publish("s", lease(fmt.Sprint(n), ttl))
		r.await("s")
	}
	r.publish("s", lease("last", time.Hour))
	equal(t, "the status", r.expect("s", "").State.Runtime.Status, projection.Running)

	// A stalled machine may really let the lease run out, so the log is the judge of whether a tick was called for.
	var renewed time.Time
	late := false
	r.check(eventlog.Read(r.ctx, r.st, "s", 0, func(m envelope.Message) error {
		late = late || !renewed.IsZero() && m.Time.Sub(renewed) > ttl/2
		renewed = m.Time
		return nil
	}))
	if ticks := w.metric("ticks_total"); ticks > 0 && !late {
		t.Errorf("%v ticks for a lease that was renewed in time", ticks)
	}
}

func TestDeadlinesOutliveTheWorker(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"stop", "crash"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			w := r.start()
			w.link.HoldAt("PUB " + r.st.NS.Events("s"))
			seq := r.publish("s", working(4*time.Second))
			r.eventually("the checkpoint or the tick", func() bool { return r.checkpoint("s").Seq >= seq || w.link.Held() })
			map[string]func(){"stop": w.stop, "crash": w.crash}[how]()
			equal(t, "the status", r.await("s").State.Runtime.Status, projection.Running)
			r.start()
			r.until("s", "to be stale", stale)
		})
	}
}

func TestDeadlinesThatDoNotFitACheckpointAreFoundAgain(t *testing.T) {
	r := newRig(t)
	w := r.start()
	var crowd []string
	for i := 0; len(crowd)*250 < maxCheckpointBytes; i++ {
		if id := fmt.Sprint(strings.Repeat("x", 245), i); r.st.Log.Partition(id) == r.st.Log.Partition("s") {
			crowd = append(crowd, id)
			r.publish(id, working(time.Hour))
		}
	}
	r.await(crowd[len(crowd)-1])
	w.link.HoldAt("PUB " + r.st.NS.Events("s"))
	seq := r.publish("s", working(3*time.Second))
	var c fleet.Checkpoint
	r.eventually("the checkpoint", func() bool { c = r.checkpoint("s"); return c.Seq >= seq && c.Survey || w.link.Held() })
	if size := len(jsonx.Must(c)); size > maxCheckpointBytes {
		t.Fatalf("the checkpoint has %d bytes", size)
	}
	w.crash()
	r.start()
	r.until("s", "to be stale", stale)
}
