package snapshot

import (
	"context"
	"errors"
	"sort"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// Rewind returns the latest earlier state of the session that is early enough: the stored head's, a mark's, or the empty
// one. Pages never change, so a mark is a head like any other. The result can only be read and folded on.
//
// ErrTrimmed comes with that state if the log may have lost the messages that follow it.
func (s *Session) Rewind(ctx context.Context, observe func(*projection.Outcome), earlyEnough func(*Session) bool) (*Session, error) {
	past, err := s.latest(ctx, observe, earlyEnough)
	if err != nil {
		return nil, err
	}
	past.head.Generation, past.head.Projector, past.head.Log.Origin = s.head.Generation, s.head.Projector, s.head.Log.Origin
	past.history = ""
	err = s.Follows(ctx, past)
	if err != nil && !errors.Is(err, ErrTrimmed) {
		return nil, err
	}
	if err == nil && past.head.Log.Messages == 0 && s.deletedAt != 0 {
		past.head.Log.Seq, past.refolding = s.deletedAt-1, true // what a purge has yet to remove is no part of it
	}
	return past, err
}

// Follows returns ErrTrimmed if the log may have lost messages between an earlier state of the session and this one.
func (s *Session) Follows(ctx context.Context, past *Session) error {
	at := past.head.Log
	if at.Messages == s.head.Log.Messages {
		return nil
	}
	first, err := eventlog.First(ctx, s.st, s.id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if err != nil || at.Messages == 0 && s.head.Log.Partial || first.Time.After(at.Time) && first.Time.After(at.Origin) {
		return ErrTrimmed
	}
	return nil
}

func (s *Session) latest(ctx context.Context, observe func(*projection.Outcome), earlyEnough func(*Session) bool) (*Session, error) {
	stored, err := Load(ctx, s.st, s.id, observe)
	if err != nil || stored.Cursor().History == s.Cursor().History && earlyEnough(stored) {
		return stored, err
	}
	found := empty(s.st, s.id, observe)
	found.ctx = ctx
	marks := int64(0)
	if n := len(s.head.Marks); n > 0 {
		marks = s.head.Marks[n-1].Last
	}
	tooLate := func(i int) bool {
		var mark *Session
		if err == nil {
			mark, err = s.mark(ctx, int64(i+1), observe)
		}
		if err != nil || !earlyEnough(mark) {
			return true
		}
		found = mark
		return false
	}
	// Most readers are only a little behind.
	if last := int(marks) - 1; last >= 0 && tooLate(last) {
		sort.Search(last, tooLate)
	}
	return found, err
}

func (s *Session) mark(ctx context.Context, number int64, observe func(*projection.Outcome)) (*Session, error) {
	data, err := s.leaf(ctx, s.head.Marks, number)
	if err != nil {
		return nil, err
	}
	h, err := decodeHead(data, s.id, true)
	if err != nil {
		return nil, err
	}
	mark, err := restore(s.st, h, observe)
	if err == nil {
		mark.ctx = ctx
	}
	return mark, err
}

// FoldWhile folds the session's log until it ends or a message is not wanted.
func (s *Session) FoldWhile(ctx context.Context, wanted func(envelope.Message) bool) error {
	err := eventlog.Read(ctx, s.st, s.id, s.head.Log.Seq, func(m envelope.Message) error {
		if !wanted(m) {
			return errFarEnough
		}
		return s.Apply(ctx, m)
	})
	if errors.Is(err, errFarEnough) {
		return nil
	}
	return err
}

var errFarEnough = errors.New("far enough")
