// Package adapt holds what the adapters of outside formats share: their interface, and the output to which they write
// turns, text and tool calls.
package adapt

import (
	"strconv"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// Adapter translates the records of one input, in order, and writes the events to the Output that it was made with.
// What it writes depends only on the records so far.
type Adapter interface {
	// Opening reports whether the record is one with which other runs could begin too. Such records wait for the
	// first that tells this run apart, and take their ids from it.
	Opening(record jsonx.Object) bool
	// Read translates one record. It ignores a type that it does not know.
	Read(record jsonx.Object) error
	// End tells the adapter that the input has ended.
	End()
	// Background reports whether work is open that outlives its turn.
	Background() bool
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
	e := envelope.Event{EventID: o.seed, Type: eventType, SubagentID: subagent, Timestamp: o.Time, Payload: payload.JSON()}
	if n := len(o.Events); n > 0 {
		e.EventID += "." + strconv.Itoa(n)
	}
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

// Abandon fails a turn that is still open when the next one begins.
func (o *Output) Abandon() {
	if o.Turn != "" {
		o.EndTurn(envelope.TurnFailed, Fields{}.Text("message", "The next run began before this one had ended."))
	}
}
