package projections

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

const (
	// MaxStateBytes bounds the JSON of a session's state. Every commit writes all of it.
	MaxStateBytes = 256 << 10
	maxErrorBytes = 1 << 10
	// commitEvery bounds the work that a crash repeats, however long a run of messages takes.
	commitEvery = time.Second
	// A fold keeps leastKept bytes of finished rows at first, and more each time that an event has needed an older one.
	leastKept, mostKept = 16 << 10, 4 << 20
)

// Accepted is an event that the built-in fold has applied, a deletion that has taken effect, or for a handler the
// interruption of a turn. It is valid during the call.
type Accepted struct {
	*projection.Outcome
	Session   string
	DeletedAt uint64 // the log sequence of the session's last deletion, after which event ids may come again
}

// Reducer is a user's code with its state for one session. Any of its methods may panic.
type Reducer interface {
	// Load replaces the zero state by a stored one.
	Load(state []byte) error
	Apply(ctx context.Context, e Accepted) error
	// Save returns the state's JSON, or nil if the reducer keeps none.
	Save() ([]byte, error)
}

// StoppedError is a failure of the user's code, or of its state. It concerns one session alone.
type StoppedError struct {
	Reason string
	Stack  []byte // of a panic
}

func (e *StoppedError) Error() string { return e.Reason }

// guard runs the user's code, and turns its error or panic into a StoppedError.
func guard(work func() error) (stopped *StoppedError) {
	defer func() {
		if fault := recover(); fault != nil {
			stopped = &StoppedError{Reason: fmt.Sprint("panic: ", fault), Stack: debug.Stack()}
		}
	}()
	if err := work(); err != nil {
		return &StoppedError{Reason: err.Error()}
	}
	return nil
}

// Source is what the sessions of one projection share.
type Source struct {
	Store      *store.Store
	Bucket     *store.Bucket
	NewReducer func() Reducer
	// Stateless says that the reducer is a handler, which can go on from the very event at which it failed.
	Stateless bool
	// FetchSlots bounds the stored payloads in memory. The slots are separate from the built-in fold's, so a slow
	// reducer does not hold up the snapshots.
	FetchSlots   chan struct{}
	BeforeCommit func() error // an error stops the commit
}

// Session is one session of one projection. Any number may exist for the same session: the first to commit wins, and the
// others get store.ErrConflict. One goroutine owns it. After any error it must be dropped.
type Session struct {
	*Source
	// Applied counts the events that the reducer has had. The owner may reset it.
	Applied int
	// TrimmedThrough, if set, says that the log lost its messages through this sequence before they were read.
	TrimmedThrough uint64
	// Spare is how many bytes of finished rows the fold may keep in any case, since an event that needs a dropped one is costly.
	Spare int

	id       string
	reducer  Reducer
	stored   Value
	revision uint64
	partial  bool
	dirty    bool
	since    time.Time // when it became dirty

	fold    *sessions.Fold
	fromLog bool
	keep    int  // how many bytes of finished rows the fold keeps
	shed    bool // it has dropped others
	skip    int  // how many events of the next message the reducer has had
	message messageState
}

// messageState lasts while one message is folded.
type messageState struct {
	ctx             context.Context // nil between messages, when the fold only repeats what the reducer has had
	loggedAt        time.Time
	handled         int
	stopped         *StoppedError
	refusedDeletion bool
}

// Open continues a session from its stored value, or starts it. fromLog is as in sessions.AtOptions.
func (source *Source) Open(ctx context.Context, id string, fromLog bool) (s *Session, err error) {
	s = &Session{Source: source, id: id, reducer: source.NewReducer(), fromLog: fromLog, keep: leastKept}
	if s.stored, s.revision, err = Read(ctx, s.Bucket, id); err != nil {
		return nil, err
	}
	at := s.stored.Log
	s.partial, s.dirty, s.since = s.stored.Partial, s.stored.Error != "", time.Now()
	if err := s.openFold(ctx, at); err != nil {
		return nil, err
	}
	now := s.Coverage()
	if now.Seq == at.Seq && now.Messages == at.Messages {
		s.skip = s.stored.Handled
	}
	if s.stored.State == nil {
		return s, nil
	}
	if stopped := guard(func() error { return s.reducer.Load(s.stored.State) }); stopped != nil {
		stopped.Reason = "the stored state does not fit the state's type; raise the version: " + stopped.Reason
		return nil, s.stop(ctx, stopped)
	}
	return s, nil
}

