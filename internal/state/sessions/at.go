package sessions

import (
	"context"
	"errors"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// AtOptions configure At.
type AtOptions struct {
	// Observe is also told of the events that At itself folds.
	Observe Observer
	// Interrupted is as in projection.Options.
	Interrupted Observer
	// FetchSlots bounds the stored payloads in memory, apart from those of the process's other folds.
	FetchSlots chan struct{}
	// FromLog folds the session from its first message, for when the snapshot's pages have proved to be damaged.
	FromLog bool
}

// At returns the fold that had a coverage, for a reader that keeps its own place in a session. It starts from the head or
// from a copy of an earlier one, so it folds at most earlierHeadEvents events beyond those that the head lacks.
//
// If the coverage is the zero one, or the session has been deleted since, the fold is blank. Its Coverage().Seq is then
// the last sequence before the session's first message, which after a deletion is the deletion itself.
//
// If the log has lost what is needed, snapshot.ErrTrimmed comes with the stored fold, which may be further on.
func At(ctx context.Context, st *store.Store, id string, at snapshot.Coverage, o AtOptions) (*Fold, error) {
	prepare := func(f *Fold) *Fold {
		f.fetchSlots, f.interrupted, f.listed = o.FetchSlots, o.Interrupted, snapshot.Summary{}
		return f
	}
	if at.Messages == 0 { // a new reader of an intact session need not pay for decoding its state
		first, err := eventlog.Next(ctx, st, id, 0)
		if h, _, headErr := getHead(ctx, st, id, false); err == nil && (errors.Is(headErr, store.ErrNotFound) || headErr == nil && h.Log.Origin.Equal(first.Time)) {
			f := prepare(Blank(st, id, o.Observe))
			f.head.Log.Seq = first.Seq - 1
			return f, nil
		}
	}
	stored, err := Load(ctx, st, id, o.Observe)
	if errors.Is(err, snapshot.ErrDamaged) {
		stored, err = Blank(st, id, o.Observe), nil
	}
	if err != nil {
		return nil, err
	}
	f, head := prepare(Blank(st, id, o.Observe)), prepare(stored).head.Log
	deletion := envelope.Position{Seq: stored.deletedAt, Time: head.Origin}
	if at.Messages == 0 || stored.deletedAt != 0 && !head.Origin.Equal(at.Origin) && deletion.After(at.Last()) {
		first, err := eventlog.Next(ctx, st, id, max(stored.deletedAt, 1)-1)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		if head.Messages > 0 && !first.Time.Equal(head.Origin) {
			return stored, snapshot.ErrTrimmed
		}
		f.head.Log.Seq = max(first.Seq, 1) - 1
		return f, nil
	}

	earlyEnough := func(f *Fold) bool {
		if f.head.Log.Origin.Equal(at.Origin) {
			return f.head.Log.Messages <= at.Messages
		}
		return f.head.Log.Time.Before(at.Time)
	}
	switch {
	case o.FromLog || stored.head.Projector < projection.Version:
	case earlyEnough(stored):
		f = stored
	default:
		if f, err = stored.searchCopies(ctx, o.Observe, earlyEnough); err != nil {
			return nil, err
		}
	}
	reached := func() bool { return f.head.Log.Messages == at.Messages && f.head.Log.Time.Equal(at.Time) }
	if prepare(f); !reached() {
		if err := f.Advance(ctx, at.Covers); err != nil {
			return nil, err
		}
	}
	if !reached() {
		return stored, snapshot.ErrTrimmed
	}
	return f, nil
}

// Shed bounds the memory of a fold that is never saved, by dropping all but about keep bytes of its finished rows. It does so
// only once enough has been folded to pay for that. A message that needs a dropped row fails with snapshot.ErrDamaged.
func (f *Fold) Shed(keep int) (shed bool) {
	if shed = f.unsavedBytes > max(8<<10+f.keptBytes/8, f.shedAfter); shed {
		f.projector.Shed(keep)
		f.unsavedBytes, f.shedAfter, f.keptBytes = 0, 0, f.projector.Bytes()-f.projector.IndexBytes()
	}
	return shed
}

// PostponeShed keeps every row until as much again has been folded as At had to. However often events need dropped rows,
// restoring the fold for them then costs no more than folding those events does.
func (f *Fold) PostponeShed() { f.shedAfter = 2 * f.unsavedBytes }

// DeletedSince reports whether the stored head includes a deletion in a message, or after it, that this fold has not applied.
func (f *Fold) DeletedSince(ctx context.Context, m envelope.Message) (bool, error) {
	h, _, err := getHead(ctx, f.st, f.id, false)
	if isUnusable(err) {
		return false, nil
	}
	return err == nil && h.Log.Origin.After(f.head.Log.Origin) && !h.Log.Origin.Before(m.Time), err
}
