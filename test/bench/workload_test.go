package bench

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// A workload is the same events in each of its sessions. Every other session gives them random UUIDs, and the rest
// leave their ids to the publisher.
type workload struct {
	sessions int
	events   []envelope.Event
	uuids    []string
}

func newWorkload(sessions int, events []envelope.Event) *workload {
	w := &workload{sessions: sessions, events: events}
	r := rand.New(rand.NewPCG(1, 2))
	for range events {
		a, b := r.Uint64(), r.Uint64()
		w.uuids = append(w.uuids, fmt.Sprintf("%08x-%04x-4%03x-%04x-%012x", a>>32, a>>16&0xffff, a&0xfff, b>>48, b&(1<<48-1)))
	}
	return w
}

func (w *workload) total() int { return w.sessions * len(w.events) }

func sessionName(i int) string { return fmt.Sprint("s", i) }

func (w *workload) event(session, i int) envelope.Event {
	e := w.events[i]
	if session%2 == 1 {
		e.EventID = w.uuids[i]
	}
	return e
}

// lines returns the events of the even and the odd sessions as the publisher would stamp them.
func (w *workload) lines() (lines [2][][]byte) {
	const nonce = "Qm9vdHN0cmE"
	now := time.Now().Truncate(time.Millisecond)
	for kind := range lines {
		for i := range w.events {
			e := w.event(kind, i)
			if e.EventID == "" {
				e.EventID = fmt.Sprint(nonce, "#", i+1)
			}
			e.RuntimeID, e.Epoch, e.Sequence, e.Timestamp = nonce, envelope.EpochLabel(nonce), int64(i+1), now
			lines[kind] = append(lines[kind], e.AppendJSON(nil))
		}
	}
	return lines
}

var vocabulary = strings.Fields("the function returns an error when its context ends before server acknowledges, so callers retry. `config` déjà 字符")

func words(r *rand.Rand, bytes int) string {
	var text strings.Builder
	for text.Len() < bytes {
		text.WriteString(vocabulary[r.IntN(len(vocabulary))] + []string{" ", " ", " ", " ", " ", " ", " ", "\n"}[r.IntN(8)])
	}
	return text.String()
}

// turns returns n events: turns of four messages, each of some deltas and a tool call with an output of some bytes.
func turns(n, deltas, outputBytes int) []envelope.Event {
	r := rand.New(rand.NewPCG(3, 4))
	var events []envelope.Event
	type object = map[string]any
	for turn := 0; len(events) < n; turn++ {
		add := func(eventType, toolCallID string, payload object) {
			events = append(events, envelope.Event{Type: eventType, TurnID: fmt.Sprint("turn_", turn), ToolCallID: toolCallID, Payload: jsonx.Must(payload)})
		}
		add(envelope.TurnSubmitted, "", object{"text": words(r, 60)})
		add(envelope.TurnStarted, "", object{})
		for step := range 4 {
			message, call := fmt.Sprintf("msg_%012d", 4*turn+step), fmt.Sprintf("toolu_%012d", 4*turn+step)
			for range deltas {
				add(envelope.ModelDelta, "", object{"messageId": message, "delta": words(r, 5)})
			}
			add(envelope.ModelCompleted, "", object{"messageId": message, "continues": true})
			add(envelope.ToolStarted, call, object{"name": "Read", "input": object{"path": "src/" + words(r, 12)}})
			add(envelope.ToolResult, call, object{"output": words(r, outputBytes/2+r.IntN(outputBytes))})
		}
		add(envelope.TurnCompleted, "", object{"usage": object{"inputTokens": 900, "outputTokens": 4 * deltas}, "costUsd": 0.01})
	}
	return events[:n]
}

// tokenStream is 90% deltas of about 8 characters.
func tokenStream(n int) []envelope.Event { return turns(n, 34, 200) }

// toolHeavy has results of about 16 KB.
func toolHeavy(n int) []envelope.Event { return turns(n, 2, 16<<10) }

