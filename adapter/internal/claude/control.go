package claude

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// The subtypes of control_request that ask a person.
const (
	canUseTool  = "can_use_tool"
	elicitation = "elicitation"
)

const askUserQuestion = "AskUserQuestion"

// request is a pending request. Claude Code's output does not hold the answer, only what comes of it.
type request struct {
	call, subagent string // an MCP server's question names no call
}

func (r *reader) request(line jsonx.Object) error {
	o, body := r.out, line.Get("request").Object()
	subtype := body.Text("subtype")
	if subtype != canUseTool && subtype != elicitation {
		return nil
	}
	if err := adapt.RequireText(line, "a control_request", "request_id"); err != nil {
		return err
	}
	id, pending := line.Text("request_id"), request{call: body.Text("tool_use_id")}
	if _, known := r.requests[id]; known {
		return nil
	}
	if call := o.Call(pending.call); call != nil {
		pending.subagent = call.Subagent
	} else if t := r.agents.byTask[body.Text("agent_id")]; t != nil && t.subagent {
		pending.subagent = t.id
	}
	nonBlocking := body.Get("non_blocking") // it is about a call in a turn that has ended
	if pending.subagent == "" && !nonBlocking.True() {
		o.OpenTurn()
	}
	r.requests[id] = pending

	name, actionType, prompt := body.Get("tool_name"), adapt.Approval, body.Get("title", "description")
	if subtype == elicitation {
		actionType, prompt = elicitation, body.Get("message")
	} else if name.Text() == askUserQuestion {
		actionType = adapt.Question
		if questions := body.Get("input").Object().Get("questions").Items(); len(questions) > 0 {
			prompt = questions[0].Object().Get("question")
		}
	}
	if actionType == adapt.Approval && !nonBlocking.True() {
		body = body.Set("editable", adapt.True)
	}
	o.Ask(id, pending.call, pending.subagent, body.Set("actionType", jsonx.String(actionType)).Set("name", name).Set("prompt", prompt).Set("nonBlocking", nonBlocking))
	return nil
}

// endRequest reads a withdrawal, or an answer in a recording of both directions.
func (r *reader) endRequest(line jsonx.Object) {
	response := line.Get("response").Object()
	id, answer := cmp.Or(response.Text("request_id"), line.Text("request_id")), response.Get("response").Object()
	if response == nil {
		r.resolve(id, envelope.ActionCancelled, "")
		return
	}
	if call := r.out.Call(r.requests[id].call); call != nil && !call.Ended && call.Name != askUserQuestion {
		r.out.CorrectInput(call, answer.Get("updatedInput"))
	}
	r.resolve(id, envelope.ActionResolved, answer.Text("behavior", "action"))
}

func (r *reader) resolve(id, outcome, decision string) {
	if pending, ok := r.requests[id]; ok {
		delete(r.requests, id)
		r.out.Emit(outcome, pending.subagent, adapt.Fields{}.Text("decision", decision)).ActionID = id
	}
}

func (r *reader) requestsOf(call string) (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(r.requests)) {
		if r.requests[id].call == call {
			ids = append(ids, id)
		}
	}
	return ids
}

// allowed resolves the requests of a call that shows signs of running, long before its result.
func (r *reader) allowed(call string) {
	if call != "" {
		for _, id := range r.requestsOf(call) {
			r.resolve(id, envelope.ActionResolved, envelope.DecisionAllow)
		}
	}
}

// closeRequests is called for each tool result. The fold resolves the call's own requests. An MCP server's question ends
// with the next result of an MCP tool.
func (r *reader) closeRequests(id string) {
	for _, own := range r.requestsOf(id) {
		delete(r.requests, own)
	}
	if call := r.out.Call(id); call != nil && strings.HasPrefix(call.Name, "mcp__") {
		for _, question := range r.requestsOf("") {
			r.resolve(question, envelope.ActionResolved, "")
		}
	}
}
