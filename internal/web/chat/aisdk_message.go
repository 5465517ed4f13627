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
	ID       string     `json:"id"`
	Role     string     `json:"role"`
	Metadata *uiOutcome `json:"metadata,omitzero"`
	Parts    []uiPart   `json:"parts"`
}

// uiOutcome is the metadata of a reply that did not complete. A text part's state cannot say that.
type uiOutcome struct {
	Agentfold struct {
		Status projection.Status `json:"status"`
	} `json:"agentfold"`
}

func outcomeOf(reply *chatMessage) *uiOutcome {
	turn := reply.group.turn
	if !reply.Reply || reply != reply.group.reply || turn == nil || !hasEnded(turn.Status) || turn.Status == projection.Completed {
		return nil
	}
	outcome := new(uiOutcome)
	outcome.Agentfold.Status = turn.Status
	return outcome
}

// uiReference is what a file or a source has, as a part and as a chunk.
type uiReference struct {
	SourceID  string `json:"sourceId,omitempty"`
	URL       string `json:"url,omitempty"`
	Title     string `json:"title,omitempty"`
	MediaType string `json:"mediaType,omitempty"`
	Filename  string `json:"filename,omitempty"`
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
	uiReference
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
		message, paused := uiMessage{ID: m.ID, Role: "assistant", Metadata: outcomeOf(m)}, !v6 && awaitsClient(c, m)
		if !m.Reply {
			if message.Role = m.Items[0].Role; message.Role != "user" {
				message.Role = "system"
			}
		}
		steps := stepStarts(m)
		for i, item := range m.Items {
			if len(steps) > 0 && steps[0] == i {
				message.Parts, steps = append(message.Parts, uiPart{Type: "step-start"}), steps[1:]
			}
			if !hasPart(item) {
				continue
			}
			for _, part := range partsOf(item, paused, v6, out) {
				// convertToModelMessages gives a provider only the calls and results that are not its own.
				if item.Kind == kindTool && item.Subagent == nil && isOutputState(part.State) {
					part.ProviderExecuted = false
				}
				message.Parts = append(message.Parts, part)
			}
		}
		if len(message.Parts) > 0 {
			out.emit(message)
		}
	}
	return out.err
}

// awaitsClient reports whether a reply waits for a yes or a no, or for the result of a tool that the client runs.
func awaitsClient(c *Conversation, reply *chatMessage) bool {
	return slices.ContainsFunc(c.unanswered(), func(action *chatItem) bool {
		return action.Message == reply && (action.isApproval() || action.isDelegation())
	})
}

// hasPart reports whether an item has a part. An approval is shown on its call, and a subagent's prompt is its call's input.
func hasPart(item *chatItem) bool {
	switch item.Kind {
	case kindAction:
		return item.Call == nil || !item.isApproval() && !item.isDelegation()
	case kindText:
		return !item.Hidden && !item.onlyFiles()
	case kindPrompt:
		return !item.Hidden && item.Subagent == nil
	}
	return !item.Hidden
}

// isToolPart reports whether an item is a tool part. The SDK knows only approvals of calls, so any other stands as a call.
func isToolPart(item *chatItem) bool {
	return item.Kind == kindTool || item.Kind == kindAction && item.isApproval()
}

// heldBack reports whether an item is a call that is under way while its reply waits for an approval. The SDK's
// lastAssistantMessageIsCompleteWithApprovalResponses sends no answer while the message has such a tool part, so the
// call is a data part until the reply goes on.
func heldBack(item *chatItem, paused bool) bool {
	if !paused || !isToolPart(item) || item.awaitsClient() {
		return false
	}
	state, _ := callState(item)
	return state == inputStreaming || state == inputAvailable
}

func partsOf(item *chatItem, paused, v6 bool, out *Output) []uiPart {
	if item.Kind == kindFiles {
		return out.fileParts(item)
	} else if item.Kind != kindPrompt {
		return []uiPart{partOf(item, paused, out)}
	}
	parts := out.fileParts(item)
	if len(item.Text) > 0 || len(parts) == 0 {
		parts = append(parts, uiPart{Type: "text", Text: new(string(item.Text))})
	}
	if item.Message.Reply && v6 {
		return []uiPart{dataPart("data-steering-message", item, map[string]any{"parts": parts})}
	} else if item.Message.Reply {
		return []uiPart{{Type: "steering-message", ID: item.ID, Parts: parts}}
	}
	return parts
}

func partOf(item *chatItem, paused bool, out *Output) uiPart {
	switch {
	case item.Kind == kindSource:
		return sourcePart(item)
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
			"actionId": a.ActionID, "order": a.Order, "status": a.Status, "title": item.question(), "request": a.Request, "answer": a.Answer,
		})
	case item.Kind == kindCustom:
		return uiPart{Type: "data-" + item.Custom.Name, ID: cmp.Or(item.Custom.ID, item.ID), Data: parseable(out.dataOf(item))}
	case item.Kind == kindSubagent:
		data := map[string]any{"subagentId": item.ID, "status": item.Node.Status, "title": item.Node.Title, "summary": item.Node.Summary}
		if item.Call != nil {
			data["toolCallId"] = item.Call.ID
		}
		return dataPart("data-subagent", item, data)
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
		} else if isRaw {
			data[name] = parseable(raw)
		}
	}
	return uiPart{Type: kind, ID: item.ID, Data: parseable(jsonx.Must(data))}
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
		approval = &uiApproval{ID: action.ID, RequestReason: action.question()}
		if action.unanswered() {
			return approvalRequested, approval
		}
		approved, decided := action.verdict()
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
	case item.hasInput() || item.Delegation != nil:
		return inputAvailable, nil
	}
	return inputStreaming, nil
}

// callPart sets ProviderExecuted, which keeps the client from running the tool itself, unless it is asked to. A tool of
// the client's has the type by which the app declares it.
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
	if item.Delegation != nil {
		part.Type, part.ProviderExecuted = "tool-"+part.ToolName, !item.awaitsClient()
	}
	switch part.Input = parseable(part.Input); part.State {
	case outputAvailable:
		part.Output = parseable(result)
	case outputError:
		part.ErrorText = new(asText(result))
	}
	return part
}
