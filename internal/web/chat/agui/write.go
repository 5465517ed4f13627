// Package agui turns a session, whoever wrote it, into a run for an AG-UI 1.0 client. It does no I/O.
package agui

import (
	"cmp"
	"maps"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/web/chat/conversation"
	"github.com/agentfold/agentfold/projection"
)

// Writer translates a conversation into one AG-UI run: the history, then all that changes until the followed turn ends
// or a person is asked.
type Writer struct {
	c      *conversation.Conversation
	follow *conversation.Follower
	out    *conversation.Output
	run    Run

	started, drawn bool
	// sent says what the client holds of each item. Subagents go by id, since one id starts only once in a run.
	sent      map[*conversation.Item]*sentItem
	subagents map[string]bool // true while open
}

type sentItem struct {
	open          bool
	length        int
	rewrites      int
	name          string
	input, output string // versions; input is empty until arguments were sent
}

// NewWriter returns a Writer that has sent nothing yet.
func NewWriter(c *conversation.Conversation, goal conversation.Goal, run Run, out *conversation.Output) *Writer {
	return &Writer{c: c, follow: c.Follow(goal), out: out, run: run, subagents: map[string]bool{}}
}

// Write sends what changed in the conversation, and reports whether the run is over.
func (w *Writer) Write() (done bool, err error) {
	w.start()
	if !w.follow.Ready() {
		return false, w.out.Err
	}
	changes := w.c.TakeChanges()
	if !w.drawn || changes.Reset || slices.ContainsFunc(changes.Items, w.outdated) {
		w.writeHistory()
		changes.Items = w.c.Items
	}
	if (changes.State || !w.drawn) && jsonx.Value(w.c.State).Present() {
		w.out.Emit(outEvent{Type: "STATE_SNAPSHOT", Snapshot: w.c.State})
	}
	w.drawn = true
	for _, item := range changes.Items {
		w.writeItem(item)
	}
	for w.follow.Advance() {
	}
	return w.end(), w.out.Err
}

// Fail ends the run with an error.
func (w *Writer) Fail(code, message string) error {
	w.start()
	w.closeItems()
	w.out.Emit(outEvent{Type: "RUN_ERROR", Code: code, Message: message})
	return w.out.Err
}

func (w *Writer) start() {
	if !w.started {
		w.started = true
		w.out.Emit(outEvent{Type: "RUN_STARTED", ThreadID: &w.run.ThreadID, RunID: &w.run.RunID, ProtocolVersion: "1.0"})
	}
}

// outdated reports whether the client holds something of an item that only a snapshot can take back.
func (w *Writer) outdated(item *conversation.Item) bool {
	sent := w.sent[item]
	switch {
	case sent == nil:
		return false
	case item.Kind == conversation.Tool:
		return item.Hidden || sent.name != toolName(item) || sent.output != "" && item.OutputVersion() == ""
	}
	return item.Hidden || sent.rewrites != item.Rewrites
}

func (w *Writer) writeItem(item *conversation.Item) {
	switch {
	case item.Hidden || item.Kind == conversation.Action:
	case item.Kind == conversation.Subagent:
		w.writeSubagent(item)
	case item.Kind == conversation.Tool:
		w.writeTool(item)
	default:
		w.writeText(item)
	}
}

func (w *Writer) writeText(item *conversation.Item) {
	sent, isNew := w.track(item)
	if isNew || len(item.Text) > sent.length || item.Streaming {
		w.setOpen(item, sent, true)
	}
	content := outEvent{Type: "TEXT_MESSAGE_CONTENT", MessageID: item.ID, SubagentRunID: ownerID(item)}
	if item.Kind == conversation.Reasoning {
		content.Type = "REASONING_MESSAGE_CONTENT"
	}
	for content.Delta = range conversation.Pieces(item.Text[sent.length:]) {
		w.out.Emit(content)
	}
	sent.length = len(item.Text)
	w.setOpen(item, sent, item.Streaming)
}

