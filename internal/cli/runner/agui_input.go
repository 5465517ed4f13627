package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

type aguiMessage struct {
	ID         string   `json:"id"`
	Role       string   `json:"role"`
	Content    any      `json:"content,omitzero"`
	ToolCalls  []object `json:"toolCalls,omitempty"`
	ToolCallID string   `json:"toolCallId,omitempty"`
	Error      string   `json:"error,omitempty"`
}

// aguiMessages returns the history and the prompt, under ids that are the same in every run.
func aguiMessages(past *past, prompt input) (messages []aguiMessage) {
	history := past.history
	if prompt.Kind == envelope.InboxPrompt {
		id := jsonx.Value(prompt.Payload).Object().Text("messageId")
		history = append(history, client.Message{ID: id, Role: "user", TurnID: prompt.TurnID, Text: prompt.Text})
	}
	used := map[string]bool{"": true}
	for i, m := range history {
		message := aguiMessage{ID: m.ID, Role: m.Role, Content: m.Text, ToolCallID: m.ToolCallID}
		if used[message.ID] {
			message.ID = m.TurnID + "-" + strconv.Itoa(i)
		}
		used[message.ID] = true
		for _, call := range m.ToolCalls {
			function := object{"name": call.Name, "arguments": cmp.Or(string(call.Input), "{}")}
			message.ToolCalls = append(message.ToolCalls, object{"id": call.ID, "type": "function", "function": function})
		}
		switch m.Role {
		case "tool":
			output := string(m.Output)
			if value := jsonx.Value(m.Output); value.IsString() {
				output = value.Text()
			}
			if message.Content = output; m.IsError {
				message.Error = output
			}
		case "user":
			files := prompt.files
			if i < len(past.history) {
				files = past.files(m)
			}
			if len(files) > 0 {
				message.Content, _ = promptBlocks(input{&envelope.InboxItem{Text: m.Text}, files}, nil, aguiBlock) // it takes any file
			}
		}
		messages = append(messages, message)
	}
	return messages
}

func aguiBlock(f file) object {
	source := object{"type": "data", "value": f.Data, "mimeType": f.MediaType}
	if f.URL != "" {
		source["type"], source["value"] = "url", f.URL
	}
	kind, _, _ := strings.Cut(f.MediaType, "/")
	if kind != "image" && kind != "audio" && kind != "video" {
		kind = "document"
	}
	return object{"type": kind, "source": source}
}

// addMetadata sets the members of a run's input that the metadata of its turn's prompt gives. A run that resumes the turn
// gets them from the inbox, since the state must not show them, and keeps the shared state that the last run left.
func addMetadata(ctx context.Context, body object, backend Backend, item *envelope.InboxItem) error {
	payload, names := item.Payload, []string{"tools", "context", "forwardedProps"}
	if item.Kind == envelope.InboxPrompt {
		names = append(names, "state")
	} else {
		for earlier, err := range backend.Inbox(ctx, item.SessionID, envelope.InboxOptions{All: true, NoWait: true}) {
			if err != nil {
				return err
			} else if earlier.Kind == envelope.InboxPrompt && earlier.TurnID == item.TurnID {
				payload = earlier.Payload
			}
		}
	}
	metadata := jsonx.Value(payload).Object().Get("metadata").Object()
	for _, name := range names {
		if value := metadata.Get(name); value != nil {
			body[name] = json.RawMessage(value)
		}
	}
	return nil
}

// addResume adds the answers to the last run's interrupts to an input, and resolves those that were not claimed. A server
// wants them all at once, so it reports false and changes nothing while one is missing.
func addResume(body object, past *past, out *output) bool {
	var actions []projection.Action
	for _, id := range past.agent.Interrupts {
		for _, action := range slices.Backward(past.state.Actions) {
			if action.ActionID == id {
				if action.Status == projection.Pending && action.Answer == nil {
					return false
				}
				actions = append(actions, action)
				break
			}
		}
	}
	var entries []object
	for _, action := range actions {
		entry := object{"interruptId": action.ActionID, "status": "cancelled"}
		if payload := aguiAnswer(&action); payload != nil {
			entry["status"], entry["payload"] = "resolved", payload
		}
		if action.Status == projection.Pending {
			out.emit(envelope.Event{Type: envelope.ActionResolved, ActionID: action.ActionID}, object{"decision": action.Answer.Decision})
		}
		if action.ActionType == envelope.ActionClientTool {
			addClientResult(&action, past, out)
			continue
		}
		if !jsonx.Value(action.Request).Object().Get("legacy").True() {
			entries = append(entries, entry)
			body["resume"] = entries
			continue
		}
		// LangGraph takes the answer to an interrupt that it announced in a CUSTOM event as a command.
		command := jsonx.Must(object{"resume": cmp.Or(entry["payload"], any(false))})
		body["forwardedProps"] = json.RawMessage(jsonx.Value(jsonx.Must(body["forwardedProps"])).Object().Set("command", command).Append(nil))
	}
	return true
}

// addClientResult ends a call that the user's client has run, in the session and in the history.
func addClientResult(action *projection.Action, past *past, out *output) {
	result, outcome := client.Message{Role: "tool", TurnID: action.TurnID, ToolCallID: action.ToolCallID}, envelope.ToolResult
	if answer := cmp.Or(action.Answer, &projection.Answer{Decision: envelope.DecisionDeny}); answer.Decision == envelope.DecisionDeny {
		result.Output, result.IsError, outcome = jsonx.Must(cmp.Or(answer.Text, "The client did not run the call.")), true, envelope.ToolFailed
	} else {
		result.Output = []byte(answerValue(&envelope.InboxItem{Value: answer.Value, Text: answer.Text}))
	}
	out.emit(envelope.Event{Type: outcome, ToolCallID: action.ToolCallID}, object{"output": result.Output})
	past.history = append(past.history, result)
}

// aguiAnswer returns the payload that resumes an interrupt, or nil if that expired or a question was declined.
func aguiAnswer(action *projection.Action) any {
	if action.Answer == nil {
		return nil
	}
	item := &envelope.InboxItem{Value: action.Answer.Value, Text: action.Answer.Text}
	request, decision, edited := jsonx.Value(action.Request).Object(), action.Answer.Decision, editedInput(item)
	raw := request.Get("metadata").Object().Get("langgraph").Object().Get("raw")
	reviews := append(raw.Object(), request.Get("value").Object()...).Get("action_requests", "actionRequests").Items()
	switch allowed := decision == envelope.DecisionAllow; {
	case !allowed && decision != envelope.DecisionDeny:
		return json.RawMessage(answerValue(item))
	case len(reviews) > 0: // LangChain's human-in-the-loop middleware wants a decision for each call
		verdict := object{"type": "approve"}
		if !allowed {
			verdict = object{"type": "reject", "message": cmp.Or(item.Text, "The user denied this request.")}
		} else if edited != nil && len(reviews) == 1 {
			verdict = object{"type": "edit", "edited_action": object{"name": reviews[0].Object().Text("name"), "args": json.RawMessage(edited)}}
		}
		return object{"decisions": slices.Repeat([]object{verdict}, len(reviews))}
	case !allowed && action.ActionType == "ask_user":
		return nil
	case allowed && edited != nil:
		return object{"approved": true, "editedArgs": json.RawMessage(edited)}
	default:
		return object{"approved": allowed}
	}
}
