// Package agui reads the events of an AG-UI 1.0 runtime.
package agui

import (
	"cmp"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Format is --format agui.
var Format = &adapt.Format{Name: "agui", Title: "AG-UI events", Recognize: recognize, NewReader: newReader}

func recognize(event jsonx.Object) bool {
	switch family, _, _ := strings.Cut(event.Text("type"), "_"); family {
	case "RUN", "STEP", "TEXT", "TOOL", "REASONING", "THINKING", "STATE", "MESSAGES", "ACTIVITY", "SUBAGENT", "CUSTOM", "RAW":
		return true
	}
	return false
}

// reader translates one input. A run is a turn. Its own ids are not used: a run can finish under another id than it
// started with, and servers that count their runs use an id again.
type reader struct {
	out *adapt.Output

	texts   map[textKey]*textBlock // of this run
	args    map[string][]byte      // of the calls whose arguments stream: the inside of a JSON string
	steps   map[[2]string]string   // the id of each open step, by subagent and name
	agents  map[string]agentState
	known   map[string]bool   // the ids of the messages that need not be added from a list
	chunked []chunked         // at most one for each agent
	guarded map[string]string // the call that each pending interrupt is about
	renamed map[string]string // the id under which a call was streamed, by its id in a list

	// The current run.
	runID        string
	said         []*textBlock
	made         []*streamedCall
	announced    []jsonx.Value // see announce
	placeholders []jsonx.Value // see merge
}

type agentState int

const (
	running agentState = iota
	ended
)

// chunked is the message or call that an agent is sending in chunks.
type chunked struct{ subagent, family, id string }

type streamedCall struct {
	*adapt.Call
	id      string      // as the input has it
	input   jsonx.Value // nil while it streams
	claimed bool        // a list has it under another id
}

type textKey struct {
	kind adapt.Kind
	id   string
}

type textBlock struct {
	adapt.Block
	content []byte // the inside of a JSON string
	id      string // as the input has it
	ended   bool
	claimed bool // a list has it under another id
}

func newReader(out *adapt.Output) adapt.Reader {
	return &reader{
		out: out, texts: map[textKey]*textBlock{}, args: map[string][]byte{}, steps: map[[2]string]string{},
		agents: map[string]agentState{}, known: map[string]bool{}, guarded: map[string]string{}, renamed: map[string]string{},
	}
}

// Opening holds the start of a run whose id is not random, up to its first content.
func (r *reader) Opening(event jsonx.Object) bool {
	if r.out.Turn != "" {
		return false
	}
	switch event.Text("type") {
	case "RUN_STARTED":
		return !adapt.LooksRandom(event.Get("runId"))
	case "TEXT_MESSAGE_START", "REASONING_START", "REASONING_MESSAGE_START":
		return !adapt.LooksRandom(event.Get("messageId"))
	case "STEP_STARTED", "STEP_FINISHED", "THINKING_START", "THINKING_TEXT_MESSAGE_START", "RAW":
		return true
	}
	return !recognize(event)
}

// requiredMembers lists the members without which an event means nothing.
var requiredMembers = map[string][]string{
	"TEXT_MESSAGE_START": {"messageId"}, "TEXT_MESSAGE_CONTENT": {"messageId"}, "TEXT_MESSAGE_END": {"messageId"},
	"REASONING_MESSAGE_CONTENT": {"messageId"},
	"TOOL_CALL_START":           {"toolCallId"}, "TOOL_CALL_ARGS": {"toolCallId"}, "TOOL_CALL_END": {"toolCallId"}, "TOOL_CALL_RESULT": {"toolCallId"},
	"STEP_STARTED": {"stepName"}, "STEP_FINISHED": {"stepName"},
	"SUBAGENT_STARTED": {"subagentRunId"}, "SUBAGENT_FINISHED": {"subagentRunId"}, "SUBAGENT_ERROR": {"subagentRunId"},
}

// Read translates one event.
func (r *reader) Read(event jsonx.Object) error {
	o, kind := r.out, event.Text("type")
	if err := adapt.RequireText(event, kind, requiredMembers[kind]...); err != nil {
		return err
	}
	if (strings.HasSuffix(kind, "_CONTENT") || kind == "TOOL_CALL_ARGS") && !event.Get("delta").IsString() {
		return adapt.RequireText(event, kind, "delta")
	}
	o.Time = adapt.ReadTime(event.Get("timestamp"))
	cut := strings.LastIndexByte(kind, '_')
	family, phase := kind[:max(cut, 0)], kind[cut+1:]
	switch family {
	case "TEXT_MESSAGE", "REASONING_MESSAGE", "THINKING_TEXT_MESSAGE", "TOOL_CALL":
		return r.streamed(family, phase, event)
	case "RUN":
		r.endAllChunks()
		return r.run(phase, event)
	case "STEP":
		r.endChunks(event.Text("subagentRunId"))
		r.step(phase, event)
	case "SUBAGENT":
		r.subagentEvent(phase, event)
	case "MESSAGES":
		r.endAllChunks()
		return r.snapshot(event.Get("messages"))
	case "STATE":
		switch phase {
		case "DELTA":
			o.Emit(envelope.StateDelta, "", adapt.Fields{}.Raw("patch", event.Get("delta")))
		case "SNAPSHOT":
			o.Emit(envelope.StateSnapshot, "", adapt.Fields{}.Raw("state", jsonx.Value(cmp.Or(string(event.Get("snapshot")), "null"))))
		}
	default:
		r.custom(kind, event)
	}
	return nil
}

// custom reads the app's own events.
func (r *reader) custom(kind string, event jsonx.Object) {
	switch name := event.Text("name"); {
	case kind == "CUSTOM" && name == "on_interrupt": // it becomes an action
		r.announce(event.Get("value"))
		e := r.out.Emit(envelope.RuntimeNotice, r.subagent(event), nil)
		e.Title, e.Payload = name, event.Set("rawEvent", nil).Append(nil)
	case kind == "CUSTOM":
		r.out.Emit(envelope.CustomUpdated, r.subagent(event), adapt.Fields{}.Text("name", name).Raw("data", event.Get("value")))
	case kind == "ACTIVITY_DELTA":
		r.out.Emit(envelope.CustomUpdated, r.subagent(event), activity(event).Raw("patch", event.Get("patch")))
	case kind == "ACTIVITY_SNAPSHOT":
		if r.firstSeen(event.Text("messageId")) || string(event.Get("replace")) != "false" {
			r.out.Emit(envelope.CustomUpdated, r.subagent(event), activity(event).Raw("data", event.Get("content")))
		}
	}
}

// activity names the custom part of an activity's event or message. Its id holds for the whole thread.
func activity(of jsonx.Object) adapt.Fields {
	return adapt.Fields{}.Text("name", of.Text("activityType")).Text("id", of.Text("messageId", "id")).Flag("anyTurn", true)
}

// End has nothing to add: a message in chunks may go on in a longer input.
func (r *reader) End() {}

// subagent returns the subagent that an event belongs to, or "". It starts one whose opening event is missing.
func (r *reader) subagent(event jsonx.Object) string {
	id := event.Text("subagentRunId")
	if _, known := r.agents[id]; id != "" && !known {
		r.startSubagent(id, nil)
	}
	return id
}

func (r *reader) startSubagent(id string, event jsonx.Object) {
	resumed := r.agents[id] == ended
	r.agents[id] = running
	r.out.OpenTurn()
	e := r.out.Emit(envelope.SubagentStarted, id, adapt.Fields{}.Text("role", event.Text("name")).Flag("resumed", resumed).
		Text("description", event.Text("description", "name")).Text("parentSubagentId", event.Text("parentSubagentRunId")))
	e.TurnID, e.ToolCallID = r.out.Turn, r.out.CallID(event.Text("parentToolCallId"))
}

func (r *reader) subagentEvent(phase string, event jsonx.Object) {
	id := event.Text("subagentRunId")
	r.endChunks(id)
	switch o := r.out; {
	case phase == "STARTED":
		r.startSubagent(id, event)
	case phase == "ERROR":
		o.Emit(envelope.SubagentFailed, r.subagent(event), adapt.Fields{}.Text("summary", event.Text("message")).Text("message", event.Text("message")))
		r.agents[id] = ended
	case event.Get("outcome").Object().Text("type") == "suspended":
		o.Emit(envelope.SubagentProgress, r.subagent(event), adapt.Fields{}.Text("summary", "Waiting for an answer"))
	case phase == "FINISHED":
		o.Emit(envelope.SubagentCompleted, r.subagent(event), adapt.Fields{}.Text("summary", adapt.Describe(event.Get("result"))))
		r.agents[id] = ended
	}
}

func (r *reader) step(phase string, event jsonx.Object) {
	o := r.out
	key := [2]string{r.subagent(event), event.Text("stepName")}
	id, eventType := r.steps[key], envelope.StepCompleted
	if delete(r.steps, key); phase == "STARTED" {
		o.OpenTurn()
		id, eventType = o.NewID(), envelope.StepStarted
		r.steps[key] = id
	}
	if id != "" {
		o.Emit(eventType, key[0], adapt.Fields{}.Text("name", key[1])).StepID = id
	}
}
