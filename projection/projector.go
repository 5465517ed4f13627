// Package projection folds a session's events into the state that a UI shows. It uses no network, clock or randomness:
// the same events give the same bytes.
//
// Project folds a list. A Projector folds one event at a time, at a cost that does not grow with the session, and can
// be saved and restored at any point.
//
// Inside, a sequencer decides which events count and in what order, the handlers (handlers.go) turn those into rows,
// and a row store finds and pages the rows.
package projection

import (
	"cmp"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// DefaultLease is how long a runtime may be silent if its lease.renewed does not say.
const DefaultLease = sequencer.DefaultLease

// Version rises whenever the same events would fold to another state.
const Version = 2

// ErrNoPayload is what Options.Payload returns for an object that does not exist.
var ErrNoPayload = sequencer.ErrNoPayload

// Options configure a Projector. The zero value is ready.
type Options struct {
	// SessionID names the session in its threads. The default is the first that an event names.
	SessionID string
	// SourceCount is reported in the read model. The default is the number of runtimes seen.
	SourceCount int
	// Observe is told what became of each event, when that is decided. The outcome is valid during the call.
	Observe func(*Outcome)
	// Interrupted is told of each turn that a lost lease or a new epoch ends, since no event does. It gets an applied
	// outcome of an event that stands for that, with the type TurnInterrupted, which the state does not count.
	Interrupted func(*Outcome)
	// Payload fetches the payload of an event that has a PayloadRef.
	Payload func(ref string) ([]byte, error)
}

// Verdict is what became of an event.
type Verdict string

// The verdicts. Only Applied events are counted in Hydration.EventCount.
const (
	Applied   = Verdict(sequencer.Applied)
	Duplicate = Verdict(sequencer.Duplicate) // an event with its identity came before
	Fenced    = Verdict(sequencer.Fenced)    // its epoch has been replaced
	Invalid   = Verdict(sequencer.Invalid)
	Refused   = Verdict(sequencer.Refused) // a control event or a claim that does not apply
	Silent    = Verdict(sequencer.Silent)  // a tick, a lease event or a deletion: it took effect, but is no activity
)

// Outcome reports on one event.
type Outcome struct {
	Event    *envelope.Event
	EventID  string            // the event's own, or the one that stands for its epoch, runtime and sequence
	Position envelope.Position // without its Time; see LoggedAt
	LoggedAt time.Time
	Verdict  Verdict
	Reason   string // why it was not applied
	// Notice is set for a claim, whatever became of it.
	Notice *envelope.Notice

	// The rest is set for an applied event; Action also for a refused answer.
	Number int64 // Hydration.EventCount with this event
	Epoch  int64
	TurnID string
	Action *Action
	Inbox  *envelope.InboxItem // what the runtime must be told
	// Interrupts are the cancels that a prompt or a rewind brought about. The runtime must be told them first.
	Interrupts []envelope.InboxItem
	// WithdrawnTurns are the ids of the turns that a rewind withdrew. Withdrawn marks a later event of such work, which
	// shows in no view.
	WithdrawnTurns []string
	Withdrawn      bool
	// ArgumentsOf is the Order of the tool whose arguments the event continued, with the text Arguments.
	ArgumentsOf int64
	Arguments   []byte
	Late        bool  // it came after events that follow it in its runtime's sequence
	Ended       int64 // the Order of the tool that the event ended
	// Usage and CostUSD are what the event added to the session's totals.
	Usage   Usage
	CostUSD float64
}

// Projector folds one session. One goroutine owns it.
type Projector struct {
	options      Options
	seq          *sequencer.Sequencer
	rows         *rowstore.Store
	core         core
	paged        bool  // a page holds rows of the state
	highestPaged int64 // the highest Order in any page
	cur          current
	outcome      Outcome
	recent       recent
	rest         encodedRest
	savedCount   int64 // the event count at the last save
	savedBytes   int   // the size of the rows that stayed in memory then
	screen       screen
	largeInput   bool // an event has had a stored payload
}

// recent remembers the rows that the last event used, which the next one most often needs too.
type recent struct {
	thread *threadRow
	part   *partRow
	tool   *toolRow

	scope     Scope
	scopeName string
}

// core is the part of the views' state that has a fixed size.
type core struct {
	SessionID string `json:"sessionId,omitempty"`
	Order     int64  `json:"order,omitzero"` // the last one given out
	Listing
	OpeningOrder int64 `json:"openingOrder,omitzero"` // of the prompt that Opening is from
	// While a person's title stands, the runtime's waits here.
	Renamed      bool   `json:"renamed,omitzero"`
	RuntimeTitle string `json:"runtimeTitle,omitempty"`

	Machine    statusMachine `json:"machine"`
	ActiveRun  string        `json:"activeRun,omitempty"`
	ActiveTask string        `json:"activeTask,omitempty"`
	Background int           `json:"background,omitzero"`
	Answers    int64         `json:"answers,omitzero"`  // Overview.ActionChanges
	Answered   int           `json:"answered,omitzero"` // Runtime.AnsweredActions
	Expiry     time.Time     `json:"expiry,omitzero"`   // no pending action expires before this
	Aliased    bool          `json:"aliased,omitzero"`  // a turn has an alias

	Waiting    int    `json:"waitingInput,omitzero"` // inputs that wait for a claim
	ClaimEpoch int64  `json:"claimEpoch,omitzero"`   // one more than the last epoch in which a turn was claimed
	Unstarted  string `json:"unstarted,omitempty"`   // the turn that was claimed last, until its runtime starts it

	Rewind      envelope.Rewind `json:"rewind,omitzero"`
	RewindEntry int64           `json:"rewindEntry,omitzero"` // the Order of the last rewind's timeline entry
	RewindEpoch int64           `json:"rewindEpoch,omitzero"`
	Stopping    []stoppingTurn  `json:"stopping,omitempty"`
}

// Project returns the state of a whole list of events. Its end gives up any hole.
func Project(events []envelope.Event, o Options) State {
	p := New(o)
	p.Hydrate(events)
	p.Finish()
	return p.State()
}

// New returns the projector of a session with no events.
func New(o Options) *Projector { return NewArchived(nil, o) }

// NewArchived is New for a projector that will be saved.
func NewArchived(archive Archive, o Options) *Projector {
	return newProjector(sequencer.State{}, rowstore.Paging{}, archive, o)
}

// newProjector connects the views to a sequencer. These callbacks are the only ways in which events reach them.
func newProjector(state sequencer.State, paging rowstore.Paging, archive Archive, o Options) *Projector {
	p := &Projector{options: o, core: core{SessionID: o.SessionID}, rows: rowstore.New(paging, archive, decodePage)}
	reducer := sequencer.Reducer{
		Apply: p.apply, Refuse: p.refuse, Claims: claims{p}, Payload: o.Payload, Fault: p.logFault, Deleted: p.resetViews,
		HoleGivenUp: p.noteHole, Tick: p.expireActions,
		EpochEnded: p.settleEpoch, HasOpenWork: p.HasOpenWork, RuntimeLost: p.suspendRuntime, RuntimeReturned: p.resumeRuntime,
	}
	if o.Observe != nil {
		reducer.Observe = p.observe
	}
	p.seq = sequencer.New(state, p.rows, reducer)
	return p
}

// observe reports an outcome, with whatever the event's handler has put into it.
func (p *Projector) observe(a *sequencer.Arrival, verdict sequencer.Verdict, reason string) {
	o := &p.outcome
	o.Event, o.EventID, o.Position, o.LoggedAt, o.Verdict, o.Reason = a.Event, a.ID, a.Position, a.LoggedAt, Verdict(verdict), reason
	o.Number, o.Epoch, o.Late = p.seq.Count, p.seq.Epoch, a.Late
	if a.Claim != "" {
		o.Notice = &envelope.Notice{Epoch: o.Epoch, EpochLabel: p.seq.EpochLabel, Seq: a.Position.Seq, Claim: a.ID, Verdict: a.Claim}
	}
	p.options.Observe(o)
	o.Usage, o.CostUSD = Usage{}, 0
	o.Notice, o.Interrupts, o.WithdrawnTurns, o.Withdrawn = nil, nil, nil, false
	o.TurnID, o.Action, o.Inbox, o.ArgumentsOf, o.Arguments, o.Ended = "", nil, nil, 0, nil, 0
}

// Reset forgets every event.
func (p *Projector) Reset() {
	p.seq.Reset()
	p.resetViews()
}

func (p *Projector) resetViews() {
	p.core, p.paged, p.recent, p.rest, p.screen = core{SessionID: p.options.SessionID}, false, recent{}, encodedRest{}, screen{}
	p.highestPaged, p.savedCount, p.savedBytes = 0, 0, 0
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
func (p *Projector) Apply(e *envelope.Event) error { return p.seq.Apply(e) }

// ApplyMessage folds the events of one message of the log, as Apply does.
func (p *Projector) ApplyMessage(m envelope.Message) error {
	err := p.seq.ApplyMessage(m)
	if p.largeInput {
		p.releaseInput()
	}
	return err
}

// releaseInput lets go of the last event, which points into its whole message or its stored payload.
func (p *Projector) releaseInput() { p.cur, p.outcome, p.largeInput = current{}, Outcome{}, false }

// Err returns the error that has made the projector unusable, or nil.
func (p *Projector) Err() error { return p.rows.Err() }

// Finish says that no more events will come: every hole is given up.
func (p *Projector) Finish() { p.seq.GiveUpHoles() }

// Report adds a diagnostic about the log itself, such as a part of it that is gone, and marks the session degraded.
func (p *Projector) Report(code, title, detail string) error {
	p.logFault(sequencer.Fault{Code: code, Title: title, Detail: detail})
	p.seq.Degraded, p.seq.OnlyGaps = true, false
	return p.Err()
}

// State returns the state now. It shares no list with the projector. Once rows have been saved to pages, it has only
// the rest.
func (p *Projector) State() State { return p.Unpaged(0).State() }

// AppendState appends the JSON of State, with its members in the order that a head has.
func (p *Projector) AppendState(dst []byte) []byte {
	dst, _ = p.appendState(dst, nil)
	return dst
}

// Complete reports whether State has every row: no save has moved any to a page.
func (p *Projector) Complete() bool { return !p.paged }

// Runtime returns State().Runtime.
func (p *Projector) Runtime() Runtime {
	c := &p.core
	return Runtime{
		Status: c.Machine.status(), Epoch: p.seq.Epoch, EpochLabel: p.seq.EpochLabel,
		ActiveTurnID: c.Machine.activeTurn(), ActiveRunID: c.ActiveRun, ActiveTaskID: c.ActiveTask,
		PendingActions: c.Machine.Pending, AnsweredActions: c.Answered, BackgroundWork: c.Background,
		LatestEventID: p.seq.LatestID, LatestSequence: p.seq.LatestSeq, Rewind: c.Rewind,
	}
}

// Hydration returns State().Hydration.
func (p *Projector) Hydration() Hydration {
	c := p.seq
	h := Hydration{Status: Live, EventCount: c.Count, Duplicates: c.Duplicates, Fenced: c.Fenced, Invalid: c.Invalid, Late: c.Late}
	switch {
	case c.Held > 0:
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

func (p *Projector) sourceCount() int { return cmp.Or(p.options.SourceCount, p.seq.Runtimes) }

// Overview is what a list of sessions and a worker need to know beside Runtime and Hydration.
type Overview struct {
	Listing
	LastActivity time.Time // the log's time of the last applied event, other than session.edited
	// DeletedAt is the place in the log of the last deletion, or 0.
	DeletedAt uint64
	// ActionChanges rises whenever an action is made, answered or ended, or a person edits the session.
	ActionChanges int64
}

// Overview returns the overview.
func (p *Projector) Overview() Overview {
	return Overview{p.core.Listing, p.seq.Activity, p.seq.DeletedAt, p.core.Answers}
}
