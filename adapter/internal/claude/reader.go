// Package claude reads Claude Code's stream-json output and its on-disk transcripts.
package claude

import (
	"cmp"
	"strings"
	"time"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Format is --format claude.
var Format = &adapt.Format{Name: "claude", Title: "Claude Code output", Recognize: recognize, NewReader: newReader}

// InboxPrefix starts the uuid of every prompt from an inbox, so that the reader recognizes its echo. It cannot start a
// random uuid, which has the version 4 where this has 8.
const InboxPrefix = "a9e47f01-d000-8"

func fromInbox(uuid string) bool { return strings.HasPrefix(uuid, InboxPrefix) }

func recognize(line jsonx.Object) bool {
	switch line.Text("type") {
	case "stream_event":
		return line.Get("event").IsObject()
	case "assistant", "user":
		return line.Get("message").IsObject()
	case "system", "result":
		return line.Get("subtype", "parentUuid", "is_error") != nil
	case "control_request", "control_response", "control_cancel_request", "rate_limit_event", "tool_progress",
		"file-history-snapshot", "queue-operation":
		return true
	case "summary":
		return line.Get("leafUuid") != nil
	}
	return false
}

// reader translates one input: the output of one process, or one transcript.
type reader struct {
	out   *adapt.Output
	lines int
	facts map[string]string // the session's facts as last published

	streams    map[string]*stream // by subagent; "" is the main agent
	agents     agents
	requests   map[string]request // pending, by request id
	process    process
	lastTime   time.Time // of the latest line that had a time
	turn       turn
	transcript transcript
}

// turn is what is known of the open turn.
type turn struct {
	hasText     bool                // the main agent has written text
	interrupted bool                // by the user
	lines       map[string][]*block // by the uuid of their line, which a later line may withdraw
}

func newReader(out *adapt.Output) adapt.Reader {
	return &reader{
		out: out, facts: map[string]string{}, streams: map[string]*stream{}, requests: map[string]request{},
		agents:     agents{byCall: map[string]*task{}, byTask: map[string]*task{}, commands: map[string]string{}},
		turn:       turn{lines: map[string][]*block{}},
		transcript: transcript{counted: map[string]adapt.Usage{}, seen: map[string]bool{}, sidechains: map[string]string{}},
	}
}

// Opening holds the lines before a run's first output, up to one with a uuid of its own. An input's very first line is
// held in spite of its uuid, unless a prompt waits to be shown.
func (r *reader) Opening(line jsonx.Object) bool {
	r.lines++
	kind, subtype := line.Text("type"), line.Text("subtype")
	switch {
	case r.out.Turn != "", adapt.LooksRandom(line.Get("uuid")) && (r.lines > 1 || r.out.Prompt != ""):
		return false
	case kind == "system" && (subtype == "init" || subtype == "status"):
		return true
	}
	return r.out.LastTurn == "" && len(r.agents.byCall) == 0 && !strings.HasPrefix(subtype, "task_") &&
		kind != "assistant" && kind != "user" && kind != "stream_event" && kind != "result" && kind != "control_request"
}

// Read translates one line.
func (r *reader) Read(line jsonx.Object) error {
	o, kind := r.out, line.Text("type")
	if kind == "stream_event" {
		subagent := r.ownerOrOpenTurn(line)
		r.abandon(line.Get("abandoned_blocks").Object(), subagent)
		return r.streamEvent(line.Get("event").Object(), subagent)
	}
	if o.Time = adapt.ReadTime(line.Get("timestamp", "written_at")); !o.Time.IsZero() {
		r.lastTime = o.Time
	}
	if isTranscript(line) {
		return r.readTranscript(kind, line)
	}
	switch kind {
	case "assistant":
		return r.assistant(line, r.ownerOrOpenTurn(line))
	case "user":
		return r.user(line, r.owner(line))
	case "result":
		r.result(line)
	case "system":
		r.system(line)
	case "control_request":
		return r.request(line)
	case "control_response", "control_cancel_request":
		r.endRequest(line)
	case "command_lifecycle":
		r.process.queues = true
	case "tool_progress":
		r.allowed(line.Text("tool_use_id"))
	case "rate_limit_event":
		if info := line.Get("rate_limit_info").Object(); info.Text("status") == "rejected" {
			r.warn("rate_limit", "Rate limit reached", info.Text("rateLimitType"))
		}
	case "conversation_reset":
		o.Emit(envelope.RuntimeNotice, "", adapt.Fields{}.Text("message", "The model's context was cleared."))
	default:
		r.title(kind, line)
	}
	return nil
}

// ownerOrOpenTurn returns the subagent that a line belongs to. For the main agent it opens the turn and returns "".
func (r *reader) ownerOrOpenTurn(line jsonx.Object) string {
	subagent := r.owner(line)
	if subagent == "" {
		r.out.OpenTurn()
	}
	return subagent
}

// setFacts publishes those of the line's members that have changed. Names come in pairs: the fact, then the member.
func (r *reader) setFacts(line jsonx.Object, names ...string) {
	var changed adapt.Fields
	for i := 0; i < len(names); i += 2 {
		if text := line.Text(names[i+1]); text != "" && r.facts[names[i]] != text {
			r.facts[names[i]] = text
			changed = changed.Text(names[i], text)
		}
	}
	if changed != nil {
		r.out.Emit(envelope.SessionUpdated, "", changed)
	}
}

func (r *reader) warn(code, title, message string) {
	r.out.Emit(envelope.RuntimeWarning, "", adapt.Fields{}.Text("code", code).Text("message", cmp.Or(message, title))).Title = title
}

func (r *reader) system(line jsonx.Object) {
	o := r.out
	switch subtype := line.Text("subtype"); subtype {
	case "init":
		r.init(line)
	case "status":
		r.setFacts(line, "permissionMode", "permissionMode")
		if line.Text("status") == "requesting" && o.Turn != "" {
			o.Emit(envelope.ModelRequested, "", nil)
		}
	case "api_retry", "api_error":
		r.warn("api_retry", "Retrying the model request", line.Text("error"))
	case "compact_boundary":
		o.Emit(envelope.HistoryCompacted, "", adapt.Fields{}.Raw("metadata", line.Get("compact_metadata", "compactMetadata")))
	case "task_started", "task_progress", "task_updated", "task_notification":
		r.task(subtype, line)
	case "permission_denied":
		o.Emit(envelope.PermissionDenied, "", adapt.Fields{}.Text("reasonCode", line.Text("decision_reason_type")).
			Text("message", line.Text("message"))).ToolCallID = o.CallID(line.Text("tool_use_id"))
	case "model_refusal_fallback":
		r.retractLines(line.Get("retracted_message_uuids"))
	case "local_command_output", "informational":
		if line.Text("level") == "warning" {
			r.warn("warning", "Warning", line.Text("content"))
		} else {
			o.Emit(envelope.RuntimeNotice, "", adapt.Fields{}.Text("message", line.Text("content")))
		}
	}
}

// user reads tool results and prompts. A subagent's text is its own prompt or comes from its tools, and is never the user's.
func (r *reader) user(line jsonx.Object, subagent string) error {
	content := line.Get("message").Object().Get("content")
	if !content.IsArray() && !content.IsString() {
		return adapt.RequireText(nil, "a user line", "message.content")
	}
	results := false
	for _, item := range content.Items() {
		if block := item.Object(); block.Text("type") == "tool_result" {
			results = true
			if err := r.toolResult(block, line, subagent); err != nil {
				return err
			}
		}
	}
	if !results && subagent == "" {
		r.userText(line, content)
	}
	return nil
}

func (r *reader) toolResult(block, line jsonx.Object, subagent string) error {
	if err := adapt.RequireText(block, "a tool result", "tool_use_id"); err != nil {
		return err
	}
	id, content := block.Text("tool_use_id"), block.Get("content")
	failed := block.Get("is_error").True() || strings.HasSuffix(content.Object().Text("type"), "_error")
	if subagent == "" && r.out.LastTurn == "" {
		r.out.OpenTurn()
	}
	r.agentResult(id, failed, line)
	r.shellResult(id, line)
	r.closeRequests(id)
	r.out.EndCall(id, subagent, failed, content, nil)
	return nil
}

func (r *reader) endTurn(outcome string, payload adapt.Fields) {
	r.out.EndTurn(outcome, payload)
	delete(r.streams, "")
	clear(r.agents.commands)
	for id, pending := range r.requests {
		if pending.subagent == "" {
			delete(r.requests, id)
		}
	}
	r.turn = turn{lines: map[string][]*block{}}
}
