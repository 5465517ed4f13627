// Package adapt holds what the built-in formats share: their description, and the Output that has the rules for turns,
// text and tool calls.
package adapt

import (
	"strconv"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Format describes a built-in input format.
type Format struct {
	Name  string // for --format
	Title string // for errors
	// Recognize reports whether a record can only be in this format.
	Recognize func(jsonx.Object) bool
	NewReader func(*Output) Reader
	// Identity, if set, returns the part of a record that ids derive from.
	Identity func(jsonx.Object) jsonx.Object
	// EncodeInbox is set if the agent takes input. See adapter.InboxEncoder.
	EncodeInbox func(*envelope.InboxItem) []byte
}

// Reader is adapter.Adapter for records that are already parsed. It writes its events to the Output that it was made with.
type Reader interface {
	Opening(record jsonx.Object) bool
	Read(record jsonx.Object) error
	End()
}

// Output gathers the events of one record, and keeps the turn and the tool calls that are open across records.
type Output struct {
	// Prompt opens the first turn, for an input that does not hold it.
	Prompt string
	// Turn is the open turn, or "". LastTurn is the newest, open or not.
	Turn, LastTurn string
	// Time is when the record was written, if it says so.
	Time   time.Time
	Events []envelope.Event

	seed  string
	ids   int
	echo  string // Prompt, until the input has repeated it
	calls map[string]*Call
}

// NewOutput returns the output of an input whose first turn answers prompt, which may be "".
func NewOutput(prompt string) *Output {
	return &Output{Prompt: prompt, echo: prompt, calls: map[string]*Call{}}
}

// Begin starts a record, whose ids all derive from seed.
func (o *Output) Begin(seed string) {
	o.Events, o.Time, o.seed, o.ids = o.Events[:0], time.Time{}, seed, 0
}

// NewID returns an id for a turn, a message or a step.
func (o *Output) NewID() string {
	o.ids++
	return o.seed + "-" + strconv.Itoa(o.ids)
}

// Emit adds an event of a subagent, or of the open turn if subagent is "". The result is valid until the next event.
func (o *Output) Emit(eventType, subagent string, payload Fields) *envelope.Event {
	e := envelope.Event{Type: eventType, SubagentID: subagent, Timestamp: o.Time, Payload: payload.JSON()}
	if subagent == "" {
		e.TurnID = o.Turn
	}
	o.Events = append(o.Events, e)
	return &o.Events[len(o.Events)-1]
}

// OpenTurn starts a turn unless one is open.
func (o *Output) OpenTurn() { o.open(nil) }

func (o *Output) open(prompt Fields) {
	opens := o.Turn == ""
	if opens {
		o.Turn = o.NewID()
		o.LastTurn = o.Turn
	}
	if o.Prompt != "" {
		o.Emit(envelope.TurnSubmitted, "", Fields{}.Text("messageId", o.NewID()).Text("text", o.Prompt))
		o.Prompt = ""
	}
	if prompt != nil {
		o.Emit(envelope.TurnSubmitted, "", prompt)
	}
	if opens {
		o.Emit(envelope.TurnStarted, "", nil)
	}
}

// Submit adds what the user wrote to the open turn, or opens one with it. Content is text or a list of blocks.
func (o *Output) Submit(messageID string, content jsonx.Value) {
	text, attachments := Content(content)
	if text != "" && text == o.echo && attachments == nil {
		o.echo = ""
		o.OpenTurn()
		return
	}
	if messageID == "" {
		messageID = o.NewID()
	}
	o.open(Fields{}.Text("messageId", messageID).Text("text", text).Raw("attachments", attachments))
}

// EndTurn ends the open turn, which it first starts if that line was missing.
func (o *Output) EndTurn(eventType string, payload Fields) {
	o.OpenTurn()
	o.Emit(eventType, "", payload)
	o.Turn, o.echo = "", ""
}

// FailOpenTurn fails a turn that is still open when the next one begins.
func (o *Output) FailOpenTurn() {
	if o.Turn != "" {
		o.EndTurn(envelope.TurnFailed, Fields{}.Text("message", "The next run began before this one had ended."))
	}
}
