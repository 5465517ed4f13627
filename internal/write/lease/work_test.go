package lease

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// compare gives one runtime's events to a keeper and to a whole fold, and asks both after each.
func compare(t *testing.T, seed uint64, events []envelope.Event, agree func(keeper, fold bool) bool) {
	t.Helper()
	var work openWork
	fold := projection.New(projection.Options{})
	for i, e := range events {
		e.EventID, e.RuntimeID, e.Epoch, e.Sequence, e.ZeroSequence = fmt.Sprint("r#", i+1), "r", envelope.Epoch{}, 0, false
		work.note(&e)
		if err := fold.Apply(&e); err != nil {
			t.Fatal(err)
		}
		if !agree(work.open(), fold.HasOpenWork("r")) {
			for _, e := range events[max(i-12, 0) : i+1] {
				t.Logf("%.300s", e.AppendJSON(nil))
			}
			t.Fatalf("seed %d, event %d: the keeper says %v and the fold %v", seed, i, work.open(), fold.HasOpenWork("r"))
		}
	}
}

// With ids that come again and ends that have no start, the keeper may renew needlessly, but must not miss open work.
// The exception that openWork states is left out: a call that starts after its id has ended twice.
func TestTheKeeperSeesAllWorkThatTheFoldSees(t *testing.T) {
	for seed := range uint64(1000) {
		ends := map[string]int{}
		events := slices.DeleteFunc(eventgen.Session(seed, 20, eventgen.Options{}), func(e envelope.Event) bool {
			if e.Type == envelope.ToolResult || e.Type == envelope.ToolFailed {
				ends[e.ToolCallID]++
			}
			return e.Type == envelope.ToolStarted && ends[e.ToolCallID] > 1
		})
		compare(t, seed, events, func(keeper, fold bool) bool { return keeper || !fold })
	}
}

func TestTheKeeperAgreesWithTheFoldOnOrderlyWork(t *testing.T) {
	kinds := []struct{ start, end, id string }{
		{"tool.started", "tool.result", "toolCallId"}, {"command.started", "command.exited", "commandId"},
		{"step.started", "step.completed", "stepId"}, {"subagent.started", "subagent.completed", "subagentId"},
		{"task.started", "task.completed", "taskId"}, {"action.required", "action.resolved", "actionId"},
		{"model.delta", "model.completed", "messageId"}, {"turn.started", "turn.completed", "turnId"},
		{"turn.started", "turn.failed", "turnId"}, {"turn.started", "turn.canceled", "turnId"},
	}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var events, ends []envelope.Event
		for i := range 40 {
			if len(ends) > 0 && random.IntN(5) < 3 {
				n := random.IntN(len(ends))
				events, ends = append(events, ends[n]), append(ends[:n], ends[n+1:]...)
				continue
			}
			kind := kinds[random.IntN(len(kinds))]
			payload := fmt.Appendf(nil, `{"%s":"%d","delta":"a\"%d","background":%t,"input":"%s"}`, kind.id, i, i, i%3 == 0, strings.Repeat("b", random.IntN(2000)))
			events, ends = append(events, envelope.Event{Type: kind.start, Payload: payload}), append(ends, envelope.Event{Type: kind.end, Payload: payload})
		}
		compare(t, seed, append(events, ends...), func(keeper, fold bool) bool { return keeper == fold })
	}
}

func TestATurnOfMessagesAndCallsLeavesNothingOpen(t *testing.T) {
	types := strings.Fields(`turn.submitted turn.started model.requested model.delta model.completed reasoning.delta reasoning.completed
		tool.started tool.args tool.progress tool.result tool.failed session.updated`)
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		events := []envelope.Event{{Type: types[seed%2], TurnID: "t"}}
		for range 12 {
			payload := fmt.Appendf(nil, `{"toolCallId":"%d","delta":"\\\\","text":"a","background":%t,"durable":%[2]t,"continues":%[2]t}`, random.IntN(3), random.IntN(2) == 0)
			events = append(events, envelope.Event{Type: types[random.IntN(len(types))], TurnID: "t", Payload: payload})
		}
		events = append(events, envelope.Event{Type: []string{"turn.completed", "turn.failed", "turn.canceled"}[seed%3], TurnID: "t"})
		compare(t, seed, events, func(keeper, fold bool) bool { return keeper == fold })
		var work openWork
		for i := range events {
			work.note(&events[i])
		}
		if work.fold != nil {
			t.Fatalf("seed %d: the turn was kept", seed)
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	var work openWork
	work.note(&envelope.Event{Type: envelope.TurnStarted, TurnID: "t"})
	for i := range 10_000 {
		work.note(&envelope.Event{Type: envelope.ModelDelta, TurnID: "t", Payload: fmt.Appendf(nil, `{"delta": "%d"}`, i)})
	}
	if !work.open() || work.folded > 1<<10 {
		t.Errorf("a turn of text made it fold %d bytes", work.folded)
	}
	if work.note(&envelope.Event{Type: envelope.TurnCompleted, TurnID: "t"}); work.open() || work.fold != nil {
		t.Error("it keeps a fold with nothing open")
	}
	for i := range maxFoldedBytes >> 9 {
		work.note(&envelope.Event{Type: envelope.ToolStarted, ToolCallID: fmt.Sprintf("%01000d", i)})
	}
	if !work.open() || work.fold != nil {
		t.Error("past its bound, it must drop the fold and count work as open")
	}
}

func TestTheKeeperAgreesWithTheFoldOnRecordings(t *testing.T) {
	for format, glob := range map[string]string{"claude": "claude/*.jsonl", "agui": "ag-ui/*", "pi": "pi/*.jsonl"} {
		for _, path := range testbed.Recordings(t, glob) {
			data, err := os.ReadFile(path)
			testbed.Check(t, err)
			var events []envelope.Event
			_, err = adapter.Convert(t.Context(), bytes.NewReader(data), adapter.SinkFunc(func(e *envelope.Event) error {
				events = append(events, e.Clone())
				return nil
			}), adapter.Options{Format: format})
			testbed.Check(t, err)
			t.Run(filepath.Base(path), func(t *testing.T) { compare(t, 0, events, func(keeper, fold bool) bool { return keeper == fold }) })
		}
	}
}

func TestACallThatOutlastsItsSuspendedTurnIsOpenWork(t *testing.T) {
	compare(t, 0, []envelope.Event{
		{Type: envelope.TurnStarted, TurnID: "t"}, {Type: envelope.ToolStarted, ToolCallID: "c"},
		{Type: envelope.ActionRequired, ActionID: "a", Payload: []byte(`{"toolCallId":"c","durable":true}`)}, {Type: envelope.TurnSuspended},
		{Type: envelope.ActionResolved, ActionID: "a"}, {Type: envelope.ToolResult, ToolCallID: "c"},
	}, func(keeper, fold bool) bool { return keeper == fold })
}
