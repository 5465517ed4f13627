package consumer

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// script makes a session's events at random: turns, text, tools, approvals and subagents, with duplicates, invalid
// events, swapped neighbours and new epochs among them.
func script(random *rand.Rand, length int) (events []string) {
	epoch, sequence := 1, 0
	id := func(kind string) string { return fmt.Sprintf(`"%s%d"`, kind, random.IntN(4)) }
	text := func() string {
		words := []string{`a `, `\ud83d`, `\ude00`, `日本`, `\n`, strings.Repeat("long ", 1500)}
		return `"` + words[random.IntN(len(words))] + `"`
	}
	for len(events) < length {
		kinds := [][]string{
			{envelope.TurnSubmitted, `"turnId":` + id("t"), `"payload":{"text":"go"}`},
			{envelope.TurnStarted, `"turnId":` + id("t")},
			{envelope.TurnCompleted}, {envelope.TurnFailed},
			{envelope.ModelDelta, `"payload":{"messageId":` + id("m") + `,"delta":` + text() + `}`},
			{envelope.ModelDelta, `"payload":{"delta":` + text() + `}`},
			{envelope.ModelDelta, `"payload":{"delta":` + text() + `}`},
			{envelope.ReasoningDelta, `"payload":{"delta":` + text() + `}`},
			{envelope.ModelCompleted, `"payload":{"continues":true,"messageId":` + id("m") + `}`},
			{envelope.MessageRetracted},
			{envelope.ToolStarted, `"toolCallId":` + id("c"), `"payload":{"name":"bash"}`},
			{envelope.ToolResult, `"toolCallId":` + id("c"), `"payload":{"output":` + text() + `}`},
			{envelope.ActionRequired, `"actionId":` + id("a"), `"toolCallId":` + id("c")},
			{envelope.ActionResolved, `"actionId":` + id("a")},
			{envelope.SubagentStarted, `"subagentId":` + id("s")}, {envelope.SubagentCompleted, `"subagentId":` + id("s")},
		}
		switch roll := random.IntN(40); {
		case roll == 0:
			epoch, sequence = epoch+1, 0
		case roll == 1:
			events = append(events, `{"type":7}`)
		case roll == 2:
			events = append(events, event(fmt.Sprint(random.Uint64()), envelope.ActionAnswered, `"actionId":`+id("a"), `"payload":{"decision":"allow"}`))
		case roll < 6 && len(events) > 0:
			events = append(events, events[random.IntN(len(events))])
		default:
			sequence++
			kind := kinds[random.IntN(len(kinds))]
			events = append(events, event(fmt.Sprint(random.Uint64()), kind[0], append(kind[1:], fmt.Sprintf(`"epoch":%d,"sequence":%d`, epoch, sequence))...))
			if n := len(events); roll < 9 && n > 1 {
				events[n-1], events[n-2] = events[n-2], events[n-1]
			}
		}
	}
	return events
}

// neverStopped folds a session's log in one go, with no snapshot.
func (r *rig) neverStopped(session string, through snapshot.Coverage) string {
	p := projection.New(projection.Options{SessionID: session})
	r.check(eventlog.Read(r.ctx, r.st, session, 0, func(m envelope.Message) error {
		if !through.Covers(m) {
			return nil
		}
		return p.ApplyMessage(m)
	}))
	return string(jsonx.Must(p.State()))
}

