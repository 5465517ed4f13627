// Package fork copies a session's history into a new session.
//
// The copy is the source's log up to some event, stamped with its original times as an export is, so it folds to the same
// views and nothing in it is sent to a runtime. A new epoch and a session.forked event follow, which end whatever was open
// and set the cost to zero. The server stores all of that at once, or nothing.
package fork

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/write/publisher"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

var (
	// ErrExists says that the target has events already.
	ErrExists = errors.New("a session with the fork's id exists already")
	// ErrNoMessage says that the place to fork at is neither a cursor nor a message of the source.
	ErrNoMessage = errors.New("the source has no such message")
)

// Origin is the payload of session.forked, and what the fork's state has as session.forkedFrom.
type Origin struct {
	SessionID string `json:"sessionId"`
	Cursor    string `json:"cursor"`
	By        string `json:"by,omitempty"`
}

// Session forks source at a cursor or a message, or at its end if at is empty. transport is the target's. Repeating a fork
// that has succeeded does nothing.
func Session(ctx context.Context, st *store.Store, transport publisher.Transport, source *sessions.Fold, target, at, by string) error {
	cursor, err := resolve(ctx, source, at)
	if err != nil {
		return err
	}
	origin := Origin{source.Head().SessionID, cursor.String(), by}
	existing, err := sessions.Current(ctx, st, target, nil)
	if err != nil {
		return err
	}
	if existing.Exists() {
		return checkRepeat(ctx, st, target, origin)
	}
	through, err := positionOf(ctx, source, cursor)
	if err != nil {
		return err
	}

	atomic := st.NewAtomicAppend(target, existing.Coverage().Seq)
	var message []byte
	transport.Send = func(ctx context.Context, _ string, lines []byte, _ time.Time) (_ uint64, _ bool, err error) {
		if len(message)+len(lines) > transport.Limit { // an atomic batch has few messages, so they are large
			err, message = atomic.Add(ctx, message), message[:0]
		}
		message = append(message, lines...)
		return 0, false, err
	}
	batch := publisher.NewBatch(target, transport, "")
	err = replay.EachExported(ctx, st, source, through, func(e *envelope.Event, line []byte) error {
		if e.SessionID != "" { // it would be invalid under another id
			e.SessionID, line = "", nil
		}
		return batch.Add(ctx, e, line)
	})
	id := "fork:" + rand.Text()
	for _, e := range []*envelope.Event{
		{Type: envelope.LeaseReleased, EventID: id + ":epoch", Epoch: envelope.EpochLabel(id)},
		{Type: envelope.SessionForked, EventID: id, Payload: jsonx.Must(origin)},
	} {
		if err == nil {
			err = batch.Add(ctx, e, nil)
		}
	}
	if err == nil {
		err = batch.Flush(ctx)
	}
	if err != nil {
		return err
	}
	if err = atomic.Commit(ctx, message); errors.Is(err, store.ErrConflict) {
		return checkRepeat(ctx, st, target, origin)
	}
	return err
}

// checkRepeat returns ErrExists unless the target is the fork that was asked for, and nothing more.
func checkRepeat(ctx context.Context, st *store.Store, target string, want Origin) error {
	last, err := eventlog.Last(ctx, st, target)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	var have Origin
	for _, e := range new(envelope.Decoder).Events(last) {
		if have = (Origin{}); e.Type == envelope.SessionForked && e.LoggedAt.IsZero() {
			_ = jsonx.Unmarshal(e.Payload, &have) // one that cannot be read is not ours
		}
	}
	if have != want {
		return fmt.Errorf("%w: %q", ErrExists, target)
	}
	return nil
}

// resolve returns the cursor that at stands for. A prompt stands for the moment it was sent, and any other message for the
// end of its turn.
func resolve(ctx context.Context, source *sessions.Fold, at string) (snapshot.Cursor, error) {
	now := source.Cursor()
	cursor, notCursor := snapshot.ParseCursor(at)
	if at == "" {
		return now, nil
	} else if notCursor == nil && now.Reaches(cursor) {
		return cursor, nil
	}
	whole, err := source.Capture(0).Whole(ctx)
	if err != nil {
		return now, err
	}
	for _, part := range slices.Backward(whole.State.Messages) {
		if part.MessageID != at && part.SourceEventID != at && part.TurnID != at {
			continue
		}
		cursor = snapshot.Cursor{History: now.History, Count: part.Rev}
		if part.Role == "user" {
			return cursor, nil
		}
		for _, turn := range slices.Backward(whole.State.Graph) {
			if turn.NodeType == projection.NodeTurn && turn.NodeID == part.TurnID && turn.Order < part.Order {
				if cursor.Count = max(cursor.Count, turn.Rev); turn.Status.Open() {
					return now, nil
				}
				break
			}
		}
		return cursor, nil
	}
	return now, fmt.Errorf("%w, and %.80q is no cursor of its present history", ErrNoMessage, at)
}

// positionOf returns the place in the log of the event after which a session had reached a cursor.
func positionOf(ctx context.Context, source *sessions.Fold, cursor snapshot.Cursor) (at envelope.Position, err error) {
	if cursor.Count == 0 {
		return at, nil
	}
	past, err := source.Earlier(ctx, func(o *projection.Outcome) {
		// An event that waited for a hole is applied after one that stands later in the log.
		if o.Verdict == projection.Applied && o.Number <= cursor.Count && o.Position.After(at) {
			at = o.Position
		}
	}, func(f *sessions.Fold) bool { return f.Cursor().Count < cursor.Count })
	if err == nil {
		err = past.Advance(ctx, func(envelope.Message) bool { return past.Cursor().Count < cursor.Count })
	}
	if err == nil && past.Coverage().Seq > at.Seq { // a tick gave the hole up
		at = envelope.Position{Seq: past.Coverage().Seq}
	}
	return at, err
}
