package acp

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// call is what the updates of a tool call have said so far. Each update has only the members that have changed.
type call struct {
	*adapt.Call
	input, output, content jsonx.Value
}

func (r *reader) updateCall(update jsonx.Object) error {
	if err := adapt.RequireText(update, "a tool call", "toolCallId"); err != nil {
		return err
	}
	o, id, input := r.out, update.Text("toolCallId"), update.Get("rawInput")
	if len(input.Object()) == 0 && input.IsObject() { // the arguments are still to come
		input = nil
	}
	c := r.calls[id]
	switch earlier := o.Call(id); {
	case c == nil && earlier != nil && update.Text("sessionUpdate") == "tool_call_update": // it has outlived its turn
		c = &call{Call: earlier}
	case c == nil || c.Ended && update.Text("sessionUpdate") == "tool_call":
		r.open()
		r.endBlock()
		name := update.Get("_meta").Object().Get("claudeCode").Object().Text("toolName")
		c = &call{Call: o.StartCall(id, cmp.Or(update.Text("name"), name, update.Text("title", "kind")), "", "", input)}
	case input != nil && c.input == nil:
		o.Input(c.Call, input)
	case input != nil && !bytes.Equal(input, c.input):
		o.CorrectInput(c.Call, input)
	}
	r.calls[id] = c
	for member, value := range map[*jsonx.Value]jsonx.Value{&c.input: input, &c.output: update.Get("rawOutput"), &c.content: update.Get("content")} {
		if value != nil {
			*member = slices.Clone(value)
		}
	}
	if status := update.Text("status"); status == "completed" || status == "failed" {
		o.EndCall(id, "", status == "failed", c.result(), nil)
	}
	return nil
}

// result prefers the tool's own output to the content, which the agent has formatted for display.
func (c *call) result() jsonx.Value {
	if c.output != nil {
		return c.output
	}
	var texts []string
	for _, item := range c.content.Items() {
		block := item.Object().Get("content").Object()
		if block.Text("type") != "text" {
			return c.content
		}
		texts = append(texts, block.Text("text"))
	}
	return jsonx.String(strings.Join(texts, "\n"))
}

// request reads a request for permission. Some agents announce the call only in it.
func (r *reader) request(id string, params jsonx.Object) error {
	about := params.Get("toolCall").Object()
	if err := r.updateCall(about); err != nil {
		return err
	}
	call, options := about.Text("toolCallId"), slices.Clone(params.Get("options"))
	r.requests[id] = options.Items()
	r.out.Ask(id, call, "", jsonx.Object{}.Set("actionType", jsonx.String(adapt.Approval)).Set("prompt", about.Get("title")).
		Set("input", r.calls[call].input).Set("content", about.Get("content")).Set("options", options))
	return nil
}

// resolve reads the client's response to a request. It names no option if the request was cancelled.
func (r *reader) resolve(id, chosen string) {
	options, pending := r.requests[id]
	if delete(r.requests, id); !pending {
		return
	}
	outcome, decision := envelope.ActionCancelled, ""
	for _, item := range options {
		if option := item.Object(); chosen != "" && option.Text("optionId") == chosen {
			if outcome, decision = envelope.ActionResolved, envelope.DecisionDeny; strings.HasPrefix(option.Text("kind"), "allow") {
				decision = envelope.DecisionAllow
			}
		}
	}
	r.out.Emit(outcome, "", adapt.Fields{}.Text("decision", decision)).ActionID = id
}