// Session i is cut after its event i, so one change of workers tries every place in a script.
func TestStoppingAfterAnyEventChangesNothing(t *testing.T) {
	t.Parallel()
	const length = 48
	for seed, how := range []string{"stop", "crash", "stop", "crash"} {
		t.Run(fmt.Sprintf("seed %d, %s", seed, how), func(t *testing.T) {
			r := newRig(t)
			events := script(rand.New(rand.NewPCG(uint64(seed), 0)), length)
			w := r.start()
			for cut := 1; cut < len(events); cut++ {
				r.publish(fmt.Sprint("s", cut), events[:cut]...)
			}
			for cut := 1; cut < len(events); cut++ {
				r.await(fmt.Sprint("s", cut))
			}
			map[string]func(){"stop": w.stop, "crash": w.crash}[how]()
			r.start()
			for cut := 1; cut < len(events); cut++ {
				r.publish(fmt.Sprint("s", cut), events[cut:]...)
			}
			for cut := 1; cut < len(events); cut++ {
				head := r.await(fmt.Sprint("s", cut))
				if string(jsonx.Must(head.State)) != r.neverStopped(head.SessionID, head.Log) {
					differences, err := sessions.Blank(r.st, head.SessionID, nil).Verify(r.ctx)
					t.Fatalf("stopping after event %d changes the state: %v, %v", cut, differences, err)
				}
			}
		})
	}
}

func sequenced(id, text string, sequence int) string {
	return delta(id, text, fmt.Sprint(`"epoch":1,"sequence":`, sequence))
}

func TestText(t *testing.T) {
	r := newRig(t)
	r.start()
	for i, text := range []string{"Hel", "lo,", " world", "\n", "12", "34"} {
		r.publish("joined", delta(fmt.Sprint(i), text))
	}
	r.expect("joined", "Hello, world\n1234")

	r.publish("repeated", sequenced("1", "!", 1), sequenced("2", "!", 2), sequenced("3", "!", 3), sequenced("2", "!", 2))
	equal(t, "duplicates", r.expect("repeated", "!!!").State.Hydration.Duplicates, 1)

	r.publish("finished", delta("1", "o"), delta("2", "k"),
		event("3", envelope.ModelCompleted, `"payload":{"messageId":"m","text":"ok"}`),
		event("4", envelope.ModelCompleted, `"payload":{"messageId":"m2","text":"ok"}`))
	r.expect("finished", "ok|ok")
}

func TestEmojiSplitAcrossARestart(t *testing.T) {
	r := newRig(t)
	w := r.start()
	r.publish("s", event("1", envelope.ModelDelta, `"payload":{"delta":"a\ud83d"}`))
	r.await("s")
	stored, _, err := r.st.Snapshots.Get(r.ctx, subjects.SessionKey("s"))
	r.check(err)
	if !utf8.Valid(stored) || strings.Contains(string(stored), `\ud83d`) {
		t.Fatalf("the head holds half a character: %s", stored)
	}
	w.stop()
	r.start()
	r.publish("s", event("2", envelope.ModelDelta, `"payload":{"delta":"\ude00b"}`))
	r.expect("s", "a😀b")
}

// fill publishes deltas of a size, each different, and returns their text.
func (r *rig) fill(session string, events, size int) string {
	r.Helper()
	var all strings.Builder
	for range events {
		id := fmt.Sprint(rand.Uint64())
		text := strings.Repeat(id+" ", size/len(id)+1)[:size]
		all.WriteString(text)
		r.publish(session, delta(id, text))
	}
	return all.String()
}

func TestLongTextIsReadBackWhole(t *testing.T) {
	r := newRig(t)
	r.start()
	for session, size := range map[string][2]int{"300 events of 8 KB": {300, 8000}, "20 MB": {100, 200_000}} {
		text := r.fill(session, size[0], size[1])
		equal(t, "the text", textOf(r.await(session)), text)
		stored, _, err := r.st.Snapshots.Get(r.ctx, subjects.SessionKey(session))
		r.check(err)
		if len(stored) > snapshot.MaxHeadBytes {
			t.Errorf("the head of %s has %d bytes", session, len(stored))
		}
	}
}