// writeTool sends arguments once they are whole. The client appends them to a call that it has just been told of, and
// replaces those of a call that is opened again.
func (w *Writer) writeTool(item *conversation.Item) {
	sent, isNew := w.track(item)
	if version := inputVersion(item); version != sent.input && version != "" {
		w.setOpen(item, sent, true)
		args := outEvent{Type: "TOOL_CALL_ARGS", ToolCallID: item.ID, SubagentRunID: ownerID(item)}
		for args.Delta = range conversation.Pieces(w.out.InputOf(item)) {
			w.out.Emit(args)
		}
		sent.input = version
		w.setOpen(item, sent, false)
	} else if isNew {
		w.setOpen(item, sent, true)
	}
	if version := item.OutputVersion(); version != sent.output {
		result := w.resultMessage(item)
		w.out.Emit(outEvent{
			Type: "TOOL_CALL_RESULT", MessageID: result.ID, Role: result.Role, ToolCallID: item.ID, Content: result.Content,
			SubagentRunID: result.SubagentRunID, Metadata: result.Metadata,
		})
		sent.output = version
	}
}

func inputVersion(item *conversation.Item) string {
	if !item.HasInput() {
		return ""
	}
	return "=" + item.InputVersion()
}

func (w *Writer) track(item *conversation.Item) (sent *sentItem, isNew bool) {
	if sent = w.sent[item]; sent != nil {
		return sent, false
	}
	sent = &sentItem{rewrites: item.Rewrites}
	if item.Kind == conversation.Tool {
		sent.name = toolName(item)
	}
	if item.Kind == conversation.Reasoning {
		w.run.reasoning = item.ID
	}
	w.sent[item] = sent
	return sent, true
}

func (w *Writer) setOpen(item *conversation.Item, sent *sentItem, open bool) {
	if sent.open == open {
		return
	}
	sent.open = open
	emit := func(kind string, e outEvent) {
		e.Type, e.SubagentRunID = kind, ownerID(item)
		w.out.Emit(e)
	}
	switch message := (outEvent{MessageID: item.ID}); {
	case item.Kind == conversation.Tool && open:
		emit("TOOL_CALL_START", outEvent{ToolCallID: item.ID, ToolCallName: sent.name, ParentMessageID: callMessageID(item)})
	case item.Kind == conversation.Tool:
		emit("TOOL_CALL_END", outEvent{ToolCallID: item.ID})
	case item.Kind == conversation.Reasoning && open:
		emit("REASONING_START", message)
		emit("REASONING_MESSAGE_START", outEvent{MessageID: item.ID, Role: roleOf(item)})
	case item.Kind == conversation.Reasoning:
		emit("REASONING_MESSAGE_END", message)
		emit("REASONING_END", message)
	case open:
		emit("TEXT_MESSAGE_START", outEvent{MessageID: item.ID, Role: roleOf(item)})
	default:
		emit("TEXT_MESSAGE_END", message)
	}
}

func (w *Writer) closeItems() {
	for _, item := range conversation.Select(w.sent, func(sent *sentItem) bool { return sent.open }) {
		w.setOpen(item, w.sent[item], false)
	}
}

func (w *Writer) writeSubagent(item *conversation.Item) {
	node := item.Node
	open, known := w.subagents[item.ID]
	if !known {
		started := outEvent{
			Type: "SUBAGENT_STARTED", SubagentRunID: item.ID, Name: cmp.Or(node.Role, node.Title, item.ID),
			Description: node.Title, ParentSubagentRunID: ownerID(item),
		}
		if item.Call != nil {
			started.ParentToolCallID = item.Call.ID
		}
		w.out.Emit(started)
		open = true
	}
	w.subagents[item.ID] = open && !conversation.Ended(node.Status)
	switch {
	case !open || !conversation.Ended(node.Status):
	case node.Status == projection.Completed:
		w.out.Emit(outEvent{Type: "SUBAGENT_FINISHED", SubagentRunID: item.ID, Result: node.Summary, Outcome: &outOutcome{Type: "success"}})
	default:
		message := cmp.Or(node.Summary, "the subagent ended as "+string(node.Status))
		w.out.Emit(outEvent{Type: "SUBAGENT_ERROR", SubagentRunID: item.ID, Code: string(node.Status), Message: message})
	}
}

