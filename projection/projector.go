// Package projection folds a session's events into the state that a UI shows. It uses no network, clock or randomness:
// the same events give the same bytes.
//
// Project folds a list. A Projector folds one event at a time, at a cost that does not grow with the session, and can
// be saved and restored at any point.
package projection

import (
	"cmp"
	"errors"
	"time"

	"github.com/agentfold/agentfold/envelope"
)

// Version rises whenever the same events would fold to another state.
const Version = 2

// ErrNoPayload is what Options.Payload returns for an object that does not exist.
var ErrNoPayload = errors.New("no such stored payload")

// Options configure a Projector. The zero value is ready.
type Options struct {
	// SessionID names the session in its threads. The default is the first that an event names.
	SessionID string
	// SourceCount is reported in the read model. The default is the number of runtimes seen.
	SourceCount int
	// Observe is told what became of each event, when that is decided. The outcome is valid during the call.
	Observe func(*Outcome)
	// Payload fetches the payload of an event that has a PayloadRef.
	Payload func(ref string) ([]byte, error)
}

// Verdict is what became of an event.
type Verdict string

// The verdicts. Only Applied events are counted in Hydration.EventCount.
const (
	Applied   Verdict = "applied"
	Duplicate Verdict = "duplicate"
	Fenced    Verdict = "fenced"
	Invalid   Verdict = "invalid"
	Late      Verdict = "late"    // a delta that came after its hole was given up
	Refused   Verdict = "refused" // an answer, cancel, prompt or deletion that does not apply
	Silent    Verdict = "silent"  // a tick, a lease event or a deletion: it took effect, but is no activity
)

// Outcome reports on one event.
type Outcome struct {
	Event    *envelope.Event
	EventID  string            // the event's own, or the one that stands for its epoch, runtime and sequence
	Position envelope.Position // without its Time; see LoggedAt
	LoggedAt time.Time
	Verdict  Verdict
	Reason   string // why it was not applied

	// The rest is set for an applied event; Action also for a refused answer.
	Number int64 // Hydration.EventCount with this event
	Epoch  int64
	TurnID string
	Action *Action
	Inbox  *envelope.InboxItem // what the runtime must be told
	// ArgumentsOf is the Order of the tool whose arguments the event continued, with the text Arguments.
	ArgumentsOf int64
	Arguments   []byte
	Ended       int64 // the Order of the tool that the event ended
}

// Projector folds one session. One goroutine owns it.
type Projector struct {
	options Options
	core    core
	table
	decoder envelope.Decoder
	cur     current
	outcome Outcome
	recent  recent

	fetchedPayload bool
}

// recent remembers the rows that the last event used, which the next one most often needs too.
type recent struct {
	stream  *streamRow
	counter *counterRow
	thread  *threadRow
	part    *partRow

	scope     Scope
	scopeName string
}

// core is the part of the fold's state that has a fixed size.
type core struct {
	SessionID string    `json:"sessionId,omitempty"`
	Count     int64     `json:"count,omitzero"`
	Order     int64     `json:"order,omitzero"` // the last one given out
	Activity  time.Time `json:"activity,omitzero"`
	EventTime time.Time `json:"eventTime,omitzero"`
	Title     string    `json:"title,omitempty"`
	Opening   string    `json:"opening,omitempty"` // the start of the first prompt

	Epoch      int64          `json:"epoch,omitzero"`
	EpochLabel envelope.Epoch `json:"epochLabel,omitzero"`
	NextNumber int64          `json:"nextNumber,omitzero"` // numbered epochs below it have been opened or passed over

	Machine     machine `json:"machine"`
	ActiveRun   string  `json:"activeRun,omitempty"`
	ActiveTask  string  `json:"activeTask,omitempty"`
	Background  int     `json:"background,omitzero"`
	Sources     int     `json:"sources,omitzero"`
	LastRuntime string  `json:"lastRuntime,omitempty"`
	Sequenced   string  `json:"sequenced,omitempty"`
	LatestID    string  `json:"latestId,omitempty"`
	LatestSeq   int64   `json:"latestSeq,omitzero"`
	Answers     int64   `json:"answers,omitzero"`
	Aliased     bool    `json:"aliased,omitzero"`

	Waiting    int   `json:"waiting,omitzero"`
	Arrivals   int64 `json:"arrivals,omitzero"`
	Lost       int   `json:"lost,omitzero"`
	Degraded   bool  `json:"degraded,omitzero"`
	Duplicates int64 `json:"duplicates,omitzero"`
	Fenced     int64 `json:"fenced,omitzero"`
	Invalid    int64 `json:"invalid,omitzero"`
	Late       int64 `json:"late,omitzero"`

	Deadline  time.Time `json:"deadline,omitzero"` // as of the last save
	DeletedAt uint64    `json:"deletedAt,omitzero"`
}

