// Package acp reads the Agent Client Protocol, version 1: what an agent prints, or the messages of both directions.
package acp

import (
	"cmp"
	"errors"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Format is --format acp.
var Format = &adapt.Format{Name: "acp", Title: "the Agent Client Protocol", Recognize: recognize, NewReader: newReader, Untyped: true}

func recognize(line jsonx.Object) bool {
	if line.Get("jsonrpc") == nil {
		return false
	}
	body := line.Get("params", "result").Object()
	return strings.HasPrefix(line.Text("method"), "session/") || body.Get("agentCapabilities", "clientCapabilities", "stopReason", "sessionId") != nil
}

// reader translates one connection. A prompt and its response are a turn. The two sides count their requests apart, so a
// response is known by its shape and not by its id.
type reader struct {
	out     *adapt.Output
	session string
	prompt  string // the id of the request that opened the turn, if the input has it
	ended   bool   // the last turn began with such a request, so output alone does not open the next

	block   *adapt.Block // the text that is streaming
	aside   []byte       // the inside of a JSON string: text outside any turn, until something else comes
	blockOf string       // the agent's id of its message
	said    []byte       // the blocks of a prompt that the agent replays, with commas between them
	replays bool         // the open turn began with such a prompt

	calls    map[string]*call
	requests map[string][]jsonx.Value // the options of each pending request
	cost     float64                  // of the whole session so far
	context  adapt.Fields
}

func newReader(out *adapt.Output) adapt.Reader {
	return &reader{out: out, calls: map[string]*call{}, requests: map[string][]jsonx.Value{}}
}

// Opening holds the handshake, up to the first line with a random session id or with content.
func (r *reader) Opening(line jsonx.Object) bool {
	body := line.Get("params", "result").Object()
	return r.out.LastTurn == "" && !adapt.LooksRandom(body.Get("sessionId")) && body.Get("update", "prompt", "toolCall", "stopReason") == nil
}

// Read translates one message.
func (r *reader) Read(line jsonx.Object) error {
	if line.Get("jsonrpc") == nil {
		return errors.New(`a line needs the member "jsonrpc"`)
	}
	o, id, body := r.out, cmp.Or(line.Text("id"), string(line.Get("id"))), line.Get("params", "result").Object()
	r.session = cmp.Or(body.Text("sessionId"), r.session)
	if r.aside != nil && body.Get("update").Object().Text("sessionUpdate") != "agent_message_chunk" {
		r.showAside()
	}
	switch method, fault := line.Text("method"), line.Get("error").Object(); {
	case method == "session/update":
		return r.update(body.Get("update").Object())
	case method == "session/prompt":
		r.endReplayedTurn()
		o.Submit("", body.Get("prompt"))
		r.prompt = id
	case method == "session/request_permission":
		return r.request(id, body)
	case method != "":
	case body.Get("outcome") != nil:
		r.resolve(id, body.Get("outcome").Object().Text("optionId"))
	case body.Get("stopReason") != nil:
		outcome := envelope.TurnCompleted
		if body.Text("stopReason") == "cancelled" {
			outcome = envelope.TurnCanceled
		}
		usage := adapt.Usage{}.Plus(body.Get("usage").Object(), "inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens", "thoughtTokens")
		r.endTurn(outcome, adapt.Fields{}.Text("stopReason", body.Text("stopReason")).Raw("usage", usage.JSON()))
	case fault != nil && (id == r.prompt || r.prompt == "" && (o.Turn != "" || o.Prompt != "")):
		detail := cmp.Or(fault.Get("data").Object().Text("message", "details"), fault.Text("data"))
		r.endTurn(envelope.TurnFailed, adapt.Fields{}.Text("message", strings.TrimSpace(fault.Text("message")+"\n"+detail)))
	case fault == nil && r.prompt == "" && (r.replays || body.Get("sessionId", "modes", "configOptions") != nil): // a session is new, or loaded
		r.endReplayedTurn()
		r.facts(body.Get("modes").Object().Get("currentModeId"), body.Get("configOptions"))
	}
	return nil
}

// End shows the text that nothing has followed.
func (r *reader) End() {
	r.showAside()
	r.submitSaid()
}

func (r *reader) update(update jsonx.Object) error {
	o := r.out
	switch kind := update.Text("sessionUpdate"); kind {
	case "user_message_chunk":
		if content := update.Get("content"); r.prompt == "" && content.IsObject() { // or else it repeats the prompt
			if r.said == nil {
				r.endReplayedTurn()
				r.replays = true
			} else {
				r.said = append(r.said, ',')
			}
			r.said = append(r.said, content...)
		}
	case "agent_message_chunk":
		r.chunk(adapt.Text, update)
	case "agent_thought_chunk":
		r.chunk(adapt.Reasoning, update)
	case "tool_call", "tool_call_update":
		return r.updateCall(update)
	case "plan":
		r.open()
		r.endBlock()
		o.Emit(envelope.PlanFinal, "", adapt.Fields{}.Text("messageId", o.Turn+"-plan").Text("text", planText(update.Get("entries"))).Raw("entries", update.Get("entries")))
	case "usage_update":
		r.context = adapt.Fields{}.Number("contextTokens", adapt.Amount(update.Get("used"))).Number("contextWindow", adapt.Amount(update.Get("size")))
		if cost := update.Get("cost").Object(); cost.Text("currency") == "USD" {
			r.cost = adapt.Amount(cost.Get("amount"))
		}
	case "current_mode_update", "config_option_update":
		r.facts(update.Get("currentModeId"), update.Get("configOptions"))
	case "session_info_update":
		if title := update.Text("title"); title != "" {
			o.Emit(envelope.SessionUpdated, "", adapt.Fields{}.Text("title", title))
		}
	case "":
		return adapt.RequireText(update, "a session/update", "sessionUpdate")
	}
	return nil
}

func planText(entries jsonx.Value) string {
	var lines []string
	for _, item := range entries.Items() {
		box := "- [ ] "
		if item.Object().Text("status") == "completed" {
			box = "- [x] "
		}
		lines = append(lines, box+item.Object().Text("content"))
	}
	return strings.Join(lines, "\n")
}

func (r *reader) facts(mode, options jsonx.Value) {
	facts := adapt.Fields{}.Text("permissionMode", mode.Text())
	for _, item := range options.Items() {
		if option := item.Object(); option.Text("category") == "model" {
			facts = facts.Text("model", option.Text("currentValue"))
		}
	}
	if len(facts) > 0 {
		r.out.Emit(envelope.SessionUpdated, "", facts)
	}
}

// open opens a turn for the agent's output, unless that comes between two prompts.
func (r *reader) open() {
	r.submitSaid()
	if !r.ended {
		r.out.OpenTurn()
	}
}

func (r *reader) submitSaid() {
	if r.said != nil {
		r.out.Submit("", jsonx.Value("["+string(r.said)+"]"))
		r.said = nil
	}
}

func (r *reader) chunk(kind adapt.Kind, update jsonx.Object) {
	content, id := update.Get("content").Object(), update.Text("messageId")
	text := content.Get("text")
	if content.Text("type") == "resource_link" {
		text = jsonx.String("[" + content.Text("name") + "](" + content.Text("uri") + ")")
	}
	if !adapt.HasText(text) {
		return
	}
	if r.open(); r.out.Turn == "" { // no end of a turn would follow, so deltas would leave the session running
		if kind == adapt.Text {
			r.aside = append(r.aside, text[1:len(text)-1]...)
		}
		return
	}
	if r.block == nil || r.block.Kind != kind || id != r.blockOf {
		r.endBlock()
		r.block, r.blockOf = &adapt.Block{Kind: kind}, id
	}
	r.out.Delta(r.block, text)
}

// showAside makes a message of the text that has come between two prompts.
func (r *reader) showAside() {
	if r.aside != nil {
		r.out.Complete(&adapt.Block{Kind: adapt.Text}, jsonx.Value(`"`+string(r.aside)+`"`))
		r.aside = nil
	}
}

func (r *reader) endBlock() {
	if r.block != nil {
		r.out.Complete(r.block, nil)
		r.block = nil
	}
}

// endReplayedTurn ends a turn that an agent has replayed, which has no response.
func (r *reader) endReplayedTurn() {
	if r.submitSaid(); r.prompt != "" {
		r.out.FailOpenTurn()
	} else if r.out.Turn != "" {
		r.endTurn(envelope.TurnCompleted, nil)
	}
}

func (r *reader) endTurn(outcome string, payload adapt.Fields) {
	o := r.out
	if r.submitSaid(); outcome == envelope.TurnCompleted {
		r.endBlock()
	}
	if len(r.context) > 0 {
		o.Emit(envelope.MetricsChanged, "", r.context)
	}
	if r.cost > 0 {
		payload = payload.Number("totalCostUsd", r.cost).Text("totalsOf", r.session)
	}
	o.EndTurn(outcome, payload)
	r.ended, r.prompt, r.block, r.context = r.prompt != "", "", nil, nil
	r.replays = false
	clear(r.calls)
	clear(r.requests)
}