func TestStoredPayloadsAreFolded(t *testing.T) {
	r := newRig(t)
	p, err := r.client().Publisher("s")
	r.check(err)
	var text string
	for i := range 3 {
		part := strings.Repeat(fmt.Sprint(i, " "), 5<<19)
		text += part
		r.check(p.Publish(r.ctx, &envelope.Event{Type: envelope.ModelDelta, EventID: fmt.Sprint(i), Payload: []byte(`{"delta":"` + part + `"}`)}))
		r.check(p.Flush(r.ctx))
	}
	r.start()
	equal(t, "the text", textOf(r.await("s")), text)
}

// The worker commits each message of 100 events by itself here, because it has no room for two.
func TestBytesWrittenGrowWithTheSession(t *testing.T) {
	r := newRig(t)
	w := r.start(func(c *Config) { c.MemoryBytes = 8 << 10 })
	written := func(session string, events int) int64 {
		before := w.conn.Stats().OutBytes
		for n := 0; n < events; {
			var pack []byte
			for range 1000 {
				n++
				pack = fmt.Appendf(pack, `{"type":"model.delta","sequence":%d,"payload":{"delta":"abcd"}}`+"\n", n)
			}
			r.publish(session, string(pack))
			// One commit for each message, however busy the machine is.
			r.until(session, "to keep up", func(h *snapshot.Head) bool { return h.State.Hydration.EventCount == int64(n) })
		}
		equal(t, "the text", textOf(r.await(session)), strings.Repeat("abcd", events))
		return int64(w.conn.Stats().OutBytes - before)
	}
	events := testbed.Size(30_000, 100_000)
	small, large := written("small", events), written("large", 10*events)
	if large > 12*small {
		t.Errorf("%d events wrote %d bytes, and ten times as many wrote %d", events, small, large)
	}
}

// damage breaks a stored snapshot in the ways that a disk, a backup or a person can.
var damage = map[string]func(r *rig){
	"a head that is no JSON": func(r *rig) { r.check(r.st.Snapshots.Put(r.ctx, subjects.SessionKey("s"), []byte("{oops"))) },
	"an empty head":          func(r *rig) { r.check(r.st.Snapshots.Put(r.ctx, subjects.SessionKey("s"), []byte("{}"))) },
	"a missing page":         func(r *rig) { r.check(r.st.Snapshots.Remove(r.ctx, r.keys(subjects.PageKey("s", "*"))[0])) },
	"no pages at all": func(r *rig) {
		r.check(r.st.Purge(r.ctx, r.st.Snapshots.Stream, "$KV."+r.st.Snapshots.Name+"."+subjects.PageKey("s", "*"), 0))
	},
}

func TestDamagedSnapshotIsRebuilt(t *testing.T) {
	t.Parallel()
	for name, inflict := range damage {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			w := r.start()
			r.publish("s", event("p", envelope.PromptSent, `"payload":{"text":"go"}`))
			text := "go|" + r.fill("s", 20, 8000)
			r.await("s")
			w.stop()
			inflict(r)
			w = r.start()
			text += r.fill("s", 2, 10)
			r.publish("s", event("c", envelope.CancelRequested))
			r.eventually("the rebuild", func() bool { return w.metric("rebuilds_total") == 1 })
			equal(t, "the generation", r.expect("s", text).Generation, 2)
			equal(t, "the inbox", r.inbox("s"), "p c")
			r.eventually("the old pages to go", func() bool {
				return !strings.Contains(strings.ReplaceAll(strings.Join(r.keys(subjects.PageKey("s", "*")), " "), "page.s.G", ""), "page.s.0-")
			})
			r.expect("s", text+r.fill("s", 1, 10))
		})
	}
}

func TestReaderGetsAnIdleSessionMended(t *testing.T) {
	r := newRig(t)
	r.start()
	text := r.fill("s", 20, 8000)
	r.await("s")
	for _, key := range r.keys(subjects.PageKey("s", "*")) {
		r.check(r.st.Snapshots.Put(r.ctx, key, []byte("{}")))
	}
	c := r.client()
	r.eventually("the reader to succeed", func() bool {
		_, err := c.Snapshot(r.ctx, "s")
		return err == nil
	})
	r.expect("s", text)
}

