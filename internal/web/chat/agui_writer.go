package chat

import (
	"cmp"
	"maps"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

// aguiWriter translates a conversation into one AG-UI run: the history, then all that changes until the followed turn ends
// or a person is asked.
type aguiWriter struct {
	response
	started   bool
	unmarked  []*chatItem     // the prompts that the client holds, and that have had no reply
	lastEvent int64           // the Order of the last CUSTOM event
	subagents map[string]bool // true while open; by id, since an id starts only once in a run
}

// NewAGUIWriter returns a Writer for AG-UI 1.0.
func NewAGUIWriter(c *Conversation, plan *Plan, out *Output) Writer {
	w := &aguiWriter{response: newResponse(c, plan, out), subagents: map[string]bool{}}
	if plan.request.Wait == nil { // a run of a session in which nothing was said yet would show nothing
		w.follow.wait = len(c.groups) == 0
	}
	return w
}

func (w *aguiWriter) Write() (done bool, err error) {
	w.start()
	if !w.follow.isReady() {
		return false, w.out.err
	}
	changes := w.c.takeChanges()
	first := w.sent == nil // until the history has been written
	if first || changes.Reset || slices.ContainsFunc(changes.Items, w.outdated) {
		w.writeHistory()
		changes.Items = w.c.ordered
	}
	if (changes.State || first) && jsonx.Value(w.c.appState).Present() {
		w.out.emit(aguiEvent{Type: "STATE_SNAPSHOT", Snapshot: w.c.appState})
	}
	for _, item := range changes.Items {
		switch {
		case item.Hidden || item.Kind == kindAction || item.onlyFiles():
		case item.isActivity():
			w.writeCustom(item, first)
		case item.Kind == kindSubagent:
			w.writeSubagent(item)
		case item.Kind == kindTool:
			w.writeTool(item)
		default:
			w.writeText(item)
		}
	}
	w.markAnswered()
	for w.follow.advance() {
	}
	return w.end(), w.out.err
}

func (w *aguiWriter) Fail(code, message string) {
	w.start()
	w.closeAll(w.setOpen)
	w.out.emit(aguiEvent{Type: "RUN_ERROR", Code: code, Message: message})
}

func (w *aguiWriter) start() {
	if !w.started {
		w.started = true
		w.out.emit(aguiEvent{Type: "RUN_STARTED", ThreadID: &w.request.threadID, RunID: &w.request.runID, ProtocolVersion: "1.0"})
	}
}

// outdated reports whether the client holds something of an item that only a snapshot can take back.
func (w *aguiWriter) outdated(item *chatItem) bool {
	sent := w.sent[item]
	switch {
	case sent == nil: // no event brings a prompt's files
		return item.isUserPrompt() && len(item.Files) > 0
	case item.Kind == kindTool:
		return item.Hidden || sent.name != toolName(item) || sent.output != "" && item.outputVersion() == ""
	}
	return item.Hidden || sent.rewrites != item.Rewrites
}

func (w *aguiWriter) writeText(item *chatItem) {
	sent, isNew := w.track(item)
	if isNew && item.isUserPrompt() {
		w.unmarked = append(w.unmarked, item)
	}
	if isNew || len(item.Text) > sent.length || item.Streaming {
		w.setOpen(item, sent, true)
	}
	content := aguiEvent{Type: "TEXT_MESSAGE_CONTENT", MessageID: item.ID, SubagentRunID: subagentID(item)}
	if item.Kind == kindReasoning {
		content.Type = "REASONING_MESSAGE_CONTENT"
	}
	for content.Delta = range splitText(item.Text[sent.length:]) {
		w.out.emit(content)
	}
	sent.length = len(item.Text)
	w.setOpen(item, sent, item.Streaming)
}

// writeTool sends arguments once they are whole. The client appends them to a call that it has just been told of, and
// replaces those of a call that is opened again.
func (w *aguiWriter) writeTool(item *chatItem) {
	sent, isNew := w.track(item)
	if version := wholeInputVersion(item); version != sent.input && version != "" {
		w.setOpen(item, sent, true)
		args := aguiEvent{Type: "TOOL_CALL_ARGS", ToolCallID: item.ID, SubagentRunID: subagentID(item)}
		for args.Delta = range splitText(w.out.inputOf(item)) {
			w.out.emit(args)
		}
		sent.input = version
		w.setOpen(item, sent, false)
	} else if isNew {
		w.setOpen(item, sent, true)
	}
	if version := item.outputVersion(); version != sent.output {
		result := w.resultMessage(item)
		w.out.emit(aguiEvent{
			Type: "TOOL_CALL_RESULT", MessageID: result.ID, Role: result.Role, ToolCallID: item.ID, Content: result.Content,
			SubagentRunID: result.SubagentRunID, Metadata: result.Metadata,
		})
		sent.output = version
	}
}

// wholeInputVersion is empty until a call's arguments are whole, and changes when they do.
func wholeInputVersion(item *chatItem) string {
	if !item.hasInput() {
		return ""
	}
	return "=" + item.inputVersion()
}

// track also notes what a later snapshot needs to know of a new item.
func (w *aguiWriter) track(item *chatItem) (sent *sentItem, isNew bool) {
	if sent, isNew = w.response.track(item); isNew && item.Kind == kindTool {
		sent.name = toolName(item)
	} else if isNew && item.Kind == kindReasoning {
		w.request.reasoningID = item.ID
	}
	return sent, isNew
}

func (w *aguiWriter) setOpen(item *chatItem, sent *sentItem, open bool) {
	if sent.open == open {
		return
	}
	sent.open = open
	emit := func(kind string, e aguiEvent) {
		e.Type, e.SubagentRunID = kind, subagentID(item)
		w.out.emit(e)
	}
	switch message := (aguiEvent{MessageID: item.ID}); {
	case item.Kind == kindTool && open:
		emit("TOOL_CALL_START", aguiEvent{ToolCallID: item.ID, ToolCallName: sent.name, ParentMessageID: callMessageID(item)})
	case item.Kind == kindTool:
		emit("TOOL_CALL_END", aguiEvent{ToolCallID: item.ID})
	case item.Kind == kindReasoning && open:
		emit("REASONING_START", message)
		emit("REASONING_MESSAGE_START", aguiEvent{MessageID: item.ID, Role: aguiRole(item)})
	case item.Kind == kindReasoning:
		emit("REASONING_MESSAGE_END", message)
		emit("REASONING_END", message)
	case open:
		emit("TEXT_MESSAGE_START", aguiEvent{MessageID: item.ID, Role: aguiRole(item)})
	case item.Kind == kindText:
		emit("TEXT_MESSAGE_END", aguiEvent{MessageID: item.ID, Metadata: textFacts(item)})
	default:
		emit("TEXT_MESSAGE_END", message)
	}
}

func (w *aguiWriter) writeSubagent(item *chatItem) {
	node := item.Node
	open, known := w.subagents[item.ID]
	if !known {
		started := aguiEvent{
			Type: "SUBAGENT_STARTED", SubagentRunID: item.ID, Name: cmp.Or(node.Role, node.Title, item.ID),
			Description: node.Title, ParentSubagentRunID: subagentID(item),
		}
		if item.Call != nil {
			started.ParentToolCallID = item.Call.ID
		}
		w.out.emit(started)
		open = true
	}
	w.subagents[item.ID] = open && !hasEnded(node.Status)
	switch {
	case !open || !hasEnded(node.Status):
	case node.Status == projection.Completed:
		w.out.emit(aguiEvent{Type: "SUBAGENT_FINISHED", SubagentRunID: item.ID, Result: node.Summary, Outcome: &aguiOutcome{Type: "success"}})
	default:
		message := cmp.Or(node.Summary, "the subagent ended as "+string(node.Status))
		w.out.emit(aguiEvent{Type: "SUBAGENT_ERROR", SubagentRunID: item.ID, Code: string(node.Status), Message: message})
	}
}

// end ends the run if it is over.
func (w *aguiWriter) end() bool {
	outcome, why := w.follow.outcome()
	asked := slices.DeleteFunc(w.c.unanswered(), func(action *chatItem) bool { return w.c.supersedes(w.follow.plan, action) })
	// A durable request of an earlier reply holds nothing up, so it waits for the end of this one.
	blocks := func(action *chatItem) bool {
		return !action.Action.Durable || action.Message == w.follow.reply()
	}
	if outcome == projection.Running && !slices.ContainsFunc(asked, blocks) {
		return false
	}
	// Only RUN_FINISHED can carry interrupts, so a durable request that outlives a failure comes ahead of the error.
	code, failed := map[projection.Status]string{projection.Stale: "runtime_lost", projection.Failed: "turn_failed"}[outcome]
	if !failed || len(asked) > 0 {
		w.finish(asked, outcome == projection.Canceled)
	}
	if failed {
		w.Fail(code, why)
	}
	return true
}

func (w *aguiWriter) finish(asked []*chatItem, canceled bool) {
	result := &aguiOutcome{Type: "success"}
	if canceled {
		result.Type = "cancelled"
	}
	var calls []string
	for _, action := range asked {
		if action.isDelegation() {
			calls = append(calls, action.Call.ID)
		} else {
			result.Type, result.Interrupts = "interrupt", append(result.Interrupts, interruptOf(action))
		}
	}
	if result.Type == "success" {
		result.PendingCalls = calls
	}
	w.closeAll(w.setOpen)
	// No subagent may outlast its run. One that goes on is suspended, and the next run starts it again.
	for _, id := range slices.Sorted(maps.Keys(w.subagents)) {
		if w.subagents[id] {
			suspended := &aguiOutcome{Type: "suspended"}
			for _, interrupt := range result.Interrupts {
				if interrupt.SubagentRunID == id {
					suspended.InterruptIDs = append(suspended.InterruptIDs, interrupt.ID)
				}
			}
			w.out.emit(aguiEvent{Type: "SUBAGENT_FINISHED", SubagentRunID: id, Outcome: suspended})
		}
	}
	finished := aguiEvent{Type: "RUN_FINISHED", ThreadID: &w.request.threadID, RunID: &w.request.runID, Outcome: result}
	if turn := w.follow.turn(); turn != nil && turn.Usage != (projection.Usage{}) {
		u := turn.Usage
		input := u.InputTokens + u.CacheReadTokens + u.CacheWriteTokens // in AG-UI, the cache's tokens are part of the input
		finished.Usage = []aguiUsage{{input, u.OutputTokens, u.ReasoningTokens, u.CacheReadTokens, u.CacheWriteTokens}}
	}
	w.out.emit(finished)
}

func interruptOf(action *chatItem) aguiInterrupt {
	interrupt := aguiInterrupt{
		ID: action.ID, Reason: "input_required", Message: action.question(), SubagentRunID: subagentID(action),
		Metadata: &aguiMetadata{Agentfold: aguiFacts{ActionType: action.Action.ActionType, Request: action.Action.Request}},
	}
	if action.Call != nil {
		interrupt.ToolCallID = action.Call.ID
	}
	if schema := jsonx.Value(action.Action.Request).Object().Get("responseSchema"); schema.IsObject() {
		interrupt.ResponseSchema = []byte(schema)
	}
	if action.isApproval() {
		interrupt.Reason, interrupt.ResponseSchema = "confirmation", approvalSchema
		if action.Call != nil {
			interrupt.Reason = "tool_call"
		}
	}
	return interrupt
}

func subagentID(item *chatItem) string {
	if item.Subagent == nil {
		return ""
	}
	return item.Subagent.ID
}
