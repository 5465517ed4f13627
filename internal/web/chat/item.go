package chat

import (
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

// itemKind says what a chatItem is.
type itemKind int

// The kinds of item.
const (
	kindPrompt itemKind = iota // text with the role user, system or developer
	kindText
	kindReasoning
	kindTool
	kindAction
	kindSubagent
	kindCustom
	kindFiles // those of a reply's text or of a call's result
	kindSource
)

// chatItem is one thing that was said or done.
type chatItem struct {
	Kind  itemKind
	Order int64
	// ID is unique within its kind, as stock clients need it to be. A prompt, a call, an action or a subagent has the
	// runtime's id, followed by "~" and its order if that id was used before.
	ID string
	// Hidden is set once the item is retracted.
	Hidden  bool
	Message *chatMessage
	// Subagent is whose work this is, or nil for the main agent's.
	Subagent *chatItem

	// Role, Text and Streaming are those of a prompt, a text or reasoning. A call is Streaming while its arguments are.
	Role      string
	Text      []byte
	Streaming bool
	// Rewrites counts the changes to Text that did more than append.
	Rewrites int

	Custom *projection.Part
	Tool   *projection.Tool
	Action *projection.Action
	Node   *projection.Node // a subagent's
	// Call is the call that an action guards, or that started a subagent. Approval is a call's latest approval.
	Call, Approval *chatItem
	// Delegation is the action by which the runtime asks the client to run a call.
	Delegation *chatItem

	// Part is the row of a prompt, a text or reasoning as it last came. Files are a prompt's, or those of a kindFiles.
	Part   *projection.Part
	Files  []envelope.Attachment
	Source *projection.Artifact

	// steers is set for a prompt that was submitted, and did not come in a list of past messages.
	steers  bool
	changed bool
}

func (it *chatItem) setText(from int, text string) {
	from = min(from, len(it.Text))
	if held := it.Text[from:]; len(text) < len(held) || text[:len(held)] != string(held) {
		it.Rewrites++
	}
	it.Text = append(it.Text[:from], text...)
}

// hasEnded reports whether a status is one that work ends with.
func hasEnded(status projection.Status) bool {
	switch status {
	case projection.Completed, projection.Failed, projection.Canceled, projection.Cancelled, projection.Interrupted:
		return true
	}
	return false
}

// unanswered reports whether an action still waits for a person.
func (it *chatItem) unanswered() bool {
	return it.Action.Status == projection.Pending && it.Action.Answer == nil
}

// isApproval reports whether an action is answered with yes or no. Any other is a question, answered with a value.
func (it *chatItem) isApproval() bool {
	kind := it.Action.ActionType
	if it.isDelegation() {
		return false
	}
	for _, word := range []string{"confirm", "approv", "permission", "tool"} {
		if strings.Contains(kind, word) {
			return true
		}
	}
	return kind == "" && !asksForValue(jsonx.Value(it.Action.Request).Object())
}

// isDelegation reports whether an action asks the client to run a call and send its result.
func (it *chatItem) isDelegation() bool {
	return it.Action.ActionType == envelope.ActionClientTool && it.Call != nil
}

// awaitsClient reports whether an item is a call that the client has yet to run.
func (it *chatItem) awaitsClient() bool { return it.Delegation != nil && it.Delegation.unanswered() }

// onlyFiles reports whether a text is there only to carry files, which have an item of their own.
func (it *chatItem) onlyFiles() bool {
	return it.Kind == kindText && len(it.Text) == 0 && len(it.Part.Attachments) > 0
}

func (it *chatItem) isUserPrompt() bool {
	return it.Kind == kindPrompt && it.Role == "user" && it.Subagent == nil && !it.Hidden
}

// promptID names a prompt for a rewind. The prompts of one list of past messages share their event.
func (it *chatItem) promptID() string {
	if it.steers || it.Part.MessageID == "" {
		return it.Part.SourceEventID
	}
	return it.Part.MessageID
}

// asksForValue reports whether a request has options, questions or a schema. The inspector draws a form for the same.
func asksForValue(request jsonx.Object) bool {
	questions := request.Get("questions")
	if questions == nil {
		questions = request.Get("input").Object().Get("questions")
	}
	return len(request.Get("options").Items()) > 0 || len(questions.Items()) > 0 ||
		request.Get("responseSchema", "requested_schema").Object().Get("type") != nil
}

// verdict returns how an approval was decided: by the runtime's own report, or else by the answer that was accepted.
func (it *chatItem) verdict() (approved, decided bool) {
	decision := it.Action.Decision
	if decision == "" && it.Action.Answer != nil {
		decision = it.Action.Answer.Decision
	}
	switch strings.ToLower(decision) {
	case envelope.DecisionAllow, "allowed", "approve", "approved":
		return true, true
	case envelope.DecisionDeny, "denied", "reject", "rejected":
		return false, true
	}
	return false, false
}

// question returns the words with which an action asks.
func (it *chatItem) question() string {
	if text := jsonx.Value(it.Action.Request).Object().Text("prompt", "message"); text != "" {
		return text
	}
	return it.Action.Title
}

// hasInput reports whether a call's arguments are as whole as they will get.
func (it *chatItem) hasInput() bool {
	return len(it.Tool.Input) > 0 || it.Tool.InputRef != "" && !it.Streaming || it.Tool.Status != projection.Running
}

// inputVersion changes when the arguments do.
func (it *chatItem) inputVersion() string {
	return string(it.Tool.Input) + it.Tool.InputPreview + it.Tool.InputRef
}

// outputVersion changes when the result or the way the call ended does. It is empty while the call has not ended.
func (it *chatItem) outputVersion() string {
	if !hasEnded(it.Tool.Status) {
		return ""
	}
	return string(it.Tool.Status) + string(it.Tool.Output) + it.Tool.OutputRef
}
