package sessions

import (
	"context"
	"errors"
	"sort"

	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
)

// Earlier returns the latest stored state of the session that earlyEnough accepts: the head, a copy of an earlier head,
// or else a blank fold. Its cursors are those of this fold's history.
//
// snapshot.ErrTrimmed comes with that state if the log may have lost the messages that follow it.
func (f *Fold) Earlier(ctx context.Context, observe Observer, earlyEnough func(*Fold) bool) (*Fold, error) {
	past, err := f.search(ctx, observe, earlyEnough)
	if err != nil {
		return nil, err
	}
	past.head.Generation, past.head.Projector, past.head.Log.Origin = f.head.Generation, f.head.Projector, f.head.Log.Origin
	past.history = ""
	err = past.LeadsTo(ctx, f)
	if err != nil && !errors.Is(err, snapshot.ErrTrimmed) {
		return nil, err
	}
	if err == nil && past.head.Log.Messages == 0 && f.deletedAt != 0 {
		past.head.Log.Seq, past.fixedGeneration = f.deletedAt-1, true // skip the deleted messages that are not purged yet
	}
	return past, err
}

// LeadsTo returns snapshot.ErrTrimmed if the log may have lost messages between this fold and a later one.
func (f *Fold) LeadsTo(ctx context.Context, later *Fold) error {
	at := f.head.Log
	if at.Messages == later.head.Log.Messages {
		return nil
	}
	first, err := eventlog.Next(ctx, f.st, f.id, 0)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if err != nil || at.Messages == 0 && later.head.Log.Partial || first.Time.After(at.Time) && first.Time.After(at.Origin) {
		return snapshot.ErrTrimmed
	}
	return nil
}

func (f *Fold) search(ctx context.Context, observe Observer, earlyEnough func(*Fold) bool) (*Fold, error) {
	stored, err := Load(ctx, f.st, f.id, observe)
	if err != nil || stored.Cursor().History == f.Cursor().History && earlyEnough(stored) {
		return stored, err
	}
	return f.searchCopies(ctx, observe, earlyEnough)
}

// searchCopies returns the latest copy of an earlier head that earlyEnough accepts, or else a blank fold.
func (f *Fold) searchCopies(ctx context.Context, observe Observer, earlyEnough func(*Fold) bool) (found *Fold, err error) {
	found = Blank(f.st, f.id, observe)
	found.ctx = ctx
	tooLate := func(i int) bool {
		var earlier *Fold
		if err == nil {
			earlier, err = f.loadEarlier(ctx, int64(i+1), observe)
		}
		if err != nil || !earlyEnough(earlier) {
			return true
		}
		found = earlier
		return false
	}
	// Most readers are only a little behind, so the newest copy is tried before a binary search.
	if newest := int(lastRef(f.head.Earlier).Last) - 1; newest >= 0 && tooLate(newest) {
		sort.Search(newest, tooLate)
	}
	return found, err
}

// loadEarlier restores a copy of an earlier head. Pages never change, so it is a head like any other.
func (f *Fold) loadEarlier(ctx context.Context, number int64, observe Observer) (*Fold, error) {
	data, err := f.leaf(ctx, f.head.Earlier, number)
	if err != nil {
		return nil, err
	}
	h, err := decodeHead(data, f.id, true)
	if err != nil {
		return nil, err
	}
	return restore(ctx, f.st, h, observe)
}
