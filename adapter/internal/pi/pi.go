// Package pi reads the events of the pi coding agent: its JSON and RPC modes, and its session files.
package pi

import (
	"slices"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Format is --format pi.
var Format = &adapt.Format{Name: "pi", Title: "pi events", Recognize: recognize, NewReader: newReader, Identity: identity}

func recognize(record jsonx.Object) bool {
	switch record.Text("type") {
	case "agent_start", "agent_end", "turn_start", "turn_end", "message_update",
		"tool_execution_start", "tool_execution_update", "tool_execution_end", "extension_ui_request":
		return true
	case "message_start", "message_end", "message":
		return record.Get("message").Object().Get("timestamp").Present()
	case "response":
		return record.Get("command").IsString()
	case "session":
		return record.Get("cwd").IsString()
	}
	return false
}

// identity returns the record without the two copies of the whole message that each update carries.
func identity(record jsonx.Object) jsonx.Object {
	if update := record.Get("assistantMessageEvent"); update != nil {
		return update.Object().Set("partial", nil)
	}
	return record
}

// reader translates one input. What pi calls a turn is one model call; a turn here is agent_start to agent_end.
type reader struct {
	out       *adapt.Output
	model     string
	dialogs   []dialog
	executing []string // the calls that are running
	// The assistant message that is streaming, by content index.
	blocks map[int64]*block
	// The open turn so far.
	usage             adapt.Usage
	cost              float64
	stopReason, fault string
	failed            []*block // of a message that ended in an error, which pi may try again
	retrying          bool     // pi has announced another agent_start for this turn
}

type block struct {
	adapt.Block
	call *adapt.Call
	done bool
}

func newReader(out *adapt.Output) adapt.Reader { return &reader{out: out, blocks: map[int64]*block{}} }

var contentTypes = []string{
	"agent_end", "turn_end", "message", "message_update", "message_end", "tool_execution_start", "tool_execution_update", "tool_execution_end",
}

// Opening holds everything up to a run's first message, which has a timestamp. pi has no ids.
func (r *reader) Opening(record jsonx.Object) bool {
	if r.out.Turn != "" {
		return false
	}
	switch record.Text("type") {
	case "agent_start", "turn_start":
		return true
	case "extension_ui_request":
		return r.out.LastTurn == "" && actionTypes[record.Text("method")] == ""
	case "message_start":
		return record.Get("message").Object().Text("role") != "assistant"
	case "response":
		return r.out.LastTurn == "" && record.Get("success").True()
	}
	return r.out.LastTurn == "" && !slices.Contains(contentTypes, record.Text("type"))
}

// Read translates one record.
func (r *reader) Read(record jsonx.Object) error {
	o, kind := r.out, record.Text("type")
	if o.Time = adapt.ReadTime(record.Get("timestamp")); len(r.dialogs) > 0 {
		r.afterDialogs(kind, record)
	}
	if slices.ContainsFunc(record, func(m jsonx.Member) bool { return string(m.Name) == "parentId" }) {
		o.Enter(record.Text("id"), record.Text("parentId"), true)
	}
	switch kind {
	case "extension_ui_request":
		return r.dialog(record)
	case "session_info":
		o.Emit(envelope.SessionUpdated, "", adapt.Fields{}.Raw("title", record.Get("name")))
	case "usage", "branch_summary":
		r.spend(record)
	case "custom_message":
		r.custom(record)
	case "auto_retry_end", "agent_settled":
		if r.retrying && o.Turn != "" { // the retry was called off
			r.endTurn()
		}
		r.retrying = false
	case "session":
		o.StartFile()
		o.Emit(envelope.SessionUpdated, "", adapt.Fields{}.Raw("cwd", record.Get("cwd")))
	case "agent_start":
		if r.retrying {
			o.Retry()
			r.retract()
		} else {
			o.FailOpenTurn()
			r.reset()
		}
		r.retrying = false
		o.OpenTurn()
	case "agent_end":
		if r.retrying = record.Get("willRetry").True() && o.Turn != ""; !r.retrying && (o.Turn != "" || o.LastTurn == "") {
			r.endTurn()
		}
	case "message_start":
		if record.Get("message").Object().Text("role") == "assistant" {
			o.OpenTurn()
			r.interrupt("")
		}
	case "message_update":
		return r.update(record.Get("assistantMessageEvent").Object())
	case "message_end":
		return r.message(record.Get("message").Object())
	case "message": // a session file has no agent_start or agent_end
		message := record.Get("message").Object()
		if message.Text("role") == "assistant" && o.Retry() {
			r.retract()
		}
		err := r.message(message)
		if message.Text("role") == "assistant" && r.stopReason != "toolUse" {
			r.endTurn()
		}
		return err
	case "tool_execution_start", "tool_execution_update", "tool_execution_end":
		if err := adapt.RequireText(record, kind, "toolCallId"); err != nil {
			return err
		}
		r.execution(kind, record)
	case "auto_retry_start":
		r.retrying = true // older versions end the run without saying that they will
		if o.Turn != "" {
			r.retract()
		}
		o.Emit(envelope.RuntimeWarning, "", adapt.Fields{}.Text("code", "api_retry").Raw("message", record.Get("errorMessage"))).
			Title = "Retrying the model request"
	case "auto_compaction_end", "compaction_end", "compaction":
		if !record.Get("aborted").True() && record.Get("errorMessage") == nil {
			o.Emit(envelope.HistoryCompacted, "", nil)
		}
		r.spend(append(record.Get("result").Object(), record...))
	case "response":
		if fault := record.Get("error"); fault != nil {
			o.Emit(envelope.RuntimeWarning, "", adapt.Fields{}.Text("code", "command_failed").Raw("message", fault))
		}
	}
	return nil
}

// End has nothing to add.
func (r *reader) End() {}

func (r *reader) reset() {
	clear(r.blocks)
	*r = reader{out: r.out, model: r.model, blocks: r.blocks, dialogs: r.dialogs}
}

// retract withdraws the text of the attempt that failed.
func (r *reader) retract() {
	r.out.Aside(func() {
		for _, b := range r.failed {
			r.out.Retract(&b.Block, b.call)
		}
	})
	r.failed = nil
}

func readUsage(of jsonx.Object) (adapt.Usage, float64) {
	usage := of.Get("usage").Object()
	return adapt.Usage{}.Plus(usage, "input", "output", "cacheRead", "cacheWrite"), adapt.Amount(usage.Get("cost").Object().Get("total"))
}

// spend counts the model calls that pi makes beside the conversation, such as for a summary.
func (r *reader) spend(record jsonx.Object) {
	usage, cost := readUsage(record)
	r.out.Spend("", usage, cost)
}

// custom shows what an extension has put into the conversation for the person to see.
func (r *reader) custom(message jsonx.Object) {
	if text, _ := adapt.Content(message.Get("content")); message.Get("display").True() {
		r.out.Aside(func() { r.out.Complete(&adapt.Block{Kind: adapt.Text, Role: "system"}, jsonx.String(text)) })
	}
}

func (r *reader) endTurn() {
	outcome := envelope.TurnCompleted
	switch r.stopReason {
	case "error":
		outcome = envelope.TurnFailed
	case "aborted":
		outcome = envelope.TurnCanceled
	}
	r.out.EndTurn(outcome, adapt.Fields{}.Text("stopReason", r.stopReason).Text("message", r.fault).
		Raw("usage", r.usage.JSON()).Number("costUsd", r.cost))
	if r.retrying = false; outcome != envelope.TurnFailed { // a retry goes on from a failure, with its usage
		r.reset()
	}
	clear(r.blocks)
}

func (r *reader) execution(kind string, record jsonx.Object) {
	o, id := r.out, record.Text("toolCallId")
	o.OpenTurn()
	call := o.Call(id)
	if call == nil || call.Ended && kind == "tool_execution_start" {
		call = o.StartCall(id, record.Text("toolName"), "", "", record.Get("args"))
	}
	switch kind {
	case "tool_execution_start":
		o.Input(call, record.Get("args"))
		r.executing = append(r.executing, id)
	case "tool_execution_update":
		if text, _ := adapt.Content(record.Get("partialResult").Object().Get("content")); text != "" {
			o.EmitCall(envelope.ToolProgress, call, adapt.Fields{}.Text("message", adapt.LastLine(text)))
		}
	default:
		r.executing = slices.DeleteFunc(r.executing, func(other string) bool { return other == id })
		output := record.Get("result")
		if content := output.Object().Get("content"); content != nil {
			output = content
		}
		o.EndCall(id, "", record.Get("isError").True(), output, nil)
	}
}
