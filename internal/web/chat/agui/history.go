package agui

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/web/chat/conversation"
)

// maxSnapshotBytes keeps a snapshot well inside the stock client's limit of 10 Mi characters for one frame.
const maxSnapshotBytes = 4 << 20

// writeHistory replaces all that the client holds. The items that one snapshot has no room for are left unsent, and
// follow as ordinary events.
func (w *Writer) writeHistory() {
	w.closeItems()
	w.sent = map[*conversation.Item]*sentItem{}
	messages, size, hasReasoning := []outMessage{}, 0, false
	for _, item := range w.c.Items {
		if item.Hidden || item.Kind == conversation.Action || item.Kind == conversation.Subagent {
			continue
		}
		more := w.messagesOf(item)
		if size += len(jsonx.Must(more)); size > maxSnapshotBytes {
			break
		}
		sent, _ := w.track(item)
		if sent.length = len(item.Text); item.Kind == conversation.Tool {
			sent.input, sent.output = inputVersion(item), item.OutputVersion()
		}
		messages, hasReasoning = append(messages, more...), hasReasoning || item.Kind == conversation.Reasoning
	}
	// The client keeps its reasoning messages unless a snapshot has one. An empty one makes it let go of those that were
	// retracted or are about to be sent again.
	if i := slices.IndexFunc(w.c.Items, isReasoning); !hasReasoning && i >= 0 {
		item := w.c.Items[i]
		messages = append(messages, outMessage{ID: item.ID, Role: roleOf(item), Content: new(""), SubagentRunID: ownerID(item)})
		hasReasoning = true
	} else if !hasReasoning && w.run.reasoning != "" {
		messages, hasReasoning = append(messages, outMessage{ID: w.run.reasoning, Role: "reasoning", Content: new("")}), true
	}
	// It also keeps the messages that it has in their places, and appends the others.
	if !w.inOrder(messages) {
		clearing := []outMessage{}
		if hasReasoning {
			clearing = append(clearing, outMessage{ID: "part~", Role: "reasoning", Content: new("")})
		}
		w.out.Emit(outEvent{Type: "MESSAGES_SNAPSHOT", Messages: clearing})
	}
	w.out.Emit(outEvent{Type: "MESSAGES_SNAPSHOT", Messages: messages})
	w.run.held = nil // from here on, it holds them in the order in which they were sent
}

func isReasoning(item *conversation.Item) bool { return item.Kind == conversation.Reasoning }

// inOrder reports whether the client will have a snapshot's messages in their order. It moves a result to its call.
func (w *Writer) inOrder(messages []outMessage) bool {
	place := make(map[string]int, len(messages))
	for _, m := range messages {
		if m.Role != "tool" {
			place[m.ID] = len(place)
		}
	}
	next := 0
	for _, id := range w.run.held {
		if at, kept := place[id]; kept && at != next {
			return false
		} else if kept {
			next++
		}
	}
	return true
}

func (w *Writer) messagesOf(item *conversation.Item) []outMessage {
	if item.Kind != conversation.Tool {
		return []outMessage{{ID: item.ID, Role: roleOf(item), Content: new(string(item.Text)), SubagentRunID: ownerID(item)}}
	}
	call := outToolCall{ID: item.ID, Type: "function"}
	if call.Function.Name = toolName(item); item.HasInput() {
		call.Function.Arguments = string(w.out.InputOf(item))
	}
	messages := []outMessage{{ID: callMessageID(item), Role: "assistant", ToolCalls: []outToolCall{call}, SubagentRunID: ownerID(item)}}
	if item.OutputVersion() != "" {
		messages = append(messages, w.resultMessage(item))
	}
	return messages
}

func (w *Writer) resultMessage(call *conversation.Item) outMessage {
	return outMessage{
		ID: "result~" + strconv.FormatInt(call.Order, 10), Role: "tool", ToolCallID: call.ID, SubagentRunID: ownerID(call),
		Content: new(conversation.AsText(w.out.ResultOf(call))), Metadata: &outMetadata{outFacts{Status: string(call.Tool.Status)}},
	}
}

func callMessageID(call *conversation.Item) string {
	return "call~" + strconv.FormatInt(call.Order, 10)
}

func toolName(call *conversation.Item) string { return cmp.Or(call.Tool.Name, "tool") }

func roleOf(item *conversation.Item) string {
	switch item.Kind {
	case conversation.Prompt:
		return item.Role
	case conversation.Reasoning:
		return "reasoning"
	}
	return "assistant"
}
