package envelope

import (
	"encoding/json"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// The kinds of InboxItem.
const (
	InboxAnswer = "answer"
	InboxCancel = "cancel"
	InboxPrompt = "prompt"
	InboxRewind = "rewind" // one that brought no new prompt
)

// The decisions of an answer. A runtime and its UI may agree on others.
const (
	DecisionAllow  = "allow"
	DecisionDeny   = "deny"
	DecisionAnswer = "answer" // to a question, with a value
)

// ActionClientTool is the actionType of a request that the user's client run a call. Its answer has the result as its
// value, or is a denial whose text says why the call failed.
const ActionClientTool = "client_tool"

// MaxInputBytes bounds the payload of an answer, a cancel or a prompt, and the request that an InboxItem repeats.
const MaxInputBytes = 256 << 10

// InboxItem is an answer, a cancel, a prompt or a rewind that a session accepted, as its runtime receives it.
type InboxItem struct {
	ID        string    `json:"id"`           // the id of the event that brought it
	Seq       uint64    `json:"seq,omitzero"` // that event's message in the log
	Kind      string    `json:"kind"`
	SessionID string    `json:"sessionId"`
	Epoch     Epoch     `json:"epoch,omitzero"` // the session's epoch when it was accepted, as runtimes name it
	RuntimeID string    `json:"runtimeId,omitempty"`
	ThreadID  string    `json:"threadId,omitempty"`
	TurnID    string    `json:"turnId,omitempty"`
	By        string    `json:"by,omitempty"`
	At        time.Time `json:"at,omitzero"`

	// An answer. Action ids can be reused, so RequestEventID says which request it is for.
	ActionID       string          `json:"actionId,omitempty"`
	RequestEventID string          `json:"requestEventId,omitempty"`
	ToolCallID     string          `json:"toolCallId,omitempty"`
	Request        json.RawMessage `json:"request,omitzero"` // left out if over MaxInputBytes
	Decision       string          `json:"decision,omitempty"`
	Value          json.RawMessage `json:"value,omitzero"`

	// Text is a prompt's text, or the reason given with a cancel or an answer.
	Text string `json:"text,omitempty"`

	// A prompt. Payload is the whole payload of its event; of an answer, it has only the metadata.
	// Attempt is 1 unless its turn is being tried again. An answer has it only in an offer.
	Payload json.RawMessage `json:"payload,omitzero"`
	Attempt int             `json:"attempt,omitzero"`

	// Background marks a cancel for the work that has outlived its turn: that of TurnID, or all if that is empty.
	Background bool `json:"background,omitzero"`

	// Rewind is set on the items of a rewind, and on every later prompt that was sent before a turn had started.
	Rewind Rewind `json:"rewind,omitzero"`

	// Position is set on an item that was read from an inbox. InboxOptions.After takes it.
	Position string `json:"position,omitempty"`
}

// Metadata returns the metadata of a prompt or an answer, or nil.
func (item *InboxItem) Metadata() json.RawMessage {
	return json.RawMessage(jsonx.Value(item.Payload).Object().Get("metadata"))
}

// InboxOptions says which items of an inbox to read.
type InboxOptions struct {
	// After is the Position of the last item that the caller has had.
	After string
	// All includes the items that have been dealt with.
	All bool
	// NoWait ends the iteration after the items that are there now.
	NoWait bool
}