// openFold restores the built-in fold at a place in the session, or at the deletion that has come since.
func (s *Session) openFold(ctx context.Context, at snapshot.Coverage) (err error) {
	options := sessions.AtOptions{Observe: s.observe, FetchSlots: s.FetchSlots, FromLog: s.fromLog}
	if s.Stateless {
		options.Interrupted = func(o *projection.Outcome) {
			o.LoggedAt = s.message.loggedAt
			s.observe(o)
		}
	}
	s.fold, err = sessions.At(ctx, s.Store, s.id, at, options)
	if s.fold == nil {
		return err
	}
	if s.shed = false; err != nil {
		s.partial, s.dirty = true, true
	}
	if s.Coverage().Messages == 0 || s.fold.Projector().Overview().DeletedAt != 0 && s.Coverage().Origin.After(at.Time) {
		s.reducer, s.stored.State, s.partial = s.NewReducer(), nil, err != nil
	}
	return nil
}

// observe passes on what the built-in fold accepts.
func (s *Session) observe(o *projection.Outcome) {
	m, deletion := &s.message, o.Event.Type == envelope.SessionDeleted
	switch {
	case m.ctx == nil || m.stopped != nil:
		return
	case deletion && o.Verdict == projection.Silent:
		s.reducer, s.stored.State, s.partial = s.NewReducer(), nil, false
	case o.Verdict != projection.Applied:
		m.refusedDeletion = m.refusedDeletion || deletion && o.Verdict == projection.Refused
		return
	}
	if m.handled >= s.skip && (s.Stateless || !deletion) {
		accepted := Accepted{o, s.id, s.fold.Projector().Overview().DeletedAt}
		if m.stopped = guard(func() error { return s.reducer.Apply(m.ctx, accepted) }); m.stopped != nil {
			m.stopped.Reason = fmt.Sprintf("event %d (%.64q, id %.64q): %s", o.Number, o.Event.Type, o.EventID, m.stopped.Reason)
			return
		}
		s.Applied++
	}
	m.handled++
}

// Apply gives the reducer the accepted events of a message, unless it has had them.
func (s *Session) Apply(ctx context.Context, m envelope.Message) error {
	before := s.Coverage()
	if before.Covers(m) || before.Messages == 0 && m.Seq <= before.Seq {
		return nil
	}
	if before.Messages > 0 && before.Seq < s.TrimmedThrough && s.TrimmedThrough < m.Seq {
		s.partial = true // there is no telling whether any of them were this session's
	}
	count := s.fold.Projector().Hydration().EventCount
	s.message = messageState{ctx: ctx, loggedAt: m.Time}
	err := s.fold.Apply(ctx, m)
	outcome := s.message
	s.message = messageState{}
	if s.shed && outcome.stopped == nil && errors.Is(err, snapshot.ErrDamaged) {
		return s.applyAgain(ctx, m, before, outcome.handled)
	}
	s.skip = 0
	if outcome.stopped != nil {
		if s.Stateless {
			s.stored.Log, s.stored.Handled, s.stored.EventCount = before, outcome.handled, count
			s.stored.Deleted, s.stored.Partial = false, s.partial
		}
		return s.stop(ctx, outcome.stopped)
	}
	if err == nil && outcome.refusedDeletion {
		// The built-in fold may have accepted it, and purged the events that it counted before this reader got them.
		var deleted bool
		if deleted, err = s.fold.DeletedSince(ctx, m); deleted {
			err = fmt.Errorf("the session has been deleted: %w", store.ErrConflict)
		}
	}
	if err == nil && s.fold.Shed(max(s.keep, s.Spare)) {
		s.shed = true
	}
	if !s.dirty {
		s.dirty, s.since = true, time.Now()
	}
	if err == nil && time.Since(s.since) > commitEvery && s.Stateless {
		err = s.Commit(ctx)
	}
	return err
}

