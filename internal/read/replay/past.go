package replay

import (
	"context"
	"errors"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// ErrStaleCursor means that a cursor does not belong to the session's history as it is now.
var ErrStaleCursor = errors.New("the cursor is of another session, or from before a rebuild or a deletion")

// StateAt returns the whole state as it was at a cursor, or with no cursor at a time of the log. now is the session as of
// the log's end.
func StateAt(ctx context.Context, now *sessions.Fold, cursor string, at time.Time) (_ *snapshot.Head, err error) {
	var (
		past    *sessions.Fold
		capture *sessions.Capture
		target  snapshot.Cursor
	)
	earlyEnough := func(f *sessions.Fold) bool { return !f.Coverage().Time.After(at) }
	wanted := func(m envelope.Message) bool { return !m.Time.After(at) }
	if cursor != "" {
		if target, err = snapshot.ParseCursor(cursor); err != nil {
			return nil, err
		}
		if !now.Cursor().Reaches(target) {
			return nil, ErrStaleCursor
		}
		earlyEnough = func(f *sessions.Fold) bool { return f.Cursor().Count <= target.Count }
		wanted = func(envelope.Message) bool { return past.Cursor().Count < target.Count }
	}
	past, err = now.Earlier(ctx, func(o *projection.Outcome) {
		if o.Verdict == projection.Applied && o.Number == target.Count { // a cursor may point into a message
			capture = past.Capture(0)
		}
	}, earlyEnough)
	if err == nil {
		err = past.Advance(ctx, wanted)
	}
	if err != nil {
		return nil, err
	}
	if capture == nil {
		capture = past.Capture(0)
	}
	head, err := capture.Whole(ctx)
	head.UpdatedAt = past.Coverage().Time
	return head, err
}
