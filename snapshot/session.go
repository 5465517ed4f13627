package snapshot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// The codes of the diagnostics about the log itself.
const (
	codeLogReset = "log_reset"
	codeLogGap   = "log_gap"
)

// Session is one session's fold, restored from its snapshot. A worker commits it; a reader only folds on. One goroutine
// owns it. After any error it must be dropped.
type Session struct {
	shelf
	head      storedHead // without State and Fold
	revision  uint64
	stored    bool
	projector *projection.Projector
	ctx       context.Context // of the call in progress: the fold reads pages and knows no context
	history   string          // head.history(), or "" if that may have changed
	logID     string          // the log whose messages are known to continue the head's

	refolding bool // its generation is fixed in advance
	target    LogPosition
	fetches   bool // it has a place in fetching
	dirty     bool
	committed attention
	deletedAt uint64
	unsaved   int // bytes of the messages folded since the last save
	writer
	lister
	recent *recentPages
}

// attention is what a person waits for, and so is committed at once.
type attention struct {
	status, hydration projection.Status
	epoch, actions    int64
	generation        int64
}

func (s *Session) attention() attention {
	runtime := s.projector.Runtime()
	return attention{runtime.Status, s.projector.Hydration().Status, runtime.Epoch, s.projector.Overview().ActionChanges, s.head.Generation}
}

// Payloads returns the projection.Options.Payload of a session.
func Payloads(ctx context.Context, st *store.Store, id string) func(ref string) ([]byte, error) {
	return func(ref string) ([]byte, error) {
		payload, err := st.Object(ctx, id, ref)
		if errors.Is(err, store.ErrNotFound) {
			err = projection.ErrNoPayload
		}
		return payload, err
	}
}

// fetching bounds how many of a process's sessions hold a stored payload at once, since each may have 64 MiB.
var fetching = make(chan struct{}, 2)

func (s *Session) options(observe func(*projection.Outcome)) projection.Options {
	return projection.Options{SessionID: s.id, Observe: observe, Payload: func(ref string) ([]byte, error) {
		if !s.fetches {
			select {
			case fetching <- struct{}{}:
				s.fetches = true
			case <-s.ctx.Done():
				return nil, context.Cause(s.ctx)
			}
		}
		payload, err := Payloads(s.ctx, s.st, s.id)(ref)
		s.unsaved += len(payload)
		return payload, err
	}}
}

func empty(st *store.Store, id string, observe func(*projection.Outcome)) *Session {
	s := &Session{shelf: shelf{st, id}, logID: st.LogID}
	s.head.Head = Head{Format: Format, Projector: projection.Version, SessionID: id, Generation: 1, Log: LogPosition{ID: st.LogID}}
	s.projector = projection.NewArchived(archive{s}, s.options(observe))
	return s
}

func restore(st *store.Store, h *storedHead, observe func(*projection.Outcome)) (s *Session, err error) {
	s = &Session{shelf: shelf{st, h.SessionID}, head: *h, logID: st.LogID, stored: true}
	s.head.State, s.head.Fold = projection.State{}, nil
	if s.projector, err = projection.Restore(h.State, h.Fold, archive{s}, s.options(observe)); err != nil {
		return nil, damaged(err)
	}
	s.committed, s.deletedAt = s.attention(), s.projector.Overview().DeletedAt
	return s, nil
}

