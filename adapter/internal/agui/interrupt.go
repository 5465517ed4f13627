package agui

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// interrupts adds the actions of a run that has finished. LangGraph announces each in a CUSTOM event, and by default
// leaves it out of the run's outcome.
func (r *reader) interrupts(listed []jsonx.Value) (err error) {
	for _, interrupt := range listed {
		err = cmp.Or(err, r.interrupt(interrupt.Object()))
	}
	if len(listed) > 0 {
		return err
	}
	r.out.OpenTurn()
	r.out.Aside(func() {
		for _, value := range r.announced {
			_ = r.interrupt(jsonx.Object{}.Set("id", jsonx.String(r.out.NewID())).Set("legacy", adapt.True).Set("value", value)) // it has an id
		}
	})
	return nil
}

// announce notes the value of LangGraph's CUSTOM event, which is JSON, or JSON as text.
func (r *reader) announce(value jsonx.Value) {
	if adapt.HasText(value) {
		value = readArguments(value)
	}
	r.announced = append(r.announced, slices.Clone(value))
}

func (r *reader) interrupt(request jsonx.Object) error {
	if err := adapt.RequireText(request, "an interrupt", "id"); err != nil {
		return err
	}
	r.out.OpenTurn()
	// What a LangGraph node passed to interrupt().
	value := request.Get("metadata").Object().Get("langgraph").Object().Get("raw")
	if value == nil {
		value = request.Get("value")
	}
	actionType, call := adapt.Question, request.Text("toolCallId")
	prompt := cmp.Or(request.Text("message"), value.Text(), value.Object().Text("question", "message", "prompt", "description"))
	if reason := request.Text("reason"); reason == "tool_call" || reason == "confirmation" {
		actionType, request = adapt.Approval, request.Set("editable", adapt.True)
	}
	if reviews := value.Object().Get("action_requests", "actionRequests").Items(); len(reviews) > 0 {
		var names, descriptions []string
		for _, review := range reviews {
			names, descriptions = append(names, review.Object().Text("name")), append(descriptions, review.Object().Text("description"))
		}
		first := reviews[0].Object()
		actionType, prompt = adapt.Approval, cmp.Or(prompt, strings.TrimSpace(strings.Join(descriptions, "\n\n")))
		request = request.Set("title", jsonx.String("Run "+strings.Join(names, ", ")+"?"))
		if c := r.findCall(first.Text("name"), first.Get("args", "arguments"), func(c *streamedCall) bool { return !c.Ended }); c != nil {
			call = cmp.Or(call, c.id)
		}
		if len(reviews) == 1 {
			request = request.Set("input", first.Get("args", "arguments")).Set("editable", adapt.True)
		}
	}
	if prompt == "" && r.out.Call(call) == nil {
		prompt = cmp.Or(adapt.Describe(value), "The agent is waiting for an answer.")
	}
	if request = request.Set("actionType", jsonx.String(actionType)); prompt != "" {
		request = request.Set("prompt", jsonx.String(prompt))
	}
	r.guarded[request.Text("id")] = call
	r.out.Interrupt(request.Text("id"), call, r.subagent(request), request)
	return nil
}

func (r *reader) resume(entry jsonx.Object) {
	o, id, answer := r.out, entry.Text("interruptId"), entry.Get("payload").Object()
	outcome, decision := envelope.ActionResolved, envelope.DecisionAnswer
	var review string // LangChain's word for the first of the calls
	if decisions := answer.Get("decisions").Items(); len(decisions) > 0 {
		review = decisions[0].Object().Text("type")
	}
	switch approved := answer.Get("approved"); {
	case id == "":
		return
	case entry.Text("status") == "cancelled":
		outcome, decision = envelope.ActionCancelled, ""
	case approved.True() || review == "approve" || review == "edit":
		decision = envelope.DecisionAllow
	case approved != nil || review == "reject":
		decision = envelope.DecisionDeny
	}
	o.Emit(outcome, "", adapt.Fields{}.Text("decision", decision).Raw("value", entry.Get("payload"))).ActionID = id
	if call := o.Call(r.guarded[id]); call != nil && decision == envelope.DecisionAllow {
		o.CorrectInput(call, answer.Get("editedArgs"))
	}
	delete(r.guarded, id)
}
