// Package sequencer decides which of a session's events count, and in what order: messages in, accepted events out. It
// drops duplicates, fences old epochs, holds events behind a hole in their sequence, and follows leases, ticks and
// deletions. It knows nothing of tools or text, and uses no clock: its only time is the log's.
//
// In the row store it uses the key kinds 'a' and 'b', the group kinds 1 to 3, and the kinds 0 to 2 of seen names.
package sequencer

import (
	"errors"
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// ErrNoPayload is what Reducer.Payload returns for an object that does not exist.
var ErrNoPayload = errors.New("no such stored payload")

// Verdict is what became of an event. The constants of the same names in package projection describe each.
type Verdict string

// The verdicts.
const (
	Applied   Verdict = "applied"
	Duplicate Verdict = "duplicate"
	Fenced    Verdict = "fenced"
	Invalid   Verdict = "invalid"
	Refused   Verdict = "refused"
	Silent    Verdict = "silent"
)

// Arrival is an event with what the log knows of it. It is valid during the call that it is passed to.
type Arrival struct {
	Event    *envelope.Event
	ID       string // the event's own, or one made of its epoch, runtime and sequence
	Position envelope.Position
	LoggedAt time.Time
	Claim    string // the verdict on a claim, for Reducer.Observe

	// The rest is set for Reducer.Refuse and Reducer.Apply.
	At      time.Time    // the event's timestamp, or else LoggedAt
	Payload jsonx.Object // the members of its payload
	Late    bool         // it came after its hole was given up, so events that follow it have been applied
	// Total is a running total that the reducer may keep for each runtime and epoch. It is nil for a control event.
	Total *float64
}

// Fault is something wrong with the log itself: a hole that was given up, an invalid event or an unusable payload.
type Fault struct {
	Code, Title, Detail string
	At                  time.Time
	EventID             string            // of an event whose payload is unusable
	Position            envelope.Position // of an invalid event
	Mended              bool              // the events that a runtime's earlier faults of this code named have all come
}

// Reducer is the state that a sequencer drives. Only Apply is required.
type Reducer struct {
	// Apply gets each accepted event, once and in order. State.Count does not include it yet.
	Apply func(*Arrival)
	// Refuse says why a control event does not apply to the reducer's state, or returns "". What it refuses is not
	// counted. That is why users' projections follow the agent views, and have no sequencer of their own.
	Refuse func(*Arrival) (reason string)
	Claims Claims
	// Observe is told the verdict on each event, when that is decided.
	Observe func(a *Arrival, verdict Verdict, reason string)
	// Payload fetches the payload of an event that has a PayloadRef.
	Payload func(ref string) ([]byte, error)
	Fault   func(Fault)
	// HoleGivenUp is called with the missing sequences of a runtime, before the events that waited for them apply.
	HoleGivenUp func(runtimeID string, from, through int64)
	// Tick is called with the log time of each clock.tick.
	Tick func(now time.Time)
	// Deleted is called after a deletion has emptied the sequencer and the row store.
	Deleted func()
	// EpochEnded is called before a new epoch opens.
	EpochEnded func()
	// HasOpenWork says whether a runtime's lease can run out now. Without it, none does.
	HasOpenWork func(runtimeID string) bool
	// RuntimeLost ends the work of a runtime whose lease is over, and reports whether there was any.
	RuntimeLost func(runtimeID string, at time.Time) bool
	// RuntimeReturned is called before the next event of a runtime that was lost.
	RuntimeReturned func(runtimeID string)
}

// State is the part of a sequencer that has a fixed size. A reducer may read it, and may set and clear Degraded.
type State struct {
	Count     int64     `json:"count,omitzero"`     // of applied events
	Activity  time.Time `json:"activity,omitzero"`  // when the last of them was logged
	EventTime time.Time `json:"eventTime,omitzero"` // its Arrival.At
	LatestID  string    `json:"latestId,omitempty"`
	LatestSeq int64     `json:"latestSeq,omitzero"`

	Epoch      int64          `json:"epoch,omitzero"` // how many have been opened
	EpochLabel envelope.Epoch `json:"epochLabel,omitzero"`
	NextNumber int64          `json:"nextNumber,omitzero"` // numbered epochs below it have been opened or passed over

	Runtimes      int    `json:"sources,omitzero"`
	LastRuntime   string `json:"lastRuntime,omitempty"`
	LastSequenced string `json:"sequenced,omitempty"` // the runtime of the last event that had a sequence

	Held     int   `json:"waiting,omitzero"`  // events behind a hole now
	EverHeld int64 `json:"arrivals,omitzero"` // numbers them
	Lost     int   `json:"lost,omitzero"`     // runtimes whose lease ran out with work open
	Degraded bool  `json:"degraded,omitzero"` // there has been a Fault
	Gaps     int   `json:"gaps,omitzero"`     // runtimes with a hole that was given up and has not been filled
	// OnlyGaps says that filling those holes ends Degraded. GapsLost says that an earlier epoch ended with holes.
	OnlyGaps   bool  `json:"onlyGaps,omitzero"`
	GapsLost   bool  `json:"gapsLost,omitzero"`
	Duplicates int64 `json:"duplicates,omitzero"`
	Fenced     int64 `json:"fenced,omitzero"`
	Invalid    int64 `json:"invalid,omitzero"`
	Late       int64 `json:"late,omitzero"`

	SavedDeadline time.Time `json:"deadline,omitzero"`
	DeletedAt     uint64    `json:"deletedAt,omitzero"` // the log sequence of the last deletion
	Fence         string    `json:"fence,omitempty"`    // the label of the epoch that it fences
}

// Sequencer orders the events of one session. One goroutine owns it. Its methods that fold fail only if the row store's
// archive or Reducer.Payload does, and it is unusable after that.
type Sequencer struct {
	State
	// ImportedAt is the LoggedAt that the input in hand brought along from another log, or the zero time.
	ImportedAt time.Time

	rows    *rowstore.Store
	reducer Reducer
	decoder envelope.Decoder
	arrival Arrival
	members jsonx.Object // the memory of arrival.Payload
	// The last event's stream and counter, which the next one most often needs too.
	lastStream  *stream
	lastCounter *counter

	started        bool // it has had input since it was made, so SavedDeadline may be out of date
	fetchedPayload bool
}

// New returns a sequencer that goes on from a state. It keeps its records in rows, which the reducer may share.
func New(state State, rows *rowstore.Store, reducer Reducer) *Sequencer {
	return &Sequencer{State: state, rows: rows, reducer: reducer, decoder: envelope.Decoder{ReadOnly: true}}
}

// Reset forgets every event, and empties the row store.
func (s *Sequencer) Reset() {
	s.State, s.lastStream, s.lastCounter = State{}, nil, nil
	s.rows.Reset()
}

// Apply takes one event that is in no log, and checks it as if it had been published.
func (s *Sequencer) Apply(e *envelope.Event) error {
	s.admit(s.decoder.Recode(e), envelope.Position{}, time.Time{})
	return s.rows.Err()
}

// ApplyMessage takes the events of one message of the log.
func (s *Sequencer) ApplyMessage(m envelope.Message) error {
	for index, e := range s.decoder.Events(m) {
		if s.admit(e, envelope.Position{Seq: m.Seq, Index: index}, m.Time); s.rows.Err() != nil {
			break
		}
	}
	if s.fetchedPayload {
		s.releaseInput()
	}
	return s.rows.Err()
}

// releaseInput lets go of the last event, which points into its whole message or its stored payload.
func (s *Sequencer) releaseInput() {
	s.decoder.Release()
	clear(s.members[:cap(s.members)])
	s.arrival, s.fetchedPayload = Arrival{}, false
}

// deliver gives the reducer a runtime's event whose turn has come. Lease events stop here.
func (s *Sequencer) deliver(st *stream, a *Arrival) {
	e := a.Event
	if a.Total = &st.Total; !s.prepare(a) {
		return
	}
	if st.Expired {
		s.revive(st)
	}
	if s.LastRuntime = st.RuntimeID; e.Sequenced() {
		s.LastSequenced = st.RuntimeID
	}
	if e.Type == envelope.LeaseRenewed || e.Type == envelope.LeaseReleased {
		s.applyLease(st, a)
		s.observe(a, Silent, "")
		return
	}
	if !st.Counted {
		if st.Counted = true; s.rows.See(seenRuntime, st.RuntimeID) {
			s.Runtimes++
		}
	}
	st.Idle = false
	if s.accept(a); !st.Working || e.Type != envelope.ModelDelta { // a delta rarely ends work, and a needless deadline is harmless
		s.updateWorking(st)
	}
}

// prepare fetches and parses an event's payload. It reports whether the sequencer can go on.
func (s *Sequencer) prepare(a *Arrival) bool {
	if a.At = a.Event.Timestamp.UTC(); a.At.IsZero() && !a.Event.Untimed {
		a.At = a.LoggedAt.UTC()
	}
	if e := a.Event; e.PayloadRef != "" {
		payload, err := []byte(nil), ErrNoPayload
		if s.reducer.Payload != nil {
			payload, err = s.reducer.Payload(e.PayloadRef)
		}
		if err != nil && !errors.Is(err, ErrNoPayload) {
			s.rows.Fail(err)
			return false
		}
		if e.Payload, s.fetchedPayload = payload, true; err == nil {
			err = e.Check()
		}
		if err != nil {
			e.Payload, s.Degraded = nil, true
			s.report(Fault{Code: "payload_missing", Title: "A stored payload is unusable", Detail: err.Error(), At: a.At, EventID: a.ID})
		}
	}
	members := s.members[:0]
	for name, value := range s.decoder.PayloadMembers(a.Event) {
		members = slices.Grow(members, 1)[:len(members)+1]
		m := &members[len(members)-1] // filled in place, which is much faster than appending a whole member
		m.Name, m.Value = name, jsonx.Value(value)
	}
	a.Payload, s.members = members, members
	return true
}

func (s *Sequencer) accept(a *Arrival) {
	s.reducer.Apply(a)
	s.Count++
	if s.LatestID, s.LatestSeq, s.EventTime = a.ID, a.Event.Sequence, a.At; a.Event.Type != envelope.SessionEdited {
		s.Activity = a.LoggedAt
	}
	s.observe(a, Applied, "")
}

func (s *Sequencer) observe(a *Arrival, verdict Verdict, reason string) {
	if s.reducer.Observe != nil && s.rows.Err() == nil {
		s.reducer.Observe(a, verdict, reason)
	}
}

func (s *Sequencer) report(f Fault) {
	s.OnlyGaps = s.OnlyGaps && f.Code == CodeGap
	if s.reducer.Fault != nil {
		s.reducer.Fault(f)
	}
}
