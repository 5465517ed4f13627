// Package aisdk translates a session into the UI messages and the UI message stream of the AI SDK (the npm package
// "ai", version 7 or 6), and reads what its chat transport posts. It is pure.
//
// A reply is one assistant message with no steps. The chunk "reset-step" therefore empties the whole message, which is
// how a Writer takes back what it has sent.
package aisdk

import (
	"fmt"

	"github.com/agentfold/agentfold/internal/web/chat/conversation"
)

// ParseRequest reads the body that a chat transport posts, and returns the chat's id. Its errors wrap
// conversation.ErrInvalid.
func ParseRequest(body []byte) (chatID string, in conversation.Input, err error) {
	request, err := conversation.ParseRequest(body, "messages")
	if err != nil {
		return "", in, err
	}
	messages, target := request.Get("messages").Items(), request.Text("messageId")
	if request.Text("id") == "" || len(messages) == 0 {
		return "", in, fmt.Errorf(`%w: the body needs the chat's "id", which is the session, and its "messages"`, conversation.ErrInvalid)
	}
	targetsReply := false
	for i, value := range messages {
		message := value.Object()
		switch id := message.Text("id"); message.Text("role") {
		case "user":
			prompt := conversation.ReadUserMessage(id, message.Get("parts"))
			prompt.Edited = id == target
			if in.Prompts = append(in.Prompts, prompt); !targetsReply {
				in.Continue, in.Held = "", ""
			}
		case "assistant":
			if in.Prompts = nil; !targetsReply {
				in.Continue, in.Held, targetsReply = id, heldText(message.Get("parts")), id == target
			}
			for _, value := range message.Get("parts").Items() {
				part := value.Object()
				if part.Text("state") != "approval-responded" {
					continue
				}
				approval := part.Get("approval").Object()
				in.Responses = append(in.Responses, conversation.Response{
					ID: approval.Text("id"), Approved: conversation.ReadApproved(approval.Get("approved")),
					Reason: approval.Text("reason"), Optional: i < len(messages)-1,
				})
			}
		}
	}
	if targetsReply { // the client writes the response into that message, so it cannot show the reply to a later prompt
		in.Prompts = nil
	}
	in.Repeat = true
	return request.Text("id"), in, nil
}
