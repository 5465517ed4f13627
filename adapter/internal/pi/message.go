package pi

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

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
	if o.Time.IsZero() { // a session file also says when the message ended
		o.Time = adapt.ReadTime(message.Get("timestamp"))
	}
	switch message.Text("role") {
	case "user":
		if o.Turn == "" {
			r.reset()
		}
		o.SubmitEntry(message.Get("content"))
	case "bashExecution":
		o.Shell(message.Text("command"), message.Get("output"), adapt.Amount(message.Get("exitCode")) > 0 || message.Get("cancelled").True())
	case "custom":
		r.custom(message)
	case "assistant":
		return r.assistant(message)
	case "toolResult":
		if err := adapt.RequireText(message, "a tool result", "toolCallId"); err != nil {
			return err
		}
		o.EndCall(message.Text("toolCallId"), "", message.Get("isError").True(), message.Get("content"),
			adapt.Fields{}.Raw("name", message.Get("toolName")))
		r.spend(message)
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
		r.failed = nil
		for _, i := range slices.Sorted(maps.Keys(r.blocks)) {
			r.failed = append(r.failed, r.blocks[i])
		}
		r.interrupt(r.fault)
	}
	usage, cost := readUsage(message)
	for i, n := range usage {
		r.usage[i] += n
	}
	r.cost += cost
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