// Project returns the state of a whole list of events. Its end gives up any hole.
func Project(events []envelope.Event, o Options) State {
	p := New(o)
	p.Hydrate(events)
	p.Finish()
	return p.State()
}

// New returns the projector of a session with no events.
func New(o Options) *Projector {
	p := &Projector{options: o}
	p.Reset()
	return p
}

// Reset forgets every event.
func (p *Projector) Reset() {
	p.core = core{SessionID: p.options.SessionID}
	p.table = newTable(p.archive)
	p.recent = recent{}
}

// Hydrate replaces all that has been applied with events.
func (p *Projector) Hydrate(events []envelope.Event) {
	p.Reset()
	for i := range events {
		_ = p.Apply(&events[i]) // the error stays, and the next call of Apply returns it
	}
}

// Apply folds one event, which is checked as if it had been published. An invalid event is no error: it becomes a
// diagnostic. Apply fails only if the archive or Options.Payload does, and the projector is unusable after that.
func (p *Projector) Apply(e *envelope.Event) error {
	p.receive(p.decoder.Recode(e), envelope.Position{}, time.Time{})
	return p.err
}

// ApplyMessage folds the events of one message of the log, as Apply does.
func (p *Projector) ApplyMessage(m envelope.Message) error {
	for index, e := range p.decoder.Events(m) {
		if p.receive(e, envelope.Position{Seq: m.Seq, Index: index}, m.Time); p.err != nil {
			break
		}
	}
	if p.fetchedPayload {
		p.releaseInput()
	}
	return p.err
}

// releaseInput lets go of the last event, which points into its whole message or its stored payload.
func (p *Projector) releaseInput() {
	p.decoder.Release()
	p.cur.reset()
	p.outcome, p.fetchedPayload = Outcome{}, false
}

// Err returns the error that has made the projector unusable, or nil.
func (p *Projector) Err() error { return p.err }

// Finish says that no more events will come: every hole is given up.
func (p *Projector) Finish() {
	p.loadTracked()
	p.giveUpAll()
}

// Report adds a diagnostic about the log itself, such as a part of it that is gone, and marks the session degraded.
func (p *Projector) Report(code, title, detail string) error {
	p.cur.reset()
	p.fault(code, title, detail)
	p.core.Degraded = true
	return p.err
}

// State returns the state now. It shares no list with the projector. Once rows have been saved to pages, it has only
// the rest.
func (p *Projector) State() State {
	return p.Unpaged(0).State()
}

// Complete reports whether State has every row: no save has moved any to a page.
func (p *Projector) Complete() bool { return !p.Incomplete }

// Runtime returns State().Runtime.
func (p *Projector) Runtime() Runtime {
	c := &p.core
	return Runtime{
		Status: c.Machine.status(), Epoch: c.Epoch, EpochLabel: c.EpochLabel,
		ActiveTurnID: c.Machine.activeTurn(), ActiveRunID: c.ActiveRun, ActiveTaskID: c.ActiveTask,
		PendingActions: c.Machine.Pending, BackgroundWork: c.Background,
		LatestEventID: c.LatestID, LatestSequence: c.LatestSeq,
	}
}

// Hydration returns State().Hydration.
func (p *Projector) Hydration() Hydration {
	c := &p.core
	h := Hydration{Status: Live, EventCount: c.Count, Duplicates: c.Duplicates, Fenced: c.Fenced, Invalid: c.Invalid, Late: c.Late}
	switch {
	case c.Waiting > 0:
		h.Status = Repairing
	case c.Lost > 0:
		h.Status = Stale
	case c.Degraded:
		h.Status = Degraded
	case c.Count == 0:
		h.Status = Idle
	}
	return h
}

func (p *Projector) sourceCount() int { return cmp.Or(p.options.SourceCount, p.core.Sources) }

// Overview is what a list of sessions and a worker need to know beside Runtime and Hydration.
type Overview struct {
	Title        string    // the start of the session's title
	Opening      string    // the start of the first prompt
	LastActivity time.Time // the log's time of the last applied event
	// DeletedAt is the place in the log of the last deletion, or 0.
	DeletedAt uint64
	// ActionChanges rises whenever an action is made, answered or ended.
	ActionChanges int64
}

// Overview returns the overview.
func (p *Projector) Overview() Overview {
	return Overview{p.core.Title, p.core.Opening, p.core.Activity, p.core.DeletedAt, p.core.Answers}
}
