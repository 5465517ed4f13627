package erase

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

const notePrefix = "delete-"

// Pending is a deletion that a full store has no room for. Until it is finished it is kept as a note (store.PutNote),
// which can be written to a full store.
type Pending struct {
	Session string    `json:"session"`
	Log     string    `json:"log"`
	Before  uint64    `json:"before"` // the session's messages below this sequence go
	Time    time.Time `json:"time"`   // on the log's clock
	// Event is the deletion to append once there is room. It is empty if the log has it already.
	Event string `json:"event,omitempty"`
}

func (p *Pending) name() string {
	return fmt.Sprintf("%s%x-%s", notePrefix, xxh3.HashString(p.Session), strconv.FormatUint(p.Before, 36))
}

// Plan records a deletion of a session's messages below a sequence. From then on, a worker will finish it if the caller
// does not. event is as in Pending.
func Plan(ctx context.Context, st *store.Store, session string, before uint64, event []byte) (*Pending, error) {
	info, err := eventlog.Info(ctx, st)
	if err != nil {
		return nil, err
	}
	p := &Pending{Session: session, Log: st.LogID, Before: before, Time: info.TimeStamp, Event: string(event)}
	return p, st.PutNote(ctx, p.name(), p)
}

// Unfinished returns the deletions that are planned.
func Unfinished(ctx context.Context, st *store.Store) (all []*Pending, err error) {
	notes, err := st.Notes(ctx, notePrefix)
	for _, note := range notes {
		if p := new(Pending); jsonx.Unmarshal(note, p) == nil && subjects.CheckSession(p.Session) == nil && p.Before > 0 {
			all = append(all, p)
		}
	}
	return all, err
}

// Finish removes the session's content, and then writes the deletion's marker. If there is still no room for that, it
// returns nil and leaves the deletion planned. Any number of callers may run it, at once or again.
func (p *Pending) Finish(ctx context.Context, st *store.Store) error {
	if p.Log != st.LogID {
		return st.DropNote(ctx, p.name())
	}
	// The summary goes first, or a fold of what remains would take it for proof that the log has lost something.
	if err := st.Sessions.Remove(ctx, subjects.SessionKey(p.Session)); err != nil {
		return err
	}
	if err := removeAll(ctx, st, envelope.Message{Session: p.Session, Seq: p.Before, Time: p.Time}); err != nil {
		return err
	}
	var err error
	if p.Event != "" {
		// Events that were published since the deletion are a new session. A late marker would delete that too, so it is
		// written only if the session is still empty.
		if err = st.NewAtomicAppend(p.Session, 0).Commit(ctx, []byte(p.Event)); errors.Is(err, store.ErrConflict) {
			err = nil
		}
	}
	if err == nil {
		err = Complete(ctx, st, p.Session)
	}
	if errors.Is(err, store.ErrFull) {
		return nil
	} else if err != nil {
		return err
	}
	return st.DropNote(ctx, p.name())
}

// Complete does what a worker would: it commits the rest of a session's log, and erases what a deletion in it has ended.
func Complete(ctx context.Context, st *store.Store, session string) error {
	var deletedAt uint64
	err := retry.Backoff{Min: 20 * time.Millisecond}.Do(ctx, func() (bool, error) {
		w, err := sessions.Repair(ctx, st, session, nil, 0, sessions.Hooks{}) // a worker may be committing too
		if err == nil {
			deletedAt = w.Projector().Overview().DeletedAt
		}
		return errors.Is(err, store.ErrConflict) || errors.Is(err, eventlog.ErrRemoved), err
	})
	if err != nil || deletedAt == 0 {
		return err
	}
	return Session(ctx, st, session, deletedAt)
}

// Expire removes the last traces of a deleted session, if it is still deleted and has had no message since a time.
func Expire(ctx context.Context, st *store.Store, session string, idleSince time.Time) error {
	info, err := eventlog.Info(ctx, st)
	if err != nil {
		return err
	}
	last, err := eventlog.Last(ctx, st, session)
	if err != nil && !errors.Is(err, store.ErrNotFound) || last.Time.After(idleSince) {
		return err
	}
	if now, err := sessions.Current(ctx, st, session, nil); err != nil || now.Exists() {
		return err
	}
	if err := removeAll(ctx, st, envelope.Message{Session: session, Seq: last.Seq + 1, Time: info.TimeStamp}); err != nil {
		return err
	}
	// If the id has just been used again, the new session's head may have been removed too. This writes it again.
	return Complete(ctx, st, session)
}

// removeAll removes what a session had before a place in the log, and all that is made from the log. It works on a full
// store. A worker that holds the session loses its next compare-and-set, and then finds that the log no longer has its
// messages.
func removeAll(ctx context.Context, st *store.Store, cut envelope.Message) error {
	if err := removeSources(ctx, st, cut); err != nil {
		return err
	}
	key := subjects.SessionKey(cut.Session)
	if err := st.Snapshots.Remove(ctx, key); err != nil {
		return fmt.Errorf("removing the head: %w", err)
	}
	if err := st.Snapshots.Purge(ctx, subjects.PageKey(cut.Session, "*")); err != nil {
		return fmt.Errorf("removing the pages: %w", err)
	}
	if err := projections.Remove(ctx, st, cut); err != nil {
		return fmt.Errorf("removing the projections' states: %w", err)
	}
	return st.Sessions.Remove(ctx, key) // last, since a worker finds a marker through its summary
}