// claudeRecordings is all the Claude Code recordings, one after another.
func claudeRecordings(b *testing.B) (events []envelope.Event) {
	for _, path := range testbed.Recordings(b, "claude/*.jsonl") {
		file, err := os.Open(path)
		testbed.Check(b, err)
		_, err = adapter.Convert(b.Context(), file, adapter.SinkFunc(func(e *envelope.Event) error {
			events = append(events, e.Clone())
			events[len(events)-1].EventID = ""
			return nil
		}), adapter.Options{Format: "claude"})
		testbed.Check(b, err)
		file.Close()
	}
	return events
}

// inTurn calls send for every event of every session, from two goroutines that each go round their sessions, so that
// no session's events are ever ready ahead of the others'.
func (w *workload) inTurn(send func(session, i int)) {
	var wg sync.WaitGroup
	for half := range 2 {
		wg.Go(func() {
			for i := range w.events {
				for session := half * w.sessions / 2; session < (half+1)*w.sessions/2; session++ {
					send(session, i)
				}
			}
		})
	}
	wg.Wait()
}

// open opens the workload's sessions with the Go client.
func (d *deployment) open(w *workload) []*client.Session {
	sessions := make([]*client.Session, w.sessions)
	for i := range sessions {
		var err error
		sessions[i], err = d.client.Open(d.Context(), sessionName(i), client.SessionOptions{Lease: time.Hour})
		d.check(err)
	}
	return sessions
}

func (d *deployment) publish(w *workload, sessions []*client.Session) {
	ctx := d.Context()
	w.inTurn(func(session, i int) {
		e := w.event(session, i)
		if err := sessions[session].Publish(ctx, &e); err != nil {
			d.Error(err)
		}
	})
	for _, s := range sessions {
		d.check(s.Flush(ctx))
	}
}

// await returns once every session's head holds all that was published.
func (d *deployment) await(w *workload) {
	for i := range w.sessions {
		for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(5 * time.Millisecond) {
			head, err := d.client.Head(d.Context(), sessionName(i))
			if err == nil && head.State.Hydration.EventCount >= int64(len(w.events)) {
				break
			} else if time.Now().After(deadline) {
				d.Fatalf("%s is not folded: %v", sessionName(i), err)
			}
		}
	}
}

// toCommit is the rate from the start of some work to the commit of the last head, by the server's record of that: to
// learn of it takes a read of every head.
func (d *deployment) toCommit(w *workload, work func()) float64 {
	start := time.Now()
	work()
	d.await(w)
	last := start
	for i := range w.sessions {
		head, err := d.st.Get(d.Context(), d.st.Snapshots.Stream, store.Query{Last: "$KV." + d.st.Snapshots.Name + "." + subjects.SessionKey(sessionName(i))})
		if d.check(err); head.Time.After(last) {
			last = head.Time
		}
	}
	return float64(w.total()) / last.Sub(start).Seconds()
}

// verify holds every head's count against the workload, and some whole snapshots against its text and against the log.
func (d *deployment) verify(w *workload) {
	var events []envelope.Event
	for i := range w.events {
		events = append(events, w.event(1, i))
	}
	want := projection.Project(events, projection.Options{})
	for i := range w.sessions {
		head, err := d.client.Head(d.Context(), sessionName(i))
		if d.check(err); head.State.Hydration.EventCount != int64(len(w.events)) {
			d.Fatalf("%s has %+v of %d events", head.SessionID, head.State.Hydration, len(w.events))
		}
		if i > 1 && i < w.sessions-2 {
			continue
		}
		head, err = d.client.Snapshot(d.Context(), sessionName(i))
		d.check(err)
		differences, err := sessions.Blank(d.st, head.SessionID, nil).Verify(d.Context())
		if d.check(err); len(differences) > 0 || textOf(head.State) != textOf(want) || len(head.State.Tools) != len(want.Tools) {
			d.Fatalf("%s is wrong: %v", head.SessionID, differences)
		}
	}
}

func textOf(s projection.State) string {
	var text strings.Builder
	for _, part := range s.Messages {
		text.WriteString(part.Text)
	}
	return text.String()
}
