package chat

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

// uiMessage is a UIMessage.
type uiMessage struct {
	ID    string   `json:"id"`
	Role  string   `json:"role"`
	Parts []uiPart `json:"parts"`
}

// uiPart is one part of a uiMessage.
type uiPart struct {
	Type             string          `json:"type"`
	ID               string          `json:"id,omitempty"`
	Text             *string         `json:"text,omitzero"`
	State            string          `json:"state,omitempty"`
	ToolCallID       string          `json:"toolCallId,omitempty"`
	ToolName         string          `json:"toolName,omitempty"`
	ProviderExecuted bool            `json:"providerExecuted,omitzero"`
	Input            json.RawMessage `json:"input,omitzero"`
	Output           json.RawMessage `json:"output,omitzero"`
	ErrorText        *string         `json:"errorText,omitzero"`
	Approval         *uiApproval     `json:"approval,omitzero"`
	ToolMetadata     *uiOwner        `json:"toolMetadata,omitzero"`
	ProviderMetadata *uiOwner        `json:"providerMetadata,omitzero"`
	Data             json.RawMessage `json:"data,omitzero"`
	Parts            []uiPart        `json:"parts,omitzero"`
}

// uiApproval is the approval of a tool part. Approved is nil while it is asked for.
type uiApproval struct {
	ID            string `json:"id"`
	Approved      *bool  `json:"approved,omitzero"`
	RequestReason string `json:"requestReason,omitempty"`
	Reason        string `json:"reason,omitempty"`
}

// uiOwner marks the parts that are a subagent's work.
type uiOwner struct {
	Agentfold struct {
		SubagentID string `json:"subagentId"`
	} `json:"agentfold"`
}

// The states of a tool part.
const (
	inputStreaming    = "input-streaming"
	inputAvailable    = "input-available"
	approvalRequested = "approval-requested"
	outputAvailable   = "output-available"
	outputError       = "output-error"
	outputDenied      = "output-denied"
)

// AISDKHistory sends each UIMessage of the conversation to out. v6 is as in Request.
func AISDKHistory(c *Conversation, v6 bool, out *Output) error {
	for _, m := range c.messages() {
		message, paused := uiMessage{ID: m.ID, Role: "assistant"}, !v6 && asksApproval(c, m)
		if !m.Reply {
			if message.Role = m.Items[0].Role; message.Role != "user" {
				message.Role = "system"
			}
		}
		for _, item := range m.Items {
			if hasPart(item) {
				message.Parts = append(message.Parts, partOf(item, paused, v6, out))
			}
		}
		if len(message.Parts) > 0 {
			out.emit(message)
		}
	}
	return out.err
}

// asksApproval reports whether a reply waits for a yes or a no.
func asksApproval(c *Conversation, reply *chatMessage) bool {
	return slices.ContainsFunc(c.unanswered(), func(action *chatItem) bool {
		return action.Message == reply && action.IsApproval()
	})
}

// hasPart reports whether an item has a part. An approval is shown on its call, and a subagent's prompt is its call's input.
func hasPart(item *chatItem) bool {
	switch item.Kind {
	case kindAction:
		return item.Call == nil || !item.IsApproval()
	case kindPrompt:
		return !item.Hidden && item.Subagent == nil
	}
	return !item.Hidden
}

// isToolPart reports whether an item is a tool part. The SDK knows only approvals of calls, so any other stands as a call.
func isToolPart(item *chatItem) bool {
	return item.Kind == kindTool || item.Kind == kindAction && item.IsApproval()
}

// heldBack reports whether an item is a call that is under way while its reply waits for an approval. The SDK's
// lastAssistantMessageIsCompleteWithApprovalResponses sends no answer while the message has such a tool part, so the
// call is a data part until the reply goes on.
func heldBack(item *chatItem, paused bool) bool {
	if !paused || !isToolPart(item) {
		return false
	}
	state, _ := callState(item)
	return state == inputStreaming || state == inputAvailable
}

