package chat

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

// maxSnapshotBytes keeps a snapshot well inside the stock client's limit of 10 Mi characters for one frame.
const maxSnapshotBytes = 4 << 20

// writeHistory replaces all that the client holds. The items that one snapshot has no room for are left unsent, and
// follow as ordinary events.
func (w *aguiWriter) writeHistory() {
	w.closeAll(w.setOpen)
	w.sent, w.unmarked = map[*chatItem]*sentItem{}, nil
	messages, size, hasReasoning := []aguiMessage{}, 0, false
	for _, item := range w.c.ordered {
		if item.Hidden || item.Kind == kindAction || item.Kind == kindSubagent || item.isCustomEvent() || item.onlyFiles() {
			continue
		}
		more := w.messagesOf(item)
		if size += len(jsonx.Must(more)); size > maxSnapshotBytes {
			break
		}
		sent, _ := w.track(item)
		if sent.length = len(item.Text); item.Kind == kindTool {
			sent.input, sent.output = wholeInputVersion(item), item.outputVersion()
		} else if item.isActivity() {
			sent.rev = item.revision()
		} else if item.isUserPrompt() && !item.answered() {
			w.unmarked = append(w.unmarked, item)
		}
		messages, hasReasoning = append(messages, more...), hasReasoning || item.Kind == kindReasoning
	}
	// The client keeps its reasoning messages unless a snapshot has one. An empty one makes it let go of those that were
	// retracted or are about to be sent again.
	if i := slices.IndexFunc(w.c.ordered, isReasoning); !hasReasoning && i >= 0 {
		item := w.c.ordered[i]
		messages = append(messages, aguiMessage{ID: item.ID, Role: aguiRole(item), Content: new(""), SubagentRunID: subagentID(item)})
		hasReasoning = true
	} else if !hasReasoning && w.request.reasoningID != "" {
		messages, hasReasoning = append(messages, aguiMessage{ID: w.request.reasoningID, Role: "reasoning", Content: new("")}), true
	}
	// It also keeps the messages that it has in their places, and appends the others.
	if !w.inOrder(messages) {
		clearing := []aguiMessage{}
		if hasReasoning {
			clearing = append(clearing, aguiMessage{ID: "part~", Role: "reasoning", Content: new("")})
		}
		w.out.emit(aguiEvent{Type: "MESSAGES_SNAPSHOT", Messages: clearing, Metadata: ownsActivities})
	}
	w.out.emit(aguiEvent{Type: "MESSAGES_SNAPSHOT", Messages: messages, Metadata: ownsActivities})
	w.request.messageIDs = nil // from here on, it holds them in the order in which they were sent
}

func isReasoning(item *chatItem) bool { return item.Kind == kindReasoning }

// inOrder reports whether the client will have a snapshot's messages in their order. It moves a result to its call.
func (w *aguiWriter) inOrder(messages []aguiMessage) bool {
	place := make(map[string]int, len(messages))
	for _, m := range messages {
		if m.Role != "tool" {
			place[m.ID] = len(place)
		}
	}
	next := 0
	for _, id := range w.request.messageIDs {
		if at, kept := place[id]; kept && at != next {
			return false
		} else if kept {
			next++
		}
	}
	return true
}

func (w *aguiWriter) messagesOf(item *chatItem) []aguiMessage {
	if item.isActivity() {
		return []aguiMessage{w.activityOf(item)}
	}
	if item.Kind != kindTool {
		m := aguiMessage{ID: item.ID, Role: aguiRole(item), Content: new(string(item.Text)), SubagentRunID: subagentID(item), Metadata: textFacts(item)}
		if parts := w.out.mediaParts(item); len(parts) > 0 && m.Role == "user" {
			if len(item.Text) > 0 {
				parts = slices.Insert(parts, 0, any(map[string]string{"type": "text", "text": string(item.Text)}))
			}
			m.Content = parts
		}
		return []aguiMessage{m}
	}
	call := aguiToolCall{ID: item.ID, Type: "function"}
	if call.Function.Name = toolName(item); item.hasInput() {
		call.Function.Arguments = string(w.out.inputOf(item))
	}
	messages := []aguiMessage{{ID: callMessageID(item), Role: "assistant", ToolCalls: []aguiToolCall{call}, SubagentRunID: subagentID(item)}}
	if item.outputVersion() != "" {
		messages = append(messages, w.resultMessage(item))
	}
	return messages
}

// resultPrefix tells the results that the gateway has sent from those that a client adds.
const resultPrefix = "result~"

func textFacts(item *chatItem) *aguiMetadata {
	switch {
	case item.isUserPrompt():
		return &aguiMetadata{Agentfold: aguiFacts{PromptID: item.Part.SourceEventID, Answered: item.answered()}}
	case item.Part.State == projection.Interrupted:
		return &aguiMetadata{Agentfold: aguiFacts{Status: string(projection.Interrupted)}}
	}
	return nil
}

// answered reports whether a prompt has a reply that a client sends back, or has had its turn end badly.
func (it *chatItem) answered() bool {
	g := it.Message.group
	return g.turn != nil && hasEnded(g.turn.Status) && g.turn.Status != projection.Completed ||
		g.reply != nil && slices.ContainsFunc(g.reply.Items, func(item *chatItem) bool {
			return item.Order > it.Order && !item.Hidden && !item.onlyFiles() && (item.Kind == kindText || item.Kind == kindReasoning || item.Kind == kindTool)
		})
}

// markAnswered adds to a prompt's metadata once the client has had its reply. AG-UI has no request to regenerate, and a
// history that ends with a prompt looks the same after a dropped reply as after a dropped connection. The mark tells which.
func (w *aguiWriter) markAnswered() {
	w.unmarked = slices.DeleteFunc(w.unmarked, func(item *chatItem) bool {
		if !item.answered() {
			return false
		}
		w.out.emit(aguiEvent{Type: "TEXT_MESSAGE_START", MessageID: item.ID, Role: item.Role, Metadata: textFacts(item)})
		w.out.emit(aguiEvent{Type: "TEXT_MESSAGE_END", MessageID: item.ID})
		return true
	})
}

func (w *aguiWriter) resultMessage(call *chatItem) aguiMessage {
	return aguiMessage{
		ID: resultPrefix + strconv.FormatInt(call.Order, 10), Role: "tool", ToolCallID: call.ID, SubagentRunID: subagentID(call),
		Content: new(asText(w.out.resultOf(call))), Metadata: &aguiMetadata{Agentfold: aguiFacts{Status: string(call.Tool.Status)}},
	}
}

func callMessageID(call *chatItem) string {
	return "call~" + strconv.FormatInt(call.Order, 10)
}

func toolName(call *chatItem) string { return cmp.Or(call.Tool.Name, "tool") }

func aguiRole(item *chatItem) string {
	switch item.Kind {
	case kindPrompt:
		return item.Role
	case kindReasoning:
		return "reasoning"
	}
	return "assistant"
}
