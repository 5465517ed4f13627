// Package pi reads the events of the pi coding agent: its JSON and RPC modes, and its session files.
package pi

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Format is --format pi.
var Format = &adapt.Format{Name: "pi", Title: "pi events", Recognize: recognize, NewReader: newReader, Identity: identity}

func recognize(record jsonx.Object) bool {
	switch record.Text("type") {
	case "agent_start", "agent_end", "turn_start", "turn_end", "message_update",
		"tool_execution_start", "tool_execution_update", "tool_execution_end":
		return true
	case "message_start", "message_end", "message":
		return record.Get("message").Object().Get("timestamp").Present()
	case "response":
		return record.Get("command").IsString()
	case "session":
		return record.Get("cwd").IsString()
	}
	return false
}

// identity returns the record without the two copies of the whole message that each update carries.
func identity(record jsonx.Object) jsonx.Object {
	if update := record.Get("assistantMessageEvent"); update != nil {
		return update.Object().Set("partial", nil)
	}
	return record
}

// reader translates one input. What pi calls a turn is one model call; a turn here is agent_start to agent_end.
type reader struct {
	out   *adapt.Output
	model string
	// The assistant message that is streaming, by content index.
	blocks map[int64]*block
	// The open turn so far.
	usage             adapt.Usage
	cost              float64
	stopReason, fault string
}

type block struct {
	adapt.Block
	call *adapt.Call
	done bool
}

func newReader(out *adapt.Output) adapt.Reader { return &reader{out: out, blocks: map[int64]*block{}} }

// Opening holds everything up to a run's first message, which has a timestamp. pi has no ids.
func (r *reader) Opening(record jsonx.Object) bool {
	if r.out.Turn != "" {
		return false
	}
	switch record.Text("type") {
	case "agent_start", "turn_start":
		return true
	case "message_start":
		return record.Get("message").Object().Text("role") != "assistant"
	case "response":
		return r.out.LastTurn == "" && record.Get("success").True()
	}
	return r.out.LastTurn == "" && (record.Text("type") == "session" || !recognize(record))
}

// Read translates one record.
func (r *reader) Read(record jsonx.Object) error {
	o := r.out
	switch kind := record.Text("type"); kind {
	case "session":
		o.Emit(envelope.SessionUpdated, "", adapt.Fields{}.Raw("cwd", record.Get("cwd")))
	case "agent_start":
		o.FailOpenTurn()
		r.reset()
		o.OpenTurn()
	case "agent_end":
		if o.Turn != "" || o.LastTurn == "" {
			r.endTurn()
		}
	case "message_start":
		if record.Get("message").Object().Text("role") == "assistant" {
			o.OpenTurn()
			r.interrupt("")
		}
	case "message_update":
		return r.update(record.Get("assistantMessageEvent").Object())
	case "message_end":
		return r.message(record.Get("message").Object())
	case "message": // a session file has no agent_start or agent_end
		message := record.Get("message").Object()
		err := r.message(message)
		if message.Text("role") == "assistant" && r.stopReason != "toolUse" {
			r.endTurn()
		}
		return err
	case "tool_execution_start", "tool_execution_update", "tool_execution_end":
		if err := adapt.RequireText(record, kind, "toolCallId"); err != nil {
			return err
		}
		r.execution(kind, record)
	case "auto_retry_start":
		o.Emit(envelope.RuntimeWarning, "", adapt.Fields{}.Text("code", "api_retry").Raw("message", record.Get("errorMessage"))).
			Title = "Retrying the model request"
	case "auto_compaction_end", "compaction_end", "compaction":
		if !record.Get("aborted").True() && record.Get("errorMessage") == nil {
			o.Emit(envelope.HistoryCompacted, "", nil)
		}
	case "response":
		if fault := record.Get("error"); fault != nil {
			o.Emit(envelope.RuntimeWarning, "", adapt.Fields{}.Text("code", "command_failed").Raw("message", fault))
		}
	}
	return nil
}

// End has nothing to add.
func (r *reader) End() {}

func (r *reader) reset() {
	clear(r.blocks)
	*r = reader{out: r.out, model: r.model, blocks: r.blocks}
}

func (r *reader) endTurn() {
	outcome := envelope.TurnCompleted
	switch r.stopReason {
	case "error":
		outcome = envelope.TurnFailed
	case "aborted":
		outcome = envelope.TurnCanceled
	}
	r.out.EndTurn(outcome, adapt.Fields{}.Text("stopReason", r.stopReason).Text("message", r.fault).
		Raw("usage", r.usage.JSON()).Number("costUsd", r.cost))
	r.reset()
}

func (r *reader) block(index int64, kind adapt.Kind) *block {
	b := r.blocks[index]
	if b == nil {
		b = &block{Block: adapt.Block{Kind: kind}}
		r.blocks[index] = b
	}
	return b
}

