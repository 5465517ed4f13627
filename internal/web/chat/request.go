package chat

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// ParseAISDK reads the body that a chat transport posts, and returns the chat's id. Its errors wrap ErrInvalid.
func ParseAISDK(body []byte) (chatID string, in Request, err error) {
	request, err := parseBody(body, "messages")
	if err != nil {
		return "", in, err
	}
	messages, target := request.Get("messages").Items(), request.Text("messageId")
	if request.Text("id") == "" || len(messages) == 0 {
		return "", in, fmt.Errorf(`%w: the body needs the chat's "id", which is the session, and its "messages"`, ErrInvalid)
	}
	targetsReply := false
	var trailing []jsonx.Object
	for i, value := range messages {
		message := value.Object()
		switch id := message.Text("id"); message.Text("role") {
		case "user":
			if trailing = append(trailing, message); !targetsReply {
				in.held = heldReply{}
			}
		case "assistant":
			parts := message.Get("parts")
			if trailing = nil; !targetsReply {
				in.held, targetsReply = heldReply{id: id, text: heldText(parts), steps: countSteps(parts)}, id == target
			}
			if in.unsettledID = ""; slices.ContainsFunc(parts.Items(), isUnsettled) {
				in.unsettledID = id
			}
			in.responses = append(in.responses, readResponses(parts, i < len(messages)-1)...)
		}
	}
	if targetsReply { // the client writes the response into that message, so it cannot show the reply to a later prompt
		trailing = nil
	}
	for _, message := range trailing {
		prompt := readUserMessage(message.Text("id"), message.Get("parts"))
		prompt.own = slices.Clone(message.Get("metadata"))
		in.prompts = append(in.prompts, prompt)
	}
	regenerates := request.Text("trigger") == "regenerate-message"
	if len(in.prompts) > 0 {
		last := &in.prompts[len(in.prompts)-1]
		last.regenerate, last.resubmitted, last.named = regenerates, last.ID == target, target != ""
	} else if regenerates {
		return "", in, fmt.Errorf("%w: only a reply that follows a user message can be regenerated", ErrInvalid)
	}
	extra := request.Set("id", nil).Set("messages", nil).Set("trigger", nil).Set("messageId", nil)
	if len(extra) > 0 {
		in.context = in.context.Set("body", extra.Append(nil))
	}
	in.aiSDK = true
	return request.Text("id"), in, nil
}

// readResponses finds the answers to approvals, and the results of the tools that the client has run.
func readResponses(parts jsonx.Value, earlier bool) (responses []actionResponse) {
	for _, value := range parts.Items() {
		part := value.Object()
		switch state := part.Text("state"); {
		case state == "approval-responded":
			approval := part.Get("approval").Object()
			responses = append(responses, actionResponse{
				ID: approval.Text("id"), Approved: readApproved(approval.Get("approved")), Reason: approval.Text("reason"), Optional: earlier,
			})
		case part.Get("providerExecuted").True() || !strings.HasPrefix(part.Text("type"), "tool-"):
		case state == outputAvailable:
			responses = append(responses, actionResponse{CallID: part.Text("toolCallId"), Value: json.RawMessage(part.Get("output")), Optional: earlier})
		case state == outputError:
			responses = append(responses, actionResponse{CallID: part.Text("toolCallId"), Failed: true, Reason: part.Text("errorText"), Optional: earlier})
		}
	}
	return responses
}

// isUnsettled reports whether a part of a UI message may have changed since the client got it.
func isUnsettled(part jsonx.Value) bool {
	return !slices.Contains([]string{"", "done", outputAvailable, outputError, outputDenied}, part.Object().Text("state"))
}