func damaged(err error) error {
	if errors.Is(err, projection.ErrCorrupt) {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return err
}

// Load restores a session from its head. With no head it returns an empty session. observe may be nil.
func Load(ctx context.Context, st *store.Store, id string, observe func(*projection.Outcome)) (*Session, error) {
	h, revision, err := getHead(ctx, st, id)
	var s *Session
	switch {
	case errors.Is(err, store.ErrNotFound):
		s = empty(st, id, observe)
		err = s.readSummary(ctx)
	case err == nil:
		s, err = restore(st, h, observe)
	}
	if err != nil {
		return nil, err
	}
	s.revision, s.ctx = revision, ctx
	return s, nil
}

// archive serves the projector's reads.
type archive struct{ *Session }

func (a archive) Page(number int64) ([]byte, error) { return a.leaf(a.ctx, a.head.Pages, number) }
func (a archive) Index() ([][]byte, error)          { return a.contents(a.ctx, a.head.Index) }

// Apply folds one of the session's messages, unless the head holds it already. If the message shows that the log was
// recreated or lost its tail, the state keeps what it has, reports that, and goes on.
func (s *Session) Apply(ctx context.Context, m envelope.Message) error {
	s.ctx = ctx
	at := &s.head.Log
	if !m.Time.After(at.Time) && (m.Seq <= at.Seq || at.Seq == 0 && at.Messages > 0 || at.ID != s.logID) {
		return nil
	}
	if m.Seq <= at.Seq || at.ID != s.logID {
		if err := s.locate(ctx); err != nil || m.Seq <= at.Seq {
			return err
		}
	}
	if at.Messages == 0 {
		if err := s.begin(m); err != nil {
			return err
		}
	}
	m.Session = s.id
	defer s.endFetching()
	if err := s.projector.ApplyMessage(m); err != nil {
		return damaged(err)
	}
	at.Seq, at.Time = m.Seq, m.Time.UTC()
	at.Messages++
	s.dirty, s.unsaved = true, s.unsaved+len(m.Data)
	if deletedAt := s.projector.Overview().DeletedAt; deletedAt != s.deletedAt {
		s.deletedAt, s.recent = deletedAt, nil
		s.head.Pages, s.head.Index, s.head.Marks = nil, nil, nil
		*at = LogPosition{ID: at.ID, Seq: at.Seq, Time: at.Time, Origin: at.Time, Messages: 1}
		s.head.Projector = projection.Version
		s.nextGeneration()
	}
	return nil
}

func (s *Session) endFetching() {
	if s.fetches {
		s.fetches = false
		<-fetching
	}
}

// begin notes the session's first message. A summary that knows of an earlier one has outlived a part of the log.
func (s *Session) begin(m envelope.Message) error {
	s.head.Log.Origin, s.history = m.Time.UTC(), ""
	if known := s.listed; known.EventCount > 0 && known.Origin.Before(m.Time) {
		return s.report(codeLogGap, "The start of this session is gone", "its snapshot was lost, and the log has been trimmed or recreated")
	}
	return nil
}

func (s *Session) nextGeneration() {
	if s.history = ""; !s.refolding {
		s.head.Generation++
	}
}

// report records a loss in the log. No other fold of the log knows of it, so it begins a new generation.
func (s *Session) report(code, title, detail string) error {
	s.head.Log.Partial, s.dirty = true, true
	s.head.Marks = nil
	s.nextGeneration()
	return damaged(s.projector.Report(code, title, detail))
}

// locate makes sure that the log continues from the head's position, or else starts on the log as it is now.
func (s *Session) locate(ctx context.Context) error {
	at := &s.head.Log
	stream := s.st.NS.LogStream()
	_, _, err := s.st.Locate(ctx, stream, store.Position{ID: at.ID, Seq: at.Seq, Time: at.Time})
	if !errors.Is(err, store.ErrRewound) {
		s.logID = at.ID
		return err
	}
	info, err := s.st.Info(ctx, stream)
	if err != nil {
		return err
	}
	at.ID, s.logID = store.ID(info), store.ID(info)
	if at.Messages == 0 {
		return nil
	}
	lost := at.Seq
	at.Seq, at.Trimmed = 0, 0
	if s.Head().Deleted {
		return nil
	}
	return s.report(codeLogReset, "The log was recreated or lost its newest events",
		fmt.Sprintf("this state was folded through the sequence %d, which the log no longer has; it is kept, and new events are added", lost))
}

// CatchUp folds the rest of the session's log.
func (s *Session) CatchUp(ctx context.Context) error {
	if err := s.Locate(ctx); err != nil {
		return err
	}
	return eventlog.Read(ctx, s.st, s.id, s.head.Log.Seq, func(m envelope.Message) error {
		if err := s.Apply(ctx, m); err != nil || !s.refolding || s.unsaved < spillBytes {
			return err
		}
		return s.Spill(ctx)
	})
}

// Locate checks the session's position against the log, as CatchUp does first. A caller that reads the log from
// Position by itself needs it, in case the log was recreated.
func (s *Session) Locate(ctx context.Context) error {
	if s.ctx = ctx; s.head.Log.Seq == 0 {
		return nil
	}
	return s.locate(ctx)
}

// NoteTrimmed says that the log lost its messages through a sequence before they were read. A session that had been
// folded that far has lost nothing.
func (s *Session) NoteTrimmed(through uint64) {
	if at := &s.head.Log; at.Messages > 0 && at.Seq > 0 && at.Seq < through && at.Trimmed < through && !s.Head().Deleted {
		at.Trimmed = through
		// A failure stays with the projector, and the next Apply or Commit returns it.
		_ = s.report(codeLogGap, "Events may be missing",
			fmt.Sprintf("the log was trimmed through the sequence %d, and this session had been read through %d", through, at.Seq))
	}
}

// Head describes the session as it is folded now. It has no State.
func (s *Session) Head() Head {
	h := s.head.Head
	count := s.projector.Hydration().EventCount
	h.Epoch, h.Cursor, h.Deleted = s.projector.Runtime().Epoch, s.Cursor().String(), s.deletedAt != 0 && count == 0
	return h
}

// Cursor returns the place that the session is folded to.
func (s *Session) Cursor() Cursor {
	if s.history == "" {
		s.history = s.head.history()
	}
	return Cursor{s.history, s.projector.Hydration().EventCount}
}

// Projector returns the fold, for lookups. They read pages under the context of the session's last call.
func (s *Session) Projector() *projection.Projector { return s.projector }

// Stored reports whether the session has a head.
func (s *Session) Stored() bool { return s.stored }

// Dirty reports whether there is something to commit.
func (s *Session) Dirty() bool { return s.dirty }

// Urgent reports whether the status, an action or the epoch has changed since the last commit.
func (s *Session) Urgent() bool { return s.dirty && s.attention() != s.committed }

// Deadline returns the time at which the session needs a clock.tick, or the zero time.
func (s *Session) Deadline() time.Time { return s.projector.Deadline() }

// Position returns how much of the log is folded.
func (s *Session) Position() LogPosition { return s.head.Log }

// Deleted returns the sequence of the session's last deletion. All of its log before that may be purged.
func (s *Session) Deleted() (seq uint64, ok bool) { return s.deletedAt, s.deletedAt != 0 }

// Bytes estimates the memory that the session holds.
func (s *Session) Bytes() int { return s.projector.Bytes() + s.unsaved }
