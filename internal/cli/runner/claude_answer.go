package runner

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// claudeVerdict is the body of a control_response.
type claudeVerdict struct {
	Action             string          `json:"action,omitempty"`
	Content            json.RawMessage `json:"content,omitzero"`
	Behavior           string          `json:"behavior,omitempty"`
	Message            string          `json:"message,omitempty"`
	UpdatedInput       json.RawMessage `json:"updatedInput,omitzero"`
	UpdatedPermissions json.RawMessage `json:"updatedPermissions,omitzero"`
	ToolUseID          string          `json:"toolUseID,omitempty"`
}

// claudeAnswer allows a tool only if the decision is explicitly "allow".
func claudeAnswer(item *envelope.InboxItem) *claudeVerdict {
	request, value := jsonx.Value(item.Request).Object(), jsonx.Value(item.Value)
	input, call := request.Get("input"), request.Text("tool_use_id")
	var permissions jsonx.Value
	allowed, answered := item.Decision == envelope.DecisionAllow, item.Decision == envelope.DecisionAnswer || item.Decision == ""
	switch {
	case request.Text("subtype") == "elicitation":
		if !allowed && !answered {
			return &claudeVerdict{Action: "decline"}
		}
		if !value.IsObject() {
			value = nil
		}
		return &claudeVerdict{Action: "accept", Content: []byte(value)}
	case request.Text("name") == "AskUserQuestion" && (allowed || answered):
		input = input.Object().Set("answers", answers(input.Object().Get("questions").Items(), answerValue(item))).Append(nil)
	case !allowed:
		return &claudeVerdict{Behavior: "deny", Message: cmp.Or(item.Text, value.Text(), "The user denied this request."), ToolUseID: call}
	default:
		if edited := editedInput(item); edited != nil {
			input = edited
		}
		if permissions = value.Object().Get("updatedPermissions"); !permissions.IsArray() {
			if permissions = nil; allowsAlways(item) {
				permissions = suggestedRules(request.Get("permission_suggestions").Items())
			}
		}
	}
	return &claudeVerdict{Behavior: "allow", UpdatedInput: []byte(input), UpdatedPermissions: []byte(permissions), ToolUseID: call}
}

// suggestedRules returns what "always allow" means for a request. Claude Code suggests a wider permission mode beside the
// rules for a command; that is taken only if it is the one suggestion, as for an edit.
func suggestedRules(suggestions []jsonx.Value) jsonx.Value {
	var rules []json.RawMessage
	for _, suggestion := range suggestions {
		if len(suggestions) == 1 || suggestion.Object().Text("type") != "setMode" {
			rules = append(rules, []byte(suggestion))
		}
	}
	return jsonx.Must(rules)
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
