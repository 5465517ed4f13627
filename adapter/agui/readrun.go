package agui

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/adapt"
	"github.com/agentfold/agentfold/internal/jsonx"
)

func (r *Reader) run(phase string, event jsonx.Object) (err error) {
	o := r.out
	if phase == "STARTED" {
		o.Abandon()
		clear(r.texts)
		clear(r.args)
		clear(r.steps)
		r.input(event.Get("input").Object())
		return nil
	}
	var usage adapt.Usage
	for _, entry := range event.Get("usage").Items() {
		usage = usage.Plus(entry.Object(), "inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens", "reasoningTokens")
	}
	payload := adapt.Fields{}.Raw("usage", usage.JSON())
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

// interrupt makes a durable action: the run ends so that a person can answer, and the next run brings the answer.
func (r *Reader) interrupt(interrupt jsonx.Object) error {
	if err := adapt.Need(interrupt, "an interrupt", "id"); err != nil {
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
	e.ActionID, e.ToolCallID, e.Payload = interrupt.Text("id"), r.callID(interrupt.Text("toolCallId")), request.Append(nil)
	return nil
}

// input starts a run with what its client sent: the history, the results of the client's tools, the answers to
// interrupts, and last the prompt.
func (r *Reader) input(input jsonx.Object) {
	o, messages, resume := r.out, input.Get("messages").Items(), input.Get("resume").Items()
	prompt := len(messages)
	for len(resume) == 0 && prompt > 0 && messages[prompt-1].Object().Text("role") == "user" {
		prompt--
	}
	for _, item := range resume {
		r.resume(item.Object())
	}
	r.merge(messages[:prompt], false)
	for _, item := range messages[prompt:] {
		if message := item.Object(); r.learn(message.Text("id")) {
			o.Submit(message.Text("id"), message.Get("content"))
		}
	}
	o.OpenTurn()
	if state := input.Get("state"); len(state.Object()) > 0 { // the base of this run's deltas
		o.Emit(envelope.StateSnapshot, "", adapt.Fields{}.Raw("state", state))
	}
}

func (r *Reader) resume(entry jsonx.Object) {
	outcome, decision := envelope.ActionResolved, "answer"
	switch approved := entry.Get("payload").Object().Get("approved"); {
	case entry.Text("interruptId") == "":
		return
	case entry.Text("status") == "cancelled":
		outcome, decision = envelope.ActionCancelled, ""
	case approved.True():
		decision = "allow"
	case approved != nil:
		decision = "deny"
	}
	r.out.Emit(outcome, "", adapt.Fields{}.Text("decision", decision).Raw("value", entry.Get("payload"))).ActionID = entry.Text("interruptId")
}

// learn reports whether a message is new to this input.
func (r *Reader) learn(id string) bool {
	known := r.known[id] && id != ""
	r.known[id] = true
	return !known
}

func (r *Reader) snapshot(messages jsonx.Value) error {
	if !messages.IsArray() {
		return errors.New(`MESSAGES_SNAPSHOT needs the list "messages"`)
	}
	r.merge(messages.Items(), true)
	return nil
}

// merge adds what a list of messages holds beyond what was streamed. An earlier input may have published any of it, so
// text goes through messages.snapshot, which the fold checks by id.
func (r *Reader) merge(items []jsonx.Value, duringRun bool) {
	o := r.out
	messages := make([]jsonx.Object, len(items))
	lastUser, lastReply := -1, -1
	for i, item := range items {
		switch messages[i] = item.Object(); messages[i].Text("role") {
		case "user":
			lastUser = i
		case "assistant":
			lastReply = i
		}
	}
	var texts []string
	flush := func() {
		if len(texts) > 0 {
			o.Emit(envelope.MessagesSnapshot, "", adapt.Fields{}.Raw("messages", jsonx.Value("["+strings.Join(texts, ",")+"]")))
			texts = nil
		}
	}
	unanswered := map[string]jsonx.Object{} // the calls that only the list tells of
	var order []string
	for i, message := range messages {
		id, role := message.Text("id"), message.Text("role")
		if role == "tool" {
			call := message.Text("toolCallId")
			// A result in a list is of the call before it, which need not be the newest one with that id.
			if known := o.Call(call); call != "" && (known == nil || !known.Ended) && r.learn("result "+id) {
				flush()
				r.listedResult(message, unanswered[call], i < lastReply)
			}
			delete(unanswered, call)
			continue
		}
		if text, _ := adapt.Content(message.Get("content")); text != "" && r.learn(id) {
			texts = append(texts, string(adapt.Fields{}.Text("id", id).Text("role", role).Text("text", text).JSON()))
		} else if text != "" && duringRun {
			r.correct(id, text)
		}
		for _, item := range message.Get("toolCalls").Items() {
			if call := item.Object(); call.Text("id") != "" && o.Call(call.Text("id")) == nil {
				unanswered[call.Text("id")] = call.Get("function").Object()
				if r.learn("call "+call.Text("id")) && duringRun && i > lastUser {
					order = append(order, call.Text("id"))
				}
			}
		}
	}
	flush()
	for _, id := range order {
		if function, ok := unanswered[id]; ok && o.Turn != "" {
			o.StartCall(id, function.Text("name"), "", "", readArguments(function.Get("arguments")))
		}
	}
}

// listedResult ends a call with a tool message. Every later run repeats an old one, so its id derives from it alone.
func (r *Reader) listedResult(message, function jsonx.Object, old bool) {
	var about adapt.Fields
	if function != nil {
		about = about.Text("name", function.Text("name")).Raw("input", readArguments(function.Get("arguments")))
	}
	call, fault := message.Text("toolCallId"), message.Get("error")
	old = old && r.out.Call(call) == nil
	output := message.Get("content")
	if !adapt.HasText(output) && fault != nil {
		output = fault
	}
	if e := r.out.EndCall(call, "", fault != nil, output, about); old {
		text, _ := adapt.Content(output)
		e.EventID = "result-" + strconv.FormatUint(xxh3.HashString(message.Text("id")+"\x00"+call+"\x00"+text), 36)
	}
}

// correct replaces a message that this run streamed, if a snapshot has other text for it.
func (r *Reader) correct(id, text string) {
	t := r.texts[readKey{adapt.Text, id}]
	if t == nil || !t.ended || t.ID != id || readJoined(t.sofar).Text() == text {
		return
	}
	whole := jsonx.String(text)
	t.sofar = whole[1 : len(whole)-1]
	r.out.Complete(&t.Block, whole)
}
