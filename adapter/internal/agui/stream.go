package agui

import (
	"fmt"
	"slices"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// streamed reads a piece of a message or of a call. A chunk is a start and content in one, and ends when its agent
// begins something else.
func (r *reader) streamed(family, phase string, event jsonx.Object) error {
	id := event.Text("messageId")
	if family == "TOOL_CALL" {
		id = event.Text("toolCallId")
	}
	subagent := event.Text("subagentRunId")
	if phase != "CHUNK" {
		r.endChunks(subagent)
		r.piece(family, phase, id, event)
		return nil
	}
	at := slices.IndexFunc(r.chunked, func(c chunked) bool { return c.family == family && (c.id == id || id == "" && c.subagent == subagent) })
	if at < 0 && id == "" && subagent == "" && len(r.chunked) == 1 && r.chunked[0].family == family {
		at = 0 // only the first chunk named its subagent
	}
	if at >= 0 {
		id = r.chunked[at].id
	} else if r.endChunks(subagent); id == "" {
		return fmt.Errorf("the first %s_CHUNK needs an id", family)
	} else {
		r.chunked = append(r.chunked, chunked{subagent, family, id})
		r.piece(family, "START", id, event)
	}
	r.piece(family, "CONTENT", id, event)
	return nil
}

func (r *reader) endChunks(subagent string) {
	if at := slices.IndexFunc(r.chunked, func(c chunked) bool { return c.subagent == subagent }); at >= 0 {
		open := r.chunked[at]
		r.chunked = slices.Delete(r.chunked, at, at+1)
		r.piece(open.family, "END", open.id, nil)
	}
}

func (r *reader) endAllChunks() {
	for len(r.chunked) > 0 {
		r.endChunks(r.chunked[0].subagent)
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
		next := &textBlock{id: key.id, Block: adapt.Block{Kind: key.kind, ID: key.id, Subagent: r.subagent(event)}}
		if key.kind == adapt.Text {
			next.Role = event.Text("role")
		}
		if t != nil && t.Shown { // a part that has ended stays ended, so a message that is opened again gets another
			next.ID, next.content = "", t.content
		}
		t, r.texts[key], r.said = next, next, append(r.said, next)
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

// lastCall returns this run's newest call with an id, or nil.
func (r *reader) lastCall(id string) *streamedCall {
	for _, c := range slices.Backward(r.made) {
		if c.id == id {
			return c
		}
	}
	return nil
}

func (r *reader) callPiece(phase, id string, event jsonx.Object) {
	o := r.out
	content, streaming := r.args[id]
	switch phase {
	case "START", "ARGS", "CONTENT":
		if !streaming {
			if cut := r.lastCall(id); cut != nil && !cut.Ended && cut.input.IsString() && event.Text("type") == "TOOL_CALL_CHUNK" {
				content = slices.Clone(cut.input[1 : len(cut.input)-1]) // another call's chunks came in between
			}
			r.made = append(r.made, &streamedCall{Call: o.StartCall(id, event.Text("toolCallName"), r.subagent(event), event.Text("parentMessageId"), nil), id: id})
		}
		if delta := event.Get("delta"); adapt.HasText(delta) && phase != "START" {
			content = append(content, delta[1:len(delta)-1]...)
			o.Args(o.Call(id), delta)
		}
		r.args[id] = content
	case "END", "RESULT":
		if streaming {
			delete(r.args, id)
			input := readArguments(joinStrings(content))
			r.lastCall(id).input = input
			o.Input(o.Call(id), input)
		}
		if phase == "RESULT" {
			r.known["result "+event.Text("messageId")] = true
			o.CorrectCall(id, r.subagent(event), event.Get("content"))
		}
	}
}
