package projection_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

func TestStatesAndEventsFitTheirSchemas(t *testing.T) {
	state, event := testbed.Schema(t, "snapshot.schema.json#/$defs/state"), testbed.Schema(t, "event.schema.json")
	for _, log := range scenarioScripts(t) {
		p := projection.New(projection.Options{Observe: func(o *projection.Outcome) { event(o.Event.AppendJSON(nil)) }})
		_ = p.ApplyMessage(envelope.Message{Seq: 1, Time: eventgen.Start, Data: log})
		state(jsonx.Must(p.State()))
		if bytes.Contains(jsonx.Must(p.State()), []byte("secret")) {
			t.Error("a device's token reached the state")
		}
	}
	forSeeds(t, func(_ *testing.T, seed uint64, _ *rand.Rand) {
		state(jsonx.Must(projection.Project(eventgen.Session(seed, 150, eventgen.Options{Control: true}), projection.Options{})))
	})
}

func TestPublishedExamplesOfRuntimeEvents(t *testing.T) {
	var events []envelope.Event
	for _, file := range testbed.Recordings(t, "runtime-event/*.json") {
		data, err := os.ReadFile(file)
		testbed.Check(t, err)
		events = append(events, new(envelope.Decoder).Decode(data).Clone())
	}
	// They are five events of one session, with sequences far apart and in no order.
	state := projection.Project(events, projection.Options{SourceCount: 3})
	all := slices.DeleteFunc(describe(state), func(line string) bool { return strings.HasPrefix(line, "node") })
	expect(t, lines(`status waiting
hydration degraded 5
sources 3
entry turn.submitted pending 1
entry routing.single_candidate completed 1
entry action.required pending 1
entry task.attempt.failed failed 1
entry evidence.changed completed 1
action action_write_001 pending tool_permission
task task_lime_001 running run=run_lime_001 attempts=attempt_lime_001
evidence evidence_lime_001 1 evidence://sess_lime_001/thread_lime_001/turn_lime_001
diagnostic sequence_gap 4
diagnostic unknown_type 1
diagnostic task_failed 1
thread thread_lime_001 waiting actions=1 incidents=1`), all)
	if thread := state.ReadModel.Threads[0]; thread.SessionID != "sess_lime_001" || thread.RuntimeID != "lime_runtime_local" {
		t.Errorf("%+v", thread)
	}
}
