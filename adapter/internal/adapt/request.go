package adapt

import (
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// The types of action.
const (
	Approval = "tool_confirmation"
	Question = "ask_user"
)

// True is the JSON value.
var True = jsonx.Value("true")

// Ask adds a request to a person, about the call that the input names so, if any.
func (o *Output) Ask(id, call, subagent string, request jsonx.Object) {
	if c := o.Call(call); c != nil && request.Get("name") == nil {
		request = request.Set("name", jsonx.String(c.Name))
	}
	e := o.Emit(envelope.ActionRequired, subagent, nil)
	e.ActionID, e.ToolCallID, e.Payload = id, o.CallID(call), request.Append(nil)
}

// Interrupt is Ask for an agent that ends its run so that a person can answer, and takes the answer with its next run.
func (o *Output) Interrupt(id, call, subagent string, request jsonx.Object) {
	o.Ask(id, call, subagent, request.Set("durable", True).Set("untilNextTurn", True))
}
