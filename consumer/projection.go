package consumer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

const (
	// MaxStateBytes bounds the JSON of a projection's state for one session.
	MaxStateBytes = projections.MaxStateBytes
	// DefaultHandlerTimeout is the default of Handler.Timeout.
	DefaultHandlerTimeout = 30 * time.Second
)

// Event is an event that the built-in snapshot has accepted: never a duplicate, and never fenced, invalid or refused.
// The receiver may keep it and change it.
type Event struct {
	// Event has its whole Payload, however large. Its EventID, SessionID and Timestamp are always set, and TurnID is that
	// of the turn to which the snapshot gives the event.
	envelope.Event
	// Number counts the session's accepted events from 1, as the snapshot's hydration.eventCount does.
	Number int64
	// SessionEpoch is the snapshot's epoch as of this event.
	SessionEpoch int64
	// Usage and CostUSD are what the event adds to the session's totals, also if it reports a running total.
	Usage   projection.Usage
	CostUSD float64

	deletedAt uint64
	id        string
	session   string
}

func newEvent(a projections.Accepted) (e Event) {
	e.Event = a.Event.Clone()
	e.Number, e.SessionEpoch, e.Usage, e.CostUSD = a.Number, a.Epoch, a.Usage, a.CostUSD
	e.deletedAt, e.id, e.session = a.DeletedAt, a.EventID, a.Session
	e.EventID, e.SessionID, e.TurnID, e.PayloadRef = a.EventID, a.Session, cmp.Or(a.TurnID, e.TurnID), ""
	if e.Timestamp.IsZero() {
		e.Timestamp = a.LoggedAt.UTC()
	}
	return e
}

// Key returns 32 hexadecimal digits by which to deduplicate a side effect. They are the same at every delivery of the event,
// by any worker and any version, and differ from those of every other event in the namespace.
func (e Event) Key() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %d %q", e.session, e.deletedAt, e.id))
	return fmt.Sprintf("%x", sum[:16])
}

// Projection folds each session's events into a state of the type S, which is stored as JSON in the bucket
// <namespace>_<name>_v<version> under the key session.<id>.
type Projection[S any] struct {
	// Name is 1 to 32 lower-case letters, digits or "-", starting with a letter.
	Name string
	// Version counts from 1. Raise it when S or Apply changes: a new version builds itself from the log, in a new bucket.
	Version int
	// Apply changes a session's state, which starts as the zero S and does so again after a deletion. The stored state
	// has had each accepted event once and in order. Apply may be called again for an event whose result was not stored, so
	// it must have no other effect. It is called for several sessions at once.
	//
	// An error or a panic stops that one session, which is tried again after a pause of at most a minute.
	Apply func(state *S, e Event) error
}

// NewProjection is New for a worker that keeps a user's projection. The workers of one name and version share the
// partitions among themselves. They rely on the built-in workers, for deadlines and to restore sessions cheaply.
func NewProjection[S any](ctx context.Context, nc *nats.Conn, config Config, p Projection[S]) (*Worker, error) {
	if p.Apply == nil {
		return nil, errors.New("a projection needs an Apply function")
	}
	if err := checkStorable(reflect.TypeFor[S](), map[reflect.Type]bool{}); err != nil {
		return nil, fmt.Errorf("the state of the projection %q would not survive as JSON: %w", p.Name, err)
	}
	return newWorker(ctx, nc, config, &definition{
		id:         subjects.Projection{Name: p.Name, Version: p.Version},
		newReducer: func() projections.Reducer { return &stateReducer[S]{apply: p.Apply} },
	})
}

// Handler gets the same events as a Projection, for side effects. It also gets each session.deleted that takes effect,
// and an event of the type projection.TurnInterrupted for each turn that a lost lease or a new epoch ends.
type Handler struct {
	// Name and Version are as in Projection. A new name or version starts at the beginning of the log.
	Name    string
	Version int
	// Handle gets each event at least once, and a session's next event only after it has returned nil. After a crash or a
	// handover it may get a session's last few events again; Event.Key tells. It is called for several sessions at once.
	//
	// An error or a panic stops that one session, and the same event comes again after a pause of at most a minute.
	Handle func(ctx context.Context, e Event) error
	// Timeout ends the context of each call. The default is DefaultHandlerTimeout.
	Timeout time.Duration
}

// NewHandler is NewProjection for a Handler.
func NewHandler(ctx context.Context, nc *nats.Conn, config Config, h Handler) (*Worker, error) {
	if h.Handle == nil || h.Timeout < 0 {
		return nil, errors.New("a handler needs a Handle function, and its timeout cannot be negative")
	}
	h.Timeout = cmp.Or(h.Timeout, DefaultHandlerTimeout)
	return newWorker(ctx, nc, config, &definition{
		id: subjects.Projection{Name: h.Name, Version: h.Version}, stateless: true,
		newReducer: func() projections.Reducer { return (*handlerReducer)(&h) },
	})
}

type stateReducer[S any] struct {
	state S
	apply func(*S, Event) error
}

func (r *stateReducer[S]) Load(state []byte) error { return json.Unmarshal(state, &r.state) }
func (r *stateReducer[S]) Save() ([]byte, error)   { return json.Marshal(&r.state) }

func (r *stateReducer[S]) Apply(_ context.Context, a projections.Accepted) error {
	return r.apply(&r.state, newEvent(a))
}

type handlerReducer Handler

func (*handlerReducer) Load([]byte) error     { return nil }
func (*handlerReducer) Save() ([]byte, error) { return nil, nil }

func (h *handlerReducer) Apply(ctx context.Context, a projections.Accepted) error {
	ctx, cancel := context.WithTimeout(ctx, h.Timeout)
	defer cancel()
	return h.Handle(ctx, newEvent(a))
}

// checkStorable refuses a type that would silently lose a part of itself whenever a session left memory.
func checkStorable(t reflect.Type, checked map[reflect.Type]bool) error {
	pointer := reflect.PointerTo(t)
	if checked[t] || pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return nil
	}
	checked[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return checkStorable(t.Elem(), checked)
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128:
		return fmt.Errorf("JSON has no form for the type %s", t)
	case reflect.Struct:
		for i := range t.NumField() {
			field := t.Field(i)
			if field.Tag.Get("json") == "-" {
				continue
			}
			if !field.IsExported() && (!field.Anonymous || field.Type.Kind() != reflect.Struct) {
				return fmt.Errorf("the field %s of %s is not exported; start its name with a capital", field.Name, t)
			}
			if err := checkStorable(field.Type, checked); err != nil {
				return err
			}
		}
	}
	return nil
}
