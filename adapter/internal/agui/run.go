package agui

import (
	"cmp"
	"errors"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

func (r *reader) run(phase string, event jsonx.Object) (err error) {
	o := r.out
	if phase == "STARTED" {
		o.FailOpenTurn()
		clear(r.texts)
		clear(r.args)
		clear(r.steps)
		r.input(event.Get("input").Object())
		return nil
	}
	payload := adapt.Fields{}.Raw("usage", readUsage(event.Get("usage")).JSON())
	outcome := event.Get("outcome").Object()
	switch how := cmp.Or(outcome.Text("type"), event.Text("outcome")); {
	case phase == "ERROR":
		o.EndTurn(envelope.TurnFailed, payload.Text("message", event.Text("message")).Text("code", event.Text("code")))
	case phase != "FINISHED":
	case how == "cancelled":
		o.EndTurn(envelope.TurnCanceled, payload)
	default:
		for _, interrupt := range outcome.Get("interrupts").Items() {
			err = cmp.Or(err, r.interrupt(interrupt.Object()))
		}
		o.EndTurn(envelope.TurnCompleted, payload.Text("stopReason", how).Raw("result", event.Get("result")))
	}
	return err
}

// readUsage adds up a run's entries. AG-UI's input count includes the cache's tokens, and a session's does not.
func readUsage(entries jsonx.Value) (usage adapt.Usage) {
	for _, entry := range entries.Items() {
		usage = usage.Plus(entry.Object(), "inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens", "reasoningTokens")
	}
	if cached := usage[2] + usage[3]; cached <= usage[0] { // a count that is too small cannot include them
		usage[0] -= cached
	}
	return usage
}

// interrupt makes a durable action: the run ends so that a person can answer, and the next run brings the answer.
func (r *reader) interrupt(interrupt jsonx.Object) error {
	if err := adapt.RequireText(interrupt, "an interrupt", "id"); err != nil {
		return err
	}
	o, actionType := r.out, "ask_user"
	o.OpenTurn()
	if interrupt.Text("reason") == "tool_call" {
		actionType = "tool_confirmation"
	}
	request := interrupt.Set("actionType", jsonx.String(actionType)).Set("durable", jsonx.Value("true")).Set("prompt", interrupt.Get("message"))
	if call := o.Call(interrupt.Text("toolCallId")); call != nil {
		request = request.Set("name", jsonx.String(call.Name))
	}
	e := o.Emit(envelope.ActionRequired, r.subagent(interrupt), nil)
	e.ActionID, e.ToolCallID, e.Payload = interrupt.Text("id"), o.CallID(interrupt.Text("toolCallId")), request.Append(nil)
	return nil
}

// input starts a run with what its client sent: the history, the results of the client's tools, the answers to
// interrupts, and last the prompt.
func (r *reader) input(input jsonx.Object) {
	o, messages, resume := r.out, input.Get("messages").Items(), input.Get("resume").Items()
	prompt := len(messages)
	for len(resume) == 0 && prompt > 0 && messages[prompt-1].Object().Text("role") == "user" {
		prompt--
	}
	for _, item := range resume {
		r.resume(item.Object())
	}
	r.merge(messages[:prompt])
	for _, item := range messages[prompt:] {
		if message := item.Object(); r.firstSeen(message.Text("id")) {
			o.Submit(message.Text("id"), message.Get("content"))
		}
	}
	o.OpenTurn()
	if state := input.Get("state"); len(state.Object()) > 0 { // the base of this run's deltas
		o.Emit(envelope.StateSnapshot, "", adapt.Fields{}.Raw("state", state))
	}
}

func (r *reader) resume(entry jsonx.Object) {
	outcome, decision := envelope.ActionResolved, envelope.DecisionAnswer
	switch approved := entry.Get("payload").Object().Get("approved"); {
	case entry.Text("interruptId") == "":
		return
	case entry.Text("status") == "cancelled":
		outcome, decision = envelope.ActionCancelled, ""
	case approved.True():
		decision = envelope.DecisionAllow
	case approved != nil:
		decision = envelope.DecisionDeny
	}
	r.out.Emit(outcome, "", adapt.Fields{}.Text("decision", decision).Raw("value", entry.Get("payload"))).ActionID = entry.Text("interruptId")
}

// firstSeen records a message id, and reports whether it is new to this input.
func (r *reader) firstSeen(id string) bool {
	known := r.known[id] && id != ""
	r.known[id] = true
	return !known
}

func (r *reader) snapshot(messages jsonx.Value) error {
	if !messages.IsArray() {
		return errors.New(`MESSAGES_SNAPSHOT needs the list "messages"`)
	}
	r.merge(messages.Items())
	return nil
}

// merge adds what a list of messages holds beyond what this input has shown. An earlier input may have published any of
// it, so it goes through messages.snapshot, which the fold checks by id.
func (r *reader) merge(messages []jsonx.Value) {
	o := r.out
	var added []string
	add := func(item adapt.Fields) { added = append(added, string(item.JSON())) }
	flush := func() {
		if len(added) > 0 {
			o.Emit(envelope.MessagesSnapshot, "", adapt.Fields{}.Raw("messages", jsonx.Value("["+strings.Join(added, ",")+"]")))
			added = nil
		}
	}
	for _, item := range messages {
		message := item.Object()
		id, role, content := message.Text("id"), message.Text("role"), message.Get("content")
		if call, fault := message.Text("toolCallId"), message.Get("error"); role == "tool" {
			if !adapt.HasText(content) && fault != nil {
				content = fault
			}
			switch own := o.Call(call); {
			case call == "" || id != "" && !r.firstSeen("result "+id):
			case own != nil:
				flush()
				o.EndCall(call, "", fault != nil, content, nil)
			default:
				add(adapt.Fields{}.Text("kind", "tool_result").Text("toolCallId", call).Flag("ok", fault == nil).Raw("output", content))
			}
			continue
		}
		if text, _ := adapt.Content(content); text != "" && r.firstSeen(id) {
			add(adapt.Fields{}.Text("id", id).Text("role", role).Text("text", text))
		} else if text != "" {
			r.correct(id, text)
		}
		for _, item := range message.Get("toolCalls").Items() {
			call, function := item.Object().Text("id"), item.Object().Get("function").Object()
			if call != "" && o.Call(call) == nil && r.firstSeen("call "+call) {
				add(adapt.Fields{}.Text("kind", "tool_use").Text("toolCallId", call).Text("name", function.Text("name")).
					Raw("input", readArguments(function.Get("arguments"))))
			}
		}
	}
	flush()
}

// correct replaces a message that this run streamed, if a snapshot has other text for it.
func (r *reader) correct(id, text string) {
	t := r.texts[textKey{adapt.Text, id}]
	if t == nil || !t.ended || t.ID != id || joinStrings(t.content).Text() == text {
		return
	}
	whole := jsonx.String(text)
	t.content = whole[1 : len(whole)-1]
	r.out.Complete(&t.Block, whole)
}