// end ends the run if it is over.
func (w *Writer) end() bool {
	outcome, why := w.follow.Outcome()
	asked := w.c.Unanswered()
	// A durable request of an earlier reply holds nothing up, so it waits for the end of this one.
	blocks := func(action *conversation.Item) bool {
		return !action.Action.Durable || action.Message == w.follow.Reply()
	}
	if outcome == conversation.Open && !slices.ContainsFunc(asked, blocks) {
		return false
	}
	// Only RUN_FINISHED can carry interrupts, so a durable request that outlives a failure comes ahead of the error.
	code, failed := map[conversation.Outcome]string{conversation.Lost: "runtime_lost", conversation.Failed: "turn_failed"}[outcome]
	if !failed || len(asked) > 0 {
		w.finish(asked, outcome == conversation.Canceled)
	}
	if failed {
		_ = w.Fail(code, why) // w.out keeps the error
	}
	return true
}

func (w *Writer) finish(asked []*conversation.Item, canceled bool) {
	result := &outOutcome{Type: "success"}
	if canceled {
		result.Type = "cancelled"
	}
	for _, action := range asked {
		result.Type, result.Interrupts = "interrupt", append(result.Interrupts, interruptOf(action))
	}
	w.closeItems()
	// No subagent may outlast its run. One that goes on is suspended, and the next run starts it again.
	for _, id := range slices.Sorted(maps.Keys(w.subagents)) {
		if w.subagents[id] {
			suspended := &outOutcome{Type: "suspended"}
			for _, interrupt := range result.Interrupts {
				if interrupt.SubagentRunID == id {
					suspended.InterruptIDs = append(suspended.InterruptIDs, interrupt.ID)
				}
			}
			w.out.Emit(outEvent{Type: "SUBAGENT_FINISHED", SubagentRunID: id, Outcome: suspended})
		}
	}
	finished := outEvent{Type: "RUN_FINISHED", ThreadID: &w.run.ThreadID, RunID: &w.run.RunID, Outcome: result}
	if turn := w.follow.Turn(); turn != nil && turn.Usage != (projection.Usage{}) {
		u := turn.Usage
		input := u.InputTokens + u.CacheReadTokens + u.CacheWriteTokens // in AG-UI, the cache's tokens are part of the input
		finished.Usage = []outUsage{{input, u.OutputTokens, u.ReasoningTokens, u.CacheReadTokens, u.CacheWriteTokens}}
	}
	w.out.Emit(finished)
}

func interruptOf(action *conversation.Item) outInterrupt {
	interrupt := outInterrupt{
		ID: action.ID, Reason: "input_required", Message: action.Question(), SubagentRunID: ownerID(action),
		Metadata: &outMetadata{outFacts{ActionType: action.Action.ActionType, Request: action.Action.Request}},
	}
	if action.Call != nil {
		interrupt.ToolCallID = action.Call.ID
	}
	if schema := jsonx.Value(action.Action.Request).Object().Get("responseSchema"); schema.IsObject() {
		interrupt.ResponseSchema = []byte(schema)
	}
	if action.IsApproval() {
		interrupt.Reason, interrupt.ResponseSchema = "confirmation", approvalSchema
		if action.Call != nil {
			interrupt.Reason = "tool_call"
		}
	}
	return interrupt
}

func ownerID(item *conversation.Item) string {
	if item.Subagent == nil {
		return ""
	}
	return item.Subagent.ID
}
