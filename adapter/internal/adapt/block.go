package adapt

import (
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Kind is a kind of text.
type Kind struct{ delta, completed string }

// The kinds of text.
var (
	Text      = Kind{envelope.ModelDelta, envelope.ModelCompleted}
	Reasoning = Kind{envelope.ReasoningDelta, envelope.ReasoningCompleted}
)

// Block is one block of text or reasoning. Without an ID, it gets one with its first event.
type Block struct {
	Kind               Kind
	ID, Role, Subagent string
	Shown              bool // it has had an event
}

func (o *Output) show(b *Block) Fields {
	if b.ID == "" {
		b.ID = o.NewID()
	}
	b.Shown = true
	return Fields{}.Text("messageId", b.ID).Text("role", b.Role)
}

// Delta appends a JSON string to a block. The string stays as it was written, since it may hold half an emoji.
func (o *Output) Delta(b *Block, text jsonx.Value) {
	if HasText(text) {
		o.Emit(b.Kind.delta, b.Subagent, o.show(b).Raw("delta", text))
	}
}

// Complete makes a block final. A text replaces its deltas. A block that never had any text gives no event.
func (o *Output) Complete(b *Block, text jsonx.Value) {
	if !HasText(text) {
		if text = nil; !b.Shown {
			return
		}
	}
	o.Emit(b.Kind.completed, b.Subagent, o.show(b).Raw("text", text).Flag("continues", b.Kind == Text))
}

// Retract withdraws a block of a failed attempt, or the call that the block made.
func (o *Output) Retract(b *Block, call *Call) {
	payload := Fields{}.Text("messageId", b.ID)
	if call != nil {
		call.Ended = true
		payload = payload.Raw("toolCallIds", jsonx.Must([]string{call.ID}))
	} else if !b.Shown {
		return
	}
	o.Emit(envelope.MessageRetracted, b.Subagent, payload)
}
