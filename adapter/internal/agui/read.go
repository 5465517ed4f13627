// Package agui reads the events of an AG-UI 1.0 runtime.
package agui

import (
	"cmp"
	"fmt"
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
	agents  map[string]bool        // the subagents that have started
	known   map[string]bool        // the ids of the messages that need not be added from a list
	chunked struct{ family, id string }
}

type textKey struct {
	kind adapt.Kind
	id   string
}

type textBlock struct {
	adapt.Block
	content []byte // the inside of a JSON string
	ended   bool
}

func newReader(out *adapt.Output) adapt.Reader {
	return &reader{
		out: out, texts: map[textKey]*textBlock{}, args: map[string][]byte{}, steps: map[[2]string]string{},
		agents: map[string]bool{}, known: map[string]bool{},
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
		r.endChunks()
		return r.run(phase, event)
	case "STEP":
		r.endChunks()
		r.step(phase, event)
	case "SUBAGENT":
		r.subagentEvent(phase, event)
	case "MESSAGES":
		r.endChunks()
		return r.snapshot(event.Get("messages"))
	case "STATE":
		switch phase {
		case "DELTA":
			o.Emit(envelope.StateDelta, "", adapt.Fields{}.Raw("patch", event.Get("delta")))
		case "SNAPSHOT":
			o.Emit(envelope.StateSnapshot, "", adapt.Fields{}.Raw("state", jsonx.Value(cmp.Or(string(event.Get("snapshot")), "null"))))
		}
	default:
		if family == "ACTIVITY" || kind == "CUSTOM" { // the app's own: kept for a replay, under their name
			e := o.Emit(envelope.RuntimeNotice, r.subagent(event), nil)
			e.Title, e.Payload = event.Text("activityType", "name"), event.Set("rawEvent", nil).Append(nil)
		}
	}
	return nil
}

// End has nothing to add: a message in chunks may go on in a longer input.
func (r *reader) End() {}

// subagent returns the subagent that an event belongs to, or "". It starts one whose opening event is missing.
func (r *reader) subagent(event jsonx.Object) string {
	id := event.Text("subagentRunId")
	if id != "" && !r.agents[id] {
		r.startSubagent(id, nil)
	}
	return id
}

func (r *reader) startSubagent(id string, event jsonx.Object) {
	r.agents[id] = true
	r.out.OpenTurn()
	e := r.out.Emit(envelope.SubagentStarted, id, adapt.Fields{}.Text("role", event.Text("name")).
		Text("description", event.Text("description", "name")).Text("parentSubagentId", event.Text("parentSubagentRunId")))
	e.TurnID, e.ToolCallID = r.out.Turn, r.out.CallID(event.Text("parentToolCallId"))
}

func (r *reader) subagentEvent(phase string, event jsonx.Object) {
	r.endChunks()
	switch o := r.out; {
	case phase == "STARTED":
		r.startSubagent(event.Text("subagentRunId"), event)
	case phase == "ERROR":
		o.Emit(envelope.SubagentFailed, r.subagent(event), adapt.Fields{}.Text("summary", event.Text("message")).Text("message", event.Text("message")))
	case event.Get("outcome").Object().Text("type") == "suspended":
		o.Emit(envelope.SubagentProgress, r.subagent(event), adapt.Fields{}.Text("summary", "Waiting for an answer"))
	case phase == "FINISHED":
		o.Emit(envelope.SubagentCompleted, r.subagent(event), adapt.Fields{}.Text("summary", event.Text("result")))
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

// streamed reads a piece of a message or of a call. A chunk is a start and content in one, and ends when something
// else begins.
func (r *reader) streamed(family, phase string, event jsonx.Object) error {
	id := event.Text("messageId")
	if family == "TOOL_CALL" {
		id = event.Text("toolCallId")
	}
	continues := phase == "CHUNK" && family == r.chunked.family && (id == "" || id == r.chunked.id)
	if continues {
		id = r.chunked.id
	} else {
		r.endChunks()
	}
	if phase != "CHUNK" {
		r.piece(family, phase, id, event)
		return nil
	}
	if id == "" {
		return fmt.Errorf("the first %s_CHUNK needs an id", family)
	}
	if !continues {
		r.chunked.family, r.chunked.id = family, id
		r.piece(family, "START", id, event)
	}
	r.piece(family, "CONTENT", id, event)
	return nil
}

func (r *reader) endChunks() {
	if open := r.chunked; open.family != "" {
		r.chunked.family = ""
		r.piece(open.family, "END", open.id, nil)
	}
}

func (r *reader) piece(family, phase, id string, event jsonx.Object) {
	if phase != "END" && (phase != "RESULT" || r.out.LastTurn == "") {
		r.out.OpenTurn()
	}
	switch family {
	case "TOOL_CALL":
		r.callPiece(phase, id, event)
	case "TEXT_MESSAGE":
		r.textPiece(phase, textKey{adapt.Text, id}, event)
	default:
		r.textPiece(phase, textKey{adapt.Reasoning, id}, event)
	}
}

func (r *reader) textPiece(phase string, key textKey, event jsonx.Object) {
	t := r.texts[key]
	if phase == "END" {
		if t != nil && !t.ended {
			t.ended = true
			r.out.Complete(&t.Block, nil)
		}
		return
	}
	if t == nil || t.ended {
		next := &textBlock{Block: adapt.Block{Kind: key.kind, ID: key.id, Subagent: r.subagent(event)}}
		if key.kind == adapt.Text {
			next.Role = event.Text("role")
		}
		if t != nil && t.Shown { // a part that has ended stays ended, so a message that is opened again gets another
			next.ID, next.content = "", t.content
		}
		t, r.texts[key] = next, next
	}
	if delta := event.Get("delta"); adapt.HasText(delta) && phase != "START" {
		r.known[key.id] = true
		t.content = append(t.content, delta[1:len(delta)-1]...)
		r.out.Delta(&t.Block, delta)
	}
}

// joinStrings turns the insides of JSON strings into one string, which also joins an emoji that was split between them.
func joinStrings(inside []byte) jsonx.Value { return jsonx.Value(`"` + string(inside) + `"`) }

// readArguments returns the value that a JSON string holds as text, or else that string.
func readArguments(text jsonx.Value) jsonx.Value {
	switch value := text.Bytes(); {
	case len(value) == 0:
		return jsonx.Value("{}")
	case jsonx.Valid(value):
		return jsonx.Compact(value)
	}
	return text
}

func (r *reader) callPiece(phase, id string, event jsonx.Object) {
	o := r.out
	content, streaming := r.args[id]
	switch phase {
	case "START", "ARGS", "CONTENT":
		if !streaming {
			o.StartCall(id, event.Text("toolCallName"), r.subagent(event), "", nil)
		}
		if delta := event.Get("delta"); adapt.HasText(delta) && phase != "START" {
			content = append(content, delta[1:len(delta)-1]...)
			o.Args(o.Call(id), delta)
		}
		r.args[id] = content
	case "END", "RESULT":
		if streaming {
			delete(r.args, id)
			o.Input(o.Call(id), readArguments(joinStrings(content)))
		}
		if phase == "RESULT" {
			r.known["result "+event.Text("messageId")] = true
			o.EndCall(id, r.subagent(event), false, event.Get("content"), nil)
		}
	}
}
