// Package adapt holds what the built-in formats share: their description, and the Output that has the rules for turns,
// text and tool calls.
package adapt

import (
	"slices"
	"strconv"
	"strings"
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
	// Done, if set, is the record that the "[DONE]" of server-sent events stands for.
	Done string
	// Untyped says that its records have no member "type".
	Untyped bool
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
	// Recorded says that the input is not live.
	Recorded bool
	// Unprompted says that the next turn answers no prompt. HistoryFollows says that it may list its prompt and the
	// messages before that only later. Opening the turn clears both.
	Unprompted, HistoryFollows bool

	seed    string
	ids     int
	asides  int
	inAside bool
	failed  bool   // LastTurn has failed
	echo    string // Prompt, until the input has repeated it
	tree    tree
	calls   map[string]*Call
}

// NewOutput returns the output of an input whose first turn answers prompt, which may be "".
func NewOutput(prompt string) *Output {
	return &Output{Prompt: prompt, echo: prompt, calls: map[string]*Call{}}
}

// Begin starts a record, whose ids all derive from seed.
func (o *Output) Begin(seed string) {
	o.Events, o.Time, o.seed, o.ids, o.asides = o.Events[:0], time.Time{}, seed, 0, 0
	o.tree.entry, o.tree.noted = "", 0
}

// Finish gives the record's events their ids, and returns them.
func (o *Output) Finish() []envelope.Event {
	o.keepEvents()
	n := 0
	for i := range o.Events {
		e := &o.Events[i]
		if strings.HasPrefix(e.EventID, o.seed+"+") {
			continue
		}
		if e.EventID == "" {
			e.EventID = EventID(o.seed, n)
		}
		n++
	}
	return slices.DeleteFunc(o.Events, func(e envelope.Event) bool { return e.Type == "" })
}

// Skip uses up the id of an event that released versions made here, so that the record's other events keep theirs.
func (o *Output) Skip() { o.Emit("", "", nil) }

// EventID returns the id of a record's nth event, from 0.
func EventID(record string, n int) string {
	if n == 0 {
		return record
	}
	return record + "." + strconv.Itoa(n)
}

// Aside numbers the events and ids that emit makes apart from the record's others. Sessions hold the ids that released
// versions derived, so an event that those did not make must not shift the rest.
func (o *Output) Aside(emit func()) {
	was := o.inAside
	o.inAside = true
	emit()
	o.inAside = was
}

func (o *Output) asideID() string {
	o.asides++
	return o.seed + "+" + strconv.Itoa(o.asides)
}

// NewID returns an id for a turn, a message or a step.
func (o *Output) NewID() string {
	if o.inAside {
		return o.asideID()
	}
	o.ids++
	return o.seed + "-" + strconv.Itoa(o.ids)
}

// Emit adds an event of a subagent, or of the open turn if subagent is "". The result is valid until the next event.
func (o *Output) Emit(eventType, subagent string, payload Fields) *envelope.Event {
	e := envelope.Event{Type: eventType, SubagentID: subagent, Timestamp: o.Time, Payload: payload.JSON()}
	if subagent == "" {
		e.TurnID = o.Turn
	}
	if o.inAside {
		e.EventID = o.asideID()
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
		o.Emit(envelope.TurnSubmitted, "", Fields{}.Text("messageId", o.NewID()).Text("text", o.Prompt).Flag("historyFollows", o.HistoryFollows))
		o.Prompt = ""
	}
	if prompt != nil {
		o.Emit(envelope.TurnSubmitted, "", prompt)
	}
	if opens {
		o.Emit(envelope.TurnStarted, "", Fields{}.Flag("unprompted", o.Unprompted).Flag("historyFollows", o.HistoryFollows))
		o.Unprompted, o.HistoryFollows = false, false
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
	own := messageID != "" // so another input may state the same message again
	if !own {
		messageID = o.NewID()
	}
	o.open(Fields{}.Text("messageId", messageID).Flag("once", own).Text("text", text).Raw("attachments", attachments))
}

// EndTurn ends the open turn, which it first starts if that line was missing.
func (o *Output) EndTurn(eventType string, payload Fields) {
	o.OpenTurn()
	o.Emit(eventType, "", payload)
	o.Turn, o.echo, o.failed = "", "", eventType == envelope.TurnFailed
}

// EndRun is EndTurn for a format whose producers repeat an ending, or send two. The turn has one outcome: a failure if
// either ending is one, and otherwise the first.
func (o *Output) EndRun(eventType string, payload Fields) {
	if o.Turn == "" && o.LastTurn != "" {
		if o.failed || eventType != envelope.TurnFailed {
			return
		}
		o.resume()
	}
	o.EndTurn(eventType, payload)
}

// Retry goes on with the last turn if that has failed, and reports whether it did.
func (o *Output) Retry() bool {
	retries := o.Turn == "" && o.failed
	if retries {
		o.resume()
	}
	return retries
}

func (o *Output) resume() {
	o.Turn = o.LastTurn
	o.Emit(envelope.TurnStarted, "", Fields{}.Flag("resumed", true))
}

// Result keeps the value that a run returns beside its messages, if there is one.
func (o *Output) Result(value jsonx.Value) {
	if value != nil {
		o.Aside(func() { o.Emit(envelope.SessionUpdated, "", Fields{}.Raw("structuredOutput", value)) })
	}
}

// Spend reports usage and cost that no turn's end includes.
func (o *Output) Spend(subagent string, usage Usage, cost float64) {
	if usage != (Usage{}) || cost > 0 {
		o.Aside(func() {
			o.Emit(envelope.UsageReported, subagent, Fields{}.Raw("usage", usage.JSON()).Number("costUsd", cost))
		})
	}
}

// FailOpenTurn fails a turn that is still open when the next one begins.
func (o *Output) FailOpenTurn() {
	if o.Turn != "" {
		o.EndTurn(envelope.TurnFailed, Fields{}.Text("message", "The next run began before this one had ended."))
	}
}
