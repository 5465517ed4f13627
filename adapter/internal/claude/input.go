package claude

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// inboxUUIDPrefix starts the uuid of every prompt from an inbox, so that the reader recognizes its echo. It cannot
// start a random uuid, which has the version 4 where this has 8.
const inboxUUIDPrefix = "a9e47f01-d000-8"

func fromInbox(uuid string) bool { return strings.HasPrefix(uuid, inboxUUIDPrefix) }

// inboxUUID is the same whenever an item is delivered.
func inboxUUID(item *envelope.InboxItem) string {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte(item.SessionID+"\x00"+item.ID)))
	return inboxUUIDPrefix + sum[:3] + "-8" + sum[3:6] + "-" + sum[6:18]
}

// encodeInbox returns an inbox item as one line of stream-json input, without the newline. It returns nil for a kind of
// item that Claude Code has no message for.
func encodeInbox(item *envelope.InboxItem) []byte {
	var frame adapt.Fields
	switch item.Kind {
	case envelope.InboxPrompt:
		frame = frame.Text("type", "user").
			Raw("message", adapt.Fields{}.Text("role", "user").Raw("content", jsonx.String(item.Text)).JSON()).
			Raw("parent_tool_use_id", jsonx.Value("null")).Text("uuid", inboxUUID(item))
	case envelope.InboxCancel:
		frame = frame.Text("type", "control_request").Text("request_id", inboxUUID(item)).
			Raw("request", adapt.Fields{}.Text("subtype", "interrupt").JSON())
	case envelope.InboxAnswer:
		frame = frame.Text("type", "control_response").Raw("response", adapt.Fields{}.Text("subtype", "success").
			Text("request_id", item.ActionID).Raw("response", answerResponse(item).JSON()).JSON())
	}
	return jsonx.Compact(frame.JSON())
}

// answerResponse is the body of a control_response. It allows a tool only if the decision is explicitly "allow".
func answerResponse(item *envelope.InboxItem) adapt.Fields {
	request, value := jsonx.Value(item.Request).Object(), jsonx.Value(item.Value)
	input := request.Get("input")
	allowed, answered := item.Decision == envelope.DecisionAllow, item.Decision == envelope.DecisionAnswer || item.Decision == ""
	switch {
	case request.Text("subtype") == elicitation:
		if !allowed && !answered {
			return adapt.Fields{}.Text("action", "decline")
		}
		if !value.IsObject() {
			value = nil
		}
		return adapt.Fields{}.Text("action", "accept").Raw("content", value)
	case request.Text("name") == askUserQuestion && (allowed || answered):
		if !value.Present() {
			value = jsonx.String(item.Text)
		}
		input = input.Object().Set("answers", answers(input.Object().Get("questions").Items(), value)).Append(nil)
	case !allowed:
		return adapt.Fields{}.Text("behavior", "deny").Text("message", cmp.Or(item.Text, value.Text(), "The user denied this request.")).
			Text("toolUseID", request.Text("tool_use_id"))
	default:
		if edited := value.Object().Get("updatedInput", "editedArgs"); edited.IsObject() {
			input = edited
		}
	}
	return adapt.Fields{}.Text("behavior", "allow").Raw("updatedInput", input).Text("toolUseID", request.Text("tool_use_id"))
}

// answers returns text by question, as AskUserQuestion wants it. The value is an object by question, header or index,
// a list in the order of the questions, or the answer to the first.
func answers(questions []jsonx.Value, value jsonx.Value) jsonx.Value {
	if inner := value.Object().Get("answers"); inner != nil {
		value = inner
	}
	byName, inOrder := value.Object(), value.Items()
	if !value.IsObject() && (!value.IsArray() || len(questions) == 1) {
		inOrder = []jsonx.Value{value}
	}
	var out jsonx.Object
	for i, item := range questions {
		question := item.Object()
		answer := byName.Get(question.Text("question"), question.Text("header"), strconv.Itoa(i))
		if i < len(inOrder) {
			answer = inOrder[i]
		}
		if text := answerText(answer); text != "" {
			out = out.Set(question.Text("question"), jsonx.String(text))
		}
	}
	if len(out) == 0 && len(byName) > 0 && len(questions) > 0 { // it names no question, but the model can still read it
		out = out.Set(questions[0].Object().Text("question"), jsonx.String(string(value)))
	}
	return out.Append(nil)
}

func answerText(answer jsonx.Value) string {
	switch {
	case answer.IsArray():
		var choices []string
		for _, choice := range answer.Items() {
			choices = append(choices, answerText(choice))
		}
		return strings.Join(choices, ", ")
	case answer.IsString() || !answer.Present():
		return answer.Text()
	}
	return string(answer)
}
