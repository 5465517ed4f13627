package adapt

import (
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Call is one tool call.
type Call struct {
	ID, Name, Subagent string
	Ended              bool
	hasInput           bool
	turn               string
}

// Call returns the newest call to which the input gave that id, or nil.
func (o *Output) Call(id string) *Call { return o.calls[id] }

// CallID returns the id under which the input's newest call with that id is published. An unknown id is unchanged.
func (o *Output) CallID(id string) string {
	if call := o.calls[id]; call != nil {
		return call.ID
	}
	return id
}

// StartCall starts a call. Input is nil while the arguments are still to come.
func (o *Output) StartCall(id, name, subagent, messageID string, input jsonx.Value) *Call {
	c := &Call{ID: id, Name: name, Subagent: subagent, hasInput: input != nil, turn: o.LastTurn}
	// Some models number their calls from 0 in each message, and within a turn an id must mean one call.
	if old := o.calls[id]; old != nil && old.Ended && old.turn == c.turn {
		c.ID += "/" + o.NewID()
	}
	o.calls[id] = c
	o.EmitCall(envelope.ToolStarted, c, Fields{}.Text("name", name).Text("messageId", messageID).Raw("input", input))
	return c
}

// EmitCall adds an event about a call.
func (o *Output) EmitCall(eventType string, c *Call, payload Fields) {
	o.Emit(eventType, c.Subagent, payload).ToolCallID = c.ID
}

// Args appends a JSON string to the text of a call's arguments.
func (o *Output) Args(c *Call, delta jsonx.Value) {
	if HasText(delta) && !c.hasInput {
		o.EmitCall(envelope.ToolArgs, c, Fields{}.Raw("delta", delta))
	}
}

// Input gives a call its whole arguments, unless it has them.
func (o *Output) Input(c *Call, input jsonx.Value) {
	if input != nil && !c.hasInput {
		c.hasInput = true
		o.EmitCall(envelope.ToolArgs, c, Fields{}.Raw("input", input))
	}
}

// CorrectInput gives a call the arguments with which it really runs, if input is not nil.
func (o *Output) CorrectInput(c *Call, input jsonx.Value) {
	if input != nil {
		o.Aside(func() { o.EmitCall(envelope.ToolArgs, c, Fields{}.Raw("input", input).Flag("replaces", true)) })
	}
}

// Shell shows a command that the person ran themselves.
func (o *Output) Shell(command string, output jsonx.Value, failed bool) {
	o.Aside(func() {
		c := o.StartCall(o.NewID(), "shell", "", "", Fields{}.Text("command", command).JSON())
		o.endCall(c, failed, output, nil)
	})
}

// CorrectCall is EndCall for a successful result that replaces any earlier one, which may have been a placeholder.
func (o *Output) CorrectCall(id, subagent string, output jsonx.Value) {
	if o.calls[id] == nil {
		o.calls[id] = &Call{ID: id, Subagent: subagent}
	}
	o.endCall(o.calls[id], false, output, Fields{}.Flag("replaces", true))
}

// EndCall gives a call its result, unless it has one. The call may have started in an earlier input; about then holds
// what else is known of it.
func (o *Output) EndCall(id, subagent string, failed bool, output jsonx.Value, about Fields) {
	c := o.calls[id]
	switch {
	case c == nil:
		c = &Call{ID: id, Subagent: subagent}
		o.calls[id] = c
	case c.Ended:
		return
	default:
		about = nil
	}
	o.endCall(c, failed, output, about)
}

func (o *Output) endCall(c *Call, failed bool, output jsonx.Value, about Fields) {
	c.Ended = true
	output, attachments := splitFiles(output)
	if blocks := output.Items(); len(blocks) == 1 {
		if block := blocks[0].Object(); block.Text("type") == "text" {
			output = block.Get("text")
		}
	}
	outcome := envelope.ToolResult
	if failed {
		outcome = envelope.ToolFailed
	}
	o.EmitCall(outcome, c, about.Raw("output", output).Raw("attachments", attachments))
}