func partOf(item *chatItem, paused, v6 bool, out *Output) uiPart {
	switch {
	case heldBack(item, paused):
		call := callPart(item, out)
		data := map[string]any{"toolCallId": call.ToolCallID, "toolName": call.ToolName, "input": call.Input}
		if item.Subagent != nil {
			data["subagentId"] = item.Subagent.ID
		}
		return dataPart("data-pending-tool", item, data)
	case isToolPart(item):
		return callPart(item, out)
	case item.Kind == kindAction:
		a := item.Action
		return dataPart("data-question", item, map[string]any{
			"actionId": a.ActionID, "order": a.Order, "status": a.Status, "title": item.Question(), "request": a.Request, "answer": a.Answer,
		})
	case item.Kind == kindCustom:
		return uiPart{Type: "data-" + item.Custom.Name, ID: cmp.Or(item.Custom.ID, item.ID), Data: out.dataOf(item)}
	case item.Kind == kindSubagent:
		data := map[string]any{"subagentId": item.ID, "status": item.Node.Status, "title": item.Node.Title, "summary": item.Node.Summary}
		if item.Call != nil {
			data["toolCallId"] = item.Call.ID
		}
		return dataPart("data-subagent", item, data)
	case item.Kind == kindPrompt:
		text := uiPart{Type: "text", Text: new(string(item.Text))}
		if item.Message.Reply && v6 {
			return dataPart("data-steering-message", item, map[string]any{"parts": []uiPart{text}})
		} else if item.Message.Reply {
			return uiPart{Type: "steering-message", ID: item.ID, Parts: []uiPart{text}}
		}
		return text
	}
	part := uiPart{Type: textType(item), Text: new(string(item.Text)), State: "done", ProviderMetadata: ownerOf(item)}
	if item.Streaming {
		part.State = "streaming"
	}
	if item.Kind == kindReasoning {
		part.ID = item.ID
	}
	return part
}

func textType(item *chatItem) string {
	if item.Kind == kindReasoning {
		return "reasoning"
	}
	return "text"
}

func dataPart(kind string, item *chatItem, data map[string]any) uiPart {
	for name, value := range data {
		if raw, isRaw := value.(json.RawMessage); isRaw && len(raw) == 0 {
			delete(data, name)
		}
	}
	return uiPart{Type: kind, ID: item.ID, Data: jsonx.Must(data)}
}

func ownerOf(item *chatItem) *uiOwner {
	if item.Subagent == nil {
		return nil
	}
	owner := new(uiOwner)
	owner.Agentfold.SubagentID = item.Subagent.ID
	return owner
}

// callState never gives "approval-responded": a client would take that for an answer that it has yet to send, and send it
// again after each response. An allowed call has no approval until it ends.
func callState(item *chatItem) (string, *uiApproval) {
	action := item.Approval
	if item.Kind == kindAction {
		action = item
	}
	var approval *uiApproval
	if action != nil {
		approval = &uiApproval{ID: action.ID, RequestReason: action.Question()}
		if action.Unanswered() {
			return approvalRequested, approval
		}
		approved, decided := action.Verdict()
		if answer := action.Action.Answer; answer != nil {
			approval.Reason = answer.Text
		}
		if approval.Approved = &approved; !decided {
			approval = nil
		} else if !approved {
			return outputDenied, approval
		}
	}
	switch {
	case item.Kind == kindAction && approval == nil:
		return outputError, nil
	case item.Kind == kindAction || item.Tool.Status == projection.Completed:
		return outputAvailable, approval
	case hasEnded(item.Tool.Status):
		return outputError, approval
	case item.HasInput():
		return inputAvailable, nil
	}
	return inputStreaming, nil
}

// callPart sets ProviderExecuted, which keeps the client from running the tool itself.
func callPart(item *chatItem, out *Output) uiPart {
	part := uiPart{Type: "dynamic-tool", ProviderExecuted: true, ToolMetadata: ownerOf(item)}
	part.State, part.Approval = callState(item)
	var result json.RawMessage
	if item.Kind == kindAction {
		a := item.Action
		part.ToolCallID, part.ToolName, part.Input = "approval~"+item.ID, cmp.Or(a.ActionType, "approval"), a.Request
		if result = jsonx.Must(a.Status); len(part.Input) == 0 {
			part.Input = json.RawMessage("{}")
		}
	} else {
		part.ToolCallID, part.ToolName = item.ID, toolName(item)
		if part.State != inputStreaming {
			part.Input = out.inputOf(item)
		}
		if part.State == outputAvailable || part.State == outputError {
			result = out.resultOf(item)
		}
	}
	switch part.State {
	case outputAvailable:
		part.Output = result
	case outputError:
		part.ErrorText = new(asText(result))
	}
	return part
}