// ParseAGUI reads a RunAgentInput. Its errors wrap ErrInvalid.
func ParseAGUI(body []byte) (in Request, err error) {
	request, err := parseBody(body, "messages", "resume")
	if err != nil {
		return in, err
	}
	in.threadID, in.runID = request.Text("threadId"), request.Text("runId")
	var trailing []jsonx.Object
	var results []actionResponse
	for _, value := range request.Get("messages").Items() {
		message := value.Object()
		in.messageIDs = append(in.messageIDs, message.Text("id"))
		switch message.Text("role") {
		case "user":
			if message.Text("subagentRunId") == "" {
				trailing = append(trailing, message)
			}
		case "reasoning":
			trailing, in.reasoningID = nil, message.Text("id")
		case "assistant":
			trailing = nil
		case "tool":
			if trailing = nil; !strings.HasPrefix(message.Text("id"), resultPrefix) {
				result := actionResponse{CallID: message.Text("toolCallId"), Failed: message.Text("error") != ""}
				readResumePayload(&result, message.Get("content"))
				if result.Failed {
					result.Reason = message.Text("error")
				}
				results = append(results, result)
			}
		}
	}
	for _, message := range trailing {
		prompt := readUserMessage(message.Text("id"), message.Get("content"))
		own := message.Get("metadata").Object()
		facts := own.Get("agentfold").Object()
		prompt.promptID, prompt.answered, prompt.named = facts.Text("promptId"), facts.Get("answered").True(), true
		if own = own.Set("agentfold", nil); len(own) > 0 {
			prompt.own = own.Append(nil)
		}
		in.prompts = append(in.prompts, prompt)
	}
	for _, value := range request.Get("resume").Items() {
		entry := value.Object()
		response := actionResponse{ID: entry.Text("interruptId")}
		switch entry.Text("status") {
		case "cancelled": // also how a client gets past an interrupt that no longer exists
			response.Approved, response.Optional = new(false), true
		case "resolved":
			readResumePayload(&response, entry.Get("payload"))
		default:
			return in, fmt.Errorf(`%w: the status of a resume entry is "resolved" or "cancelled"`, ErrInvalid)
		}
		in.responses = append(in.responses, response)
	}
	for _, result := range results {
		result.Optional = len(trailing) > 0
		in.responses = append(in.responses, result)
	}
	for _, name := range []string{"tools", "context", "state", "forwardedProps"} {
		if value := request.Get(name); value.Present() && !slices.Contains([]string{"[]", "{}"}, string(jsonx.Compact(value))) {
			in.context = in.context.Set(name, slices.Clone(value))
		}
	}
	return in, nil
}

func readResumePayload(response *actionResponse, payload jsonx.Value) {
	response.Value = json.RawMessage(payload)
	verdict := unquoteJSON(payload)
	members := verdict.Object()
	if verdict.IsObject() {
		verdict = members.Get("approved")
	}
	response.Approved, response.Reason = readApproved(verdict), members.Text("reason")
	if edits := members.Get("editedArgs"); edits.Present() {
		response.Edits = jsonx.Object(nil).Set("editedArgs", edits).Append(nil)
	}
}

// unquoteJSON returns the JSON that a string holds, or else the value itself. CopilotKit answers with a tool's result,
// which in AG-UI is a string.
func unquoteJSON(value jsonx.Value) jsonx.Value {
	if text := value.Bytes(); value.IsString() && jsonx.Valid(text) {
		return jsonx.Compact(text)
	}
	return value
}

// parseBody reads the JSON object that a client posted, and checks that the named members are lists of objects.
func parseBody(body []byte, lists ...string) (jsonx.Object, error) {
	request, err := jsonx.Object(nil).Parse(body)
	if err != nil {
		return nil, fmt.Errorf("%w: the body must be one JSON object", ErrInvalid)
	}
	for _, name := range lists {
		list := request.Get(name)
		if list.Present() && !list.IsArray() || slices.ContainsFunc(list.Items(), func(v jsonx.Value) bool { return !v.IsObject() }) {
			return nil, fmt.Errorf("%w: %q must be an array of objects", ErrInvalid, name)
		}
	}
	return request, nil
}

// readUserMessage reads a user's content, which is text or a list of parts in both protocols.
func readUserMessage(id string, content jsonx.Value) userMessage {
	m := userMessage{ID: id, Text: content.Text()}
	var texts []string
	for _, value := range content.Items() {
		if part := value.Object(); part.Text("type") == "text" {
			texts = append(texts, part.Text("text"))
		} else if file, ok := readFile(part); ok {
			m.Files = append(m.Files, file)
		} else {
			m.fault = fmt.Errorf("%w: a prompt holds text and files, and cannot take this part of the type %.32q; send other data as metadata", ErrInvalid, part.Text("type"))
		}
	}
	m.Text += strings.Join(texts, "\n")
	if id == "" {
		m.fault = fmt.Errorf("%w: a user message needs an id, by which it is recorded once", ErrInvalid)
	} else if m.fault == nil && m.Text == "" && len(m.Files) == 0 {
		m.fault = fmt.Errorf("%w: a user message has neither text nor a file", ErrInvalid)
	}
	return m
}

// readApproved reads a yes or a no, which both protocols write as a JSON boolean. Anything else is nil.
func readApproved(value jsonx.Value) *bool {
	if word := strings.TrimSpace(string(value)); word == "true" || word == "false" {
		return new(word == "true")
	}
	return nil
}
