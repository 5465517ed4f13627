package agui

import (
	"encoding/json"
	"fmt"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/web/chat/conversation"
)

// Run is what a Writer needs of the request that it answers.
type Run struct {
	ThreadID, RunID string
	// held has the ids of the client's messages, in its order.
	held []string
	// reasoning is the id of one of its reasoning messages, if it has any.
	reasoning string
}

// ParseRun reads a RunAgentInput. Its errors wrap conversation.ErrInvalid.
func ParseRun(body []byte) (run Run, in conversation.Input, err error) {
	request, err := conversation.ParseRequest(body, "messages", "resume")
	if err != nil {
		return run, in, err
	}
	run.ThreadID, run.RunID = request.Text("threadId"), request.Text("runId")
	for _, value := range request.Get("messages").Items() {
		message := value.Object()
		run.held = append(run.held, message.Text("id"))
		switch message.Text("role") {
		case "user":
			if message.Text("subagentRunId") == "" {
				in.Prompts = append(in.Prompts, conversation.ReadUserMessage(message.Text("id"), message.Get("content")))
			}
		case "reasoning":
			in.Prompts, run.reasoning = nil, message.Text("id")
		case "assistant", "tool":
			in.Prompts = nil
		}
	}
	for _, value := range request.Get("resume").Items() {
		entry := value.Object()
		response := conversation.Response{ID: entry.Text("interruptId")}
		switch entry.Text("status") {
		case "cancelled": // the way past an interrupt that is gone, too
			response.Approved, response.Optional = new(false), true
		case "resolved":
			readResumePayload(&response, entry.Get("payload"))
		default:
			return run, in, fmt.Errorf(`%w: the status of a resume entry is "resolved" or "cancelled"`, conversation.ErrInvalid)
		}
		in.Responses = append(in.Responses, response)
	}
	return run, in, nil
}

func readResumePayload(response *conversation.Response, payload jsonx.Value) {
	members, verdict := payload.Object(), payload
	if payload.IsObject() {
		verdict = members.Get("approved")
	}
	response.Approved = conversation.ReadApproved(verdict)
	response.Value, response.Reason = json.RawMessage(payload), members.Text("reason")
	if edits := members.Get("editedArgs"); edits.Present() {
		response.Edits = jsonx.Object(nil).Set("editedArgs", edits).Append(nil)
	}
}
