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
	for i, value := range messages {
		message := value.Object()
		switch id := message.Text("id"); message.Text("role") {
		case "user":
			prompt := readUserMessage(id, message.Get("parts"))
			prompt.edited = id == target
			if in.prompts = append(in.prompts, prompt); !targetsReply {
				in.replyID, in.heldText = "", ""
			}
		case "assistant":
			if in.prompts = nil; !targetsReply {
				in.replyID, in.heldText, targetsReply = id, heldText(message.Get("parts")), id == target
			}
			for _, value := range message.Get("parts").Items() {
				part := value.Object()
				if part.Text("state") != "approval-responded" {
					continue
				}
				approval := part.Get("approval").Object()
				in.responses = append(in.responses, actionResponse{
					ID: approval.Text("id"), Approved: readApproved(approval.Get("approved")),
					Reason: approval.Text("reason"), Optional: i < len(messages)-1,
				})
			}
		}
	}
	if targetsReply { // the client writes the response into that message, so it cannot show the reply to a later prompt
		in.prompts = nil
	}
	in.repeat = true
	return request.Text("id"), in, nil
}

// ParseAGUI reads a RunAgentInput. Its errors wrap ErrInvalid.
func ParseAGUI(body []byte) (in Request, err error) {
	request, err := parseBody(body, "messages", "resume")
	if err != nil {
		return in, err
	}
	in.threadID, in.runID = request.Text("threadId"), request.Text("runId")
	for _, value := range request.Get("messages").Items() {
		message := value.Object()
		in.messageIDs = append(in.messageIDs, message.Text("id"))
		switch message.Text("role") {
		case "user":
			if message.Text("subagentRunId") == "" {
				in.prompts = append(in.prompts, readUserMessage(message.Text("id"), message.Get("content")))
			}
		case "reasoning":
			in.prompts, in.reasoningID = nil, message.Text("id")
		case "assistant", "tool":
			in.prompts = nil
		}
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
	return in, nil
}

func readResumePayload(response *actionResponse, payload jsonx.Value) {
	members, verdict := payload.Object(), payload
	if payload.IsObject() {
		verdict = members.Get("approved")
	}
	response.Approved = readApproved(verdict)
	response.Value, response.Reason = json.RawMessage(payload), members.Text("reason")
	if edits := members.Get("editedArgs"); edits.Present() {
		response.Edits = jsonx.Object(nil).Set("editedArgs", edits).Append(nil)
	}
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
func readUserMessage(id string, content jsonx.Value) UserMessage {
	m := UserMessage{ID: id, Text: content.Text()}
	var texts []string
	for _, value := range content.Items() {
		if part := value.Object(); part.Text("type") == "text" {
			texts = append(texts, part.Text("text"))
		} else {
			m.attached = true
		}
	}
	m.Text += strings.Join(texts, "\n")
	return m
}

// readApproved reads a yes or a no, which both protocols write as a JSON boolean. Anything else is nil.
func readApproved(value jsonx.Value) *bool {
	if word := strings.TrimSpace(string(value)); word == "true" || word == "false" {
		return new(word == "true")
	}
	return nil
}