func (r *reader) update(update jsonx.Object) error {
	if update == nil {
		return errors.New(`message_update needs the object "assistantMessageEvent"`)
	}
	o := r.out
	o.OpenTurn()
	index := int64(adapt.Amount(update.Get("contentIndex")))
	kind := adapt.Text
	switch name := update.Text("type"); name {
	case "thinking_delta":
		kind = adapt.Reasoning
		fallthrough
	case "text_delta":
		if !update.Get("delta").IsString() {
			return adapt.RequireText(update, name, "delta")
		}
		o.Delta(&r.block(index, kind).Block, update.Get("delta"))
	case "thinking_end":
		kind = adapt.Reasoning
		fallthrough
	case "text_end":
		r.complete(r.block(index, kind), update.Get("content"))
	case "toolcall_start":
		// Only the copy of the message names the call. Without it, the call starts when its arguments are whole.
		call := update
		if content := update.Get("partial").Object().Get("content").Items(); index < int64(len(content)) {
			call = content[index].Object()
		}
		if id, name := call.Text("id"), call.Text("name", "toolName"); id != "" && name != "" {
			r.block(index, kind).call = o.StartCall(id, name, "", "", nil)
		}
	case "toolcall_delta":
		if call := r.block(index, kind).call; call != nil {
			o.Args(call, update.Get("delta"))
		}
	case "toolcall_end":
		return r.call(r.block(index, kind), update.Get("toolCall").Object())
	}
	return nil
}

func (r *reader) complete(b *block, text jsonx.Value) {
	if !b.done {
		r.out.Complete(&b.Block, text)
		b.done = b.Shown
	}
}

func (r *reader) call(b *block, call jsonx.Object) error {
	if err := adapt.RequireText(call, "a tool call", "id"); err != nil {
		return err
	}
	if b.call == nil {
		b.call = r.out.StartCall(call.Text("id"), call.Text("name"), "", "", call.Get("arguments"))
	}
	r.out.Input(b.call, call.Get("arguments"))
	b.done = true
	return nil
}

func (r *reader) message(message jsonx.Object) error {
	o := r.out
	o.Time = adapt.ReadTime(message.Get("timestamp"))
	switch message.Text("role") {
	case "user":
		o.Submit("", message.Get("content"))
	case "assistant":
		return r.assistant(message)
	case "toolResult":
		if err := adapt.RequireText(message, "a tool result", "toolCallId"); err != nil {
			return err
		}
		o.EndCall(message.Text("toolCallId"), "", message.Get("isError").True(), message.Get("content"),
			adapt.Fields{}.Raw("name", message.Get("toolName")))
	}
	return adapt.RequireText(message, "a message", "role")
}

// assistant adds whatever the updates have not shown of a finished message.
func (r *reader) assistant(message jsonx.Object) (err error) {
	o := r.out
	if len(r.blocks) > 0 {
		o.Time = time.Time{} // the message's time is that of its start, which is earlier than its deltas
	}
	o.OpenTurn()
	if model := message.Text("model"); model != r.model && model != "" {
		r.model = model
		o.Emit(envelope.SessionUpdated, "", adapt.Fields{}.Text("model", model).Raw("provider", message.Get("provider")))
	}
	r.stopReason, r.fault = message.Text("stopReason"), message.Text("errorMessage")
	cut := r.stopReason == "error" || r.stopReason == "aborted"
	for i, item := range message.Get("content").Items() {
		content, kind := item.Object(), adapt.Text
		switch content.Text("type") {
		case "thinking":
			kind = adapt.Reasoning
			fallthrough
		case "text":
			b, text := r.block(int64(i), kind), content.Get("text", "thinking")
			if !cut {
				r.complete(b, text)
			} else if !b.Shown {
				o.Delta(&b.Block, text)
			}
		case "toolCall":
			if !cut {
				err = cmp.Or(err, r.call(r.block(int64(i), kind), content))
			}
		}
	}
	if !cut {
		clear(r.blocks)
	} else if r.stopReason == "error" {
		r.interrupt(r.fault)
	}
	usage := message.Get("usage").Object()
	r.usage = r.usage.Plus(usage, "input", "output", "cacheRead", "cacheWrite")
	r.cost += adapt.Amount(usage.Get("cost").Object().Get("total"))
	return err
}

// interrupt gives up the blocks of a message that was cut short.
func (r *reader) interrupt(reason string) {
	for _, i := range slices.Sorted(maps.Keys(r.blocks)) {
		if b := r.blocks[i]; b.Shown && !b.done {
			r.out.Emit(envelope.ModelFailed, "", adapt.Fields{}.Text("messageId", b.ID).Text("message", reason))
		}
	}
	clear(r.blocks)
}

func (r *reader) execution(kind string, record jsonx.Object) {
	o, id := r.out, record.Text("toolCallId")
	o.OpenTurn()
	call := o.Call(id)
	if call == nil || call.Ended && kind == "tool_execution_start" {
		call = o.StartCall(id, record.Text("toolName"), "", "", record.Get("args"))
	}
	switch kind {
	case "tool_execution_start":
		o.Input(call, record.Get("args"))
	case "tool_execution_update":
		if text, _ := adapt.Content(record.Get("partialResult").Object().Get("content")); text != "" {
			o.EmitCall(envelope.ToolProgress, call, adapt.Fields{}.Text("message", lastLine(text)))
		}
	default:
		output := record.Get("result")
		if content := output.Object().Get("content"); content != nil {
			output = content
		}
		o.EndCall(id, "", record.Get("isError").True(), output, nil)
	}
}

// lastLine keeps progress small: each update repeats all the output so far.
func lastLine(text string) string {
	const most = 200
	text = strings.TrimSpace(text)
	text = text[strings.LastIndexByte(text, '\n')+1:]
	return strings.ToValidUTF8(text[:min(len(text), most)], "")
}
