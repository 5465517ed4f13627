package agui

import (
	"cmp"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

func (r *reader) run(phase string, event jsonx.Object) (err error) {
	o := r.out
	if phase == "STARTED" {
		id := event.Text("runId")
		if o.Turn != "" && id == r.runID && adapt.LooksRandom(event.Get("runId")) { // the start is repeated
			return nil
		}
		r.endRun()
		o.FailOpenTurn()
		clear(r.texts)
		clear(r.args)
		clear(r.steps)
		r.runID, r.said, r.made, r.announced = id, nil, nil, nil
		r.input(event.Get("input").Object())
		return nil
	}
	r.endRun()
	payload := adapt.Fields{}.Raw("usage", readUsage(event.Get("usage")).JSON())
	outcome := event.Get("outcome").Object()
	switch how := cmp.Or(outcome.Text("type"), event.Text("outcome")); {
	case phase == "ERROR":
		o.EndRun(envelope.TurnFailed, payload.Text("message", event.Text("message")).Text("code", event.Text("code")))
	case phase != "FINISHED", o.Turn == "" && o.LastTurn != "":
	case how == "cancelled":
		o.EndTurn(envelope.TurnCanceled, payload)
	default:
		err = r.interrupts(outcome.Get("interrupts").Items())
		r.announced = nil
		o.Result(event.Get("result"))
		o.EndTurn(envelope.TurnCompleted, payload.Text("stopReason", how).Raw("result", event.Get("result")))
	}
	return err
}

// endRun gives the calls that the run has left without a result the one that its client sent.
func (r *reader) endRun() {
	r.out.Aside(func() { r.merge(r.placeholders, false) })
	r.placeholders = nil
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
	r.merge(messages[:prompt], len(resume) > 0)
	o.HistoryFollows = len(messages) == 0 || o.Prompt != ""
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
