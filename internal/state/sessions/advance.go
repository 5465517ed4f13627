package sessions

import (
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// Advance folds the log up to its present end, or up to the first message that wanted refuses. wanted may be nil.
func (f *Fold) Advance(ctx context.Context, wanted func(envelope.Message) bool) error {
	return f.advance(ctx, wanted, f.Apply)
}

func (f *Fold) advance(ctx context.Context, wanted func(envelope.Message) bool, apply func(context.Context, envelope.Message) error) error {
	if err := f.locateIfStarted(ctx); err != nil {
		return err
	}
	return eventlog.Read(ctx, f.st, f.id, f.head.Log.Seq, func(m envelope.Message) error {
		if wanted != nil && !wanted(m) {
			return store.Stop
		}
		return apply(ctx, m)
	})
}

// Through returns the argument that makes Advance stop after a log sequence.
func Through(seq uint64) func(envelope.Message) bool {
	return func(m envelope.Message) bool { return m.Seq <= seq }
}

// Follow hands each further message to apply, which must call Apply, until ctx ends or a callback fails. It calls
// caughtUp once it has passed what the log held at the start. The callbacks run as those of eventlog.Tail do.
func (f *Fold) Follow(ctx context.Context, apply func(envelope.Message) error, caughtUp func() error) error {
	if err := f.locateIfStarted(ctx); err != nil {
		return err
	}
	return eventlog.Tail(ctx, f.st, f.id, f.head.Log.Seq, apply, caughtUp)
}

func (f *Fold) locateIfStarted(ctx context.Context) error {
	if f.ctx = ctx; f.head.Log.Seq == 0 {
		return nil
	}
	return f.locate(ctx)
}

// locate checks that the log continues from the fold's position. If it does not, the fold reports that, and starts at the
// beginning of the log as it is now.
func (f *Fold) locate(ctx context.Context) error {
	at := &f.head.Log
	_, info, err := eventlog.Locate(ctx, f.st, at.ID, at.Last())
	if !errors.Is(err, store.ErrRewound) {
		f.logID = at.ID
		return err
	}
	at.ID, f.logID = store.ID(info), store.ID(info)
	if at.Messages == 0 {
		return nil
	}
	lost := at.Seq
	if at.Seq, at.Trimmed = 0, 0; f.Head().Deleted {
		return nil
	}
	return f.reportLoss(codeLogReset, "The log was recreated or lost its newest events",
		fmt.Sprintf("this state was folded through the sequence %d, which the log no longer has; it is kept, and new events are added", lost))
}

// noteOrigin records the session's first message. If the summary knows of an earlier one, the log has lost it.
func (f *Fold) noteOrigin(m envelope.Message) error {
	f.head.Log.Origin, f.history = m.Time.UTC(), ""
	if f.listed.EventCount > 0 && f.listed.Origin.Before(m.Time) {
		return f.reportLoss(codeLogGap, "The start of this session is gone", "its snapshot was lost, and the log has been trimmed or recreated")
	}
	return nil
}

// The codes of the diagnostics about the log itself.
const (
	codeLogReset = "log_reset"
	codeLogGap   = "log_gap"
)

// reportLoss adds a diagnostic about a loss in the log. No other fold of the log has it, so it begins a new generation.
func (f *Fold) reportLoss(code, title, detail string) error {
	f.head.Log.Partial, f.head.Earlier, f.dirty = true, nil, true
	f.nextGeneration()
	return damaged(f.projector.Report(code, title, detail))
}
