package envelope

import (
	"cmp"
	"strings"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// The agent:event types whose payloads hold credentials.
const (
	deviceStatus   = "device_status"
	pendingDevices = "pending_devices"
)

var jsonTrue = jsonx.Value("true")

func (d *Decoder) isAgentEvent() bool {
	if d.event.unknown.Get("seq", "instanceId").Present() {
		return true
	}
	return d.event.unknown.Get("ts").Present() && agentTypes[d.event.Type] != nil
}

// readAgentEvent reads the agent:event shape. One event gives one canonical event.
func (d *Decoder) readAgentEvent() error {
	e := &d.event
	e.SchemaVersion = AgentEventSchema
	err := cmp.Or(e.takeID("instanceId", &e.RuntimeID), e.takeTime("ts"))
	server := e.Epoch == EpochLabel("server")
	if server {
		e.Epoch = Epoch{}
	}
	// Transient events repeat their neighbour's number, and the server's all have 0.
	if seq, ok := e.take("seq"); ok && !server && !e.unknown.Get("transient").True() {
		err = cmp.Or(err, e.setSequence(seq))
	}
	translate := agentTypes[e.Type]
	if translate == nil {
		return err
	}
	d.redacted = e.Type == deviceStatus || e.Type == pendingDevices
	payload := jsonx.Value(e.Payload).Object()
	e.SubagentID = cmp.Or(e.SubagentID, payload.Text("parentToolUseId"))
	e.Payload = translate(e, payload).Append(nil)
	for _, f := range idFields {
		err = cmp.Or(err, checkID(f.name, *f.of(e)))
	}
	return err
}

// A translation sets the canonical type and ids of an agent:event and returns its canonical payload.
type translation func(e *Event, payload jsonx.Object) jsonx.Object

var agentTypes = map[string]translation{
	"text_delta":               agentDelta(ModelDelta),
	"thinking_delta":           agentDelta(ReasoningDelta),
	"result":                   agentResult,
	"tool_use":                 agentToolUse,
	"tool_result":              agentToolResult,
	"permission_request":       agentRequest("tool_confirmation"),
	"question":                 agentRequest("ask_user"),
	"request_resolved":         agentResolution,
	"init":                     agentType(SessionUpdated),
	"system":                   agentSystem,
	"error":                    agentError,
	"user_message":             agentPrompt,
	"status_line":              agentType(MetricsChanged),
	"permission_mode":          agentSessionField("permissionMode", "mode"),
	"effort_mode":              agentSessionField("effort", "level"),
	"models":                   agentSessionField("models", "models"),
	"mirror_state":             agentSessionField("mirror", ""),
	"worktree_status":          agentSessionField("worktree", ""),
	"task_notification":        agentTaskEnd,
	"task_progress":            agentType(TasksSnapshot),
	"background_tasks_changed": agentType(TasksSnapshot),
	"api_retry":                agentRetry,
	"history_append":           agentType(MessagesSnapshot),
	"instances":                agentNotice,
	"session_log":              agentNotice,
	deviceStatus:               agentSecret,
	pendingDevices:             agentSecret,
}

func agentType(canonical string) translation {
	return func(e *Event, payload jsonx.Object) jsonx.Object {
		e.Type = canonical
		return payload
	}
}

func agentDelta(canonical string) translation {
	return func(e *Event, payload jsonx.Object) jsonx.Object {
		e.Type = canonical
		if e.SubagentID != "" { // each chunk of a subagent has a message id of its own
			return payload.Set("messageId", nil)
		}
		return payload
	}
}

// agentSessionField keeps one member of the payload, or else all of it, as a field of the session's metadata.
func agentSessionField(name, member string) translation {
	return func(e *Event, payload jsonx.Object) jsonx.Object {
		e.Type = SessionUpdated
		value := jsonx.Value(e.Payload)
		if member != "" {
			value = payload.Get(member)
		}
		if len(value) == 0 {
			value = jsonx.Value("null")
		}
		return jsonx.Object{}.Set(name, value)
	}
}

func agentResult(e *Event, payload jsonx.Object) jsonx.Object {
	switch {
	case payload.Get("interrupted").True():
		e.Type = TurnCanceled
	case payload.Get("isError").True():
		e.Type = TurnFailed
		if errs := payload.Get("errors").Items(); len(errs) > 0 {
			e.Detail = errs[0].Text()
		}
	default:
		e.Type = TurnCompleted
	}
	return rename(rename(payload, "costUsd", "totalCostUsd"), "terminalReason", "stopReason")
}

func rename(payload jsonx.Object, from, to string) jsonx.Object {
	if value := payload.Get(from); value != nil {
		return payload.Set(from, nil).Set(to, value)
	}
	return payload
}

func agentToolUse(e *Event, payload jsonx.Object) jsonx.Object {
	e.Type, e.ToolCallID = ToolStarted, payload.Text("toolUseId")
	// The summary is the input as JSON text, unless it was cut short.
	if input := payload.Get("inputSummary").Bytes(); jsonx.Value(input).IsObject() && checkDepth(input) == nil && jsonx.Valid(input) {
		return payload.Set("inputSummary", nil).Set("input", input)
	}
	return rename(payload, "inputSummary", "input")
}

func agentToolResult(e *Event, payload jsonx.Object) jsonx.Object {
	e.Type, e.ToolCallID = ToolResult, payload.Text("toolUseId")
	if ok := payload.Get("ok"); ok != nil && !ok.True() && payload.Text("denyKind") != "answered" {
		e.Type = ToolFailed
	}
	return rename(payload, "outputSummary", "output")
}

func agentRequest(actionType string) translation {
	return func(e *Event, payload jsonx.Object) jsonx.Object {
		e.Type, e.ActionID = ActionRequired, payload.Text("requestId")
		// A request has the id of its tool call, and a question that id and its index.
		e.ToolCallID, _, _ = strings.Cut(e.ActionID, "#")
		return payload.Set("actionType", jsonx.String(actionType))
	}
}

func agentResolution(e *Event, payload jsonx.Object) jsonx.Object {
	e.ActionID = payload.Text("requestId")
	if !strings.Contains(e.ActionID, "#") {
		e.ToolCallID = e.ActionID // a group of questions is resolved under the id of its tool call
	}
	switch payload.Text("outcome") {
	case "expired":
		e.Type = ActionExpired
	case "aborted":
		e.Type = ActionCancelled
	default:
		e.Type = ActionResolved
	}
	return rename(payload, "outcome", "decision")
}

func agentSystem(e *Event, payload jsonx.Object) jsonx.Object {
	switch kind, level := payload.Text("kind"), payload.Text("level"); {
	case kind == "interrupted":
		e.Type = TurnCanceled
	case kind == "compact_boundary":
		e.Type = HistoryCompacted
	case level == "warning" || level == "error":
		e.Type = RuntimeWarning
	default:
		e.Type = RuntimeNotice
	}
	return payload
}

func agentError(e *Event, payload jsonx.Object) jsonx.Object {
	e.Type = RuntimeError
	if !e.Sequenced() { // the server's reply to one client's request
		e.Type = RuntimeWarning
	}
	return payload
}

func agentRetry(e *Event, payload jsonx.Object) jsonx.Object {
	e.Type, e.Title = RuntimeWarning, "Retrying the model request"
	return payload
}

// agentPrompt also starts the turn: this shape has no event for that.
func agentPrompt(e *Event, payload jsonx.Object) jsonx.Object {
	e.Type, e.Status = TurnSubmitted, "running"
	return rename(payload, "clientMessageId", "messageId")
}

func agentTaskEnd(e *Event, payload jsonx.Object) jsonx.Object {
	e.TaskID = payload.Text("taskId")
	switch payload.Text("status") {
	case "completed", "success", "done":
		e.Type = TaskCompleted
	case "failed", "error":
		e.Type = TaskFailed
	case "stopped", "killed", "cancelled", "canceled":
		e.Type = TaskCancelled
	default:
		e.Type = TaskUpdated
	}
	return payload
}

func agentNotice(e *Event, payload jsonx.Object) jsonx.Object {
	e.Type, e.Title = RuntimeNotice, e.Type
	return payload
}

func agentSecret(e *Event, _ jsonx.Object) jsonx.Object {
	e.PayloadRef = ""
	return agentNotice(e, jsonx.Object{}.Set("redacted", jsonTrue))
}