// applyAgain goes on with a message that needed a row which the fold had dropped, on a fold that is restored to just before it.
func (s *Session) applyAgain(ctx context.Context, m envelope.Message, before snapshot.Coverage, handled int) error {
	if err := s.openFold(ctx, before); err != nil {
		return err
	}
	s.fold.PostponeShed()
	s.keep, s.skip = min(4*max(s.keep, s.Spare), mostKept), max(s.skip, handled)
	if now := s.Coverage(); now.Seq != before.Seq || now.Messages != before.Messages {
		s.skip = 0
	}
	return s.Apply(ctx, m)
}

// Advance applies the log up to its present end, and commits now and then.
func (s *Session) Advance(ctx context.Context) error {
	after := s.Coverage()
	if after.Messages > 0 {
		if _, _, err := eventlog.Locate(ctx, s.Store, after.ID, after.Last()); errors.Is(err, store.ErrRewound) {
			after.Seq = 0 // the fold skips what it has had by its time
		} else if err != nil {
			return err
		}
	}
	return eventlog.Read(ctx, s.Store, s.id, after.Seq, func(m envelope.Message) error {
		if err := s.Apply(ctx, m); err != nil || time.Since(s.since) < commitEvery {
			return err
		}
		return s.Commit(ctx)
	})
}

// Commit stores the state, if anything has been applied.
func (s *Session) Commit(ctx context.Context) error {
	if !s.dirty {
		return nil
	}
	v := Value{EventCount: s.fold.Projector().Hydration().EventCount, Partial: s.partial, Log: s.Coverage(), Handled: s.skip}
	if v.Deleted = !s.fold.Exists(); !v.Deleted {
		stopped := guard(func() (err error) {
			if v.State, err = s.reducer.Save(); len(v.State) > MaxStateBytes {
				return fmt.Errorf("it has %d bytes, and the limit is %d KiB", len(v.State), MaxStateBytes>>10)
			}
			return err
		})
		if stopped != nil {
			stopped.Reason = fmt.Sprintf("cannot store the state after event %d: %s", v.EventCount, stopped.Reason)
			return s.stop(ctx, stopped)
		}
	}
	return s.write(ctx, v)
}

func (s *Session) write(ctx context.Context, v Value) (err error) {
	if err := s.BeforeCommit(); err != nil {
		return err
	}
	s.revision, err = write(ctx, s.Bucket, s.id, &v, s.revision)
	s.stored, s.dirty = v, false
	return err
}

// stop adds the reason to the stored value, which keeps its state: the one in memory may be half changed.
func (s *Session) stop(ctx context.Context, stopped *StoppedError) error {
	if ctx.Err() != nil { // the worker has lost the session, which is no fault of the user's code
		return ctx.Err()
	}
	stopped.Reason = strings.ToValidUTF8(stopped.Reason[:min(len(stopped.Reason), maxErrorBytes)], "")
	v := s.stored
	if v.Error == stopped.Reason {
		return stopped
	}
	if v.Error = stopped.Reason; v.State == nil && !s.Stateless {
		v = Value{Error: v.Error}
	}
	if err := s.write(ctx, v); err != nil {
		return err
	}
	return stopped
}

// Coverage returns how much of the log has been applied.
func (s *Session) Coverage() snapshot.Coverage { return s.fold.Coverage() }

// Dirty reports whether Commit would write.
func (s *Session) Dirty() bool { return s.dirty }

// Bytes estimates the memory that the session holds: the fold, the stored state, and the same as Go values.
func (s *Session) Bytes() int { return s.fold.Bytes() + 4*len(s.stored.State) }