func TestReaderGetsARemovedHeadBack(t *testing.T) {
	r := newRig(t)
	r.start()
	text := r.fill("s", 3, 10)
	r.await("s")
	r.check(r.st.Snapshots.Remove(r.ctx, subjects.SessionKey("s")))
	r.check(r.client().Await(r.ctx, "s"))
	r.expect("s", text)
}

func TestDamagedSnapshotWithATrimmedLogShowsTheGap(t *testing.T) {
	r := newRig(t)
	w := r.start()
	half := r.count("s", 1, 5)
	r.count("s", 6, 10)
	r.eventually("the summary", func() bool { return r.summary("s").EventCount == 10 })
	w.stop()
	r.trimThrough(half)
	damage["an empty head"](r)
	r.start()
	r.count("s", 11, 11)
	head := r.await("s")
	equal(t, "the text", textOf(head), counting(6, 11))
	equal(t, "the diagnostics", codesOf(head), "log_gap")
}

func TestNewerSnapshotIsLeftAloneAndCaughtUpLater(t *testing.T) {
	r := newRig(t)
	w := r.start()
	r.count("s", 1, 3)
	r.await("s")
	w.stop()
	key := subjects.SessionKey("s")
	ours, _, err := r.st.Snapshots.Get(r.ctx, key)
	r.check(err)
	const newer = `{"format":99,"projector":99,"state":"unknown"}`
	r.check(r.st.Snapshots.Put(r.ctx, key, []byte(newer)))

	w = r.start()
	r.count("s", 4, 6)
	neighbour := r.neighbour("s")
	r.checkpointed("s", r.count(neighbour, 1, 2))
	r.expect(neighbour, counting(1, 2))
	w.stop()
	stored, _, err := r.st.Snapshots.Get(r.ctx, key)
	r.check(err)
	equal(t, "the newer head", string(stored), newer)
	equal(t, "the sessions behind", fmt.Sprint(r.checkpoint("s").Behind), "[s]")
	if !strings.Contains(w.logs.String(), "upgrade") {
		t.Error("the log does not say what to do")
	}

	// To a worker that can read it, the head is simply behind the checkpoint.
	r.check(r.st.Snapshots.Put(r.ctx, key, ours))
	r.count("s", 7, 7)
	r.start()
	r.expect("s", counting(1, 7))
	r.eventually("the checkpoint to let go of it", func() bool { return len(r.checkpoint("s").Behind) == 0 })
}

func TestPagesOrphanedByACrashAreCollected(t *testing.T) {
	r := newRig(t)
	a := r.start()
	r.checkpointed("s", r.publish("s", delta("0", "a")))
	a.link.HoldAt(r.headWrite("s"))
	text := "a" + r.fill("s", 1, 100_000)
	r.eventually("the commit", a.link.Held)
	a.crash()
	orphans := r.keys(subjects.PageKey("s", "*"))
	if len(orphans) == 0 {
		t.Fatal("the crash left no page")
	}
	b := r.start()
	r.eventually("the orphans to go", func() bool { return b.metric("orphans_total") == float64(len(orphans)) })
	r.expect("s", text)
}

func TestFrozenWorkerRemovesOnlyItsOwnPages(t *testing.T) {
	r := newRig(t)
	a := r.start()
	a.link.HoldAt("PUB $KV." + r.st.Snapshots.Name + ".page.")
	text := r.fill("s", 1, 100_000)
	r.eventually("the commit", a.link.Held)
	b := r.start()
	r.await("s")
	b.stop()
	used := fmt.Sprint(r.keys(subjects.PageKey("s", "*")))
	a.link.Release()
	r.eventually("the orphans to go", func() bool { return a.metric("orphans_total") > 0 })
	equal(t, "the pages", fmt.Sprint(r.keys(subjects.PageKey("s", "*"))), used)
	r.expect("s", text)
}
