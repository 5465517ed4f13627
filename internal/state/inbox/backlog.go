package inbox

import (
	"context"
	"errors"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// backlogSessions bounds the folds that a reader of all inboxes keeps.
const backlogSessions = 256

// backlog knows which inbox items still wait for a runtime. Only the log can say: a runtime that has dealt with an item
// has published something about it.
type backlog struct {
	load  func(context.Context, string, envelope.Position) (*projection.Projector, envelope.Position, error)
	folds map[string]fold
}

type fold struct {
	*projection.Projector
	through envelope.Position
}

func (b *backlog) waits(ctx context.Context, item envelope.InboxItem, storedAt time.Time) (waits bool, err error) {
	p := b.folds[item.SessionID]
	if p.Projector == nil || p.through.Seq < item.Seq || p.through.Time.Before(item.At) {
		err = retry.Backoff{Min: 50 * time.Millisecond}.Do(ctx, func() (again bool, err error) {
			p.Projector, p.through, err = b.load(ctx, item.SessionID, envelope.Position{Seq: item.Seq, Time: storedAt})
			return errors.Is(err, store.ErrUnavailable), err
		})
		if err != nil {
			return false, err
		}
		if len(b.folds) >= backlogSessions {
			clear(b.folds)
		}
		b.folds[item.SessionID] = p
	}
	// Work that was settled when its runtime was lost opens again if that returns, as it has if it is the one reading.
	if item.Kind == envelope.InboxAnswer {
		a, err := p.Action(item.ActionID)
		return a != nil && a.Answer != nil && a.Answer.EventID == item.ID && (a.Status == projection.Pending || a.Was != ""), err
	}
	runtime := p.Runtime()
	if item.TurnID == "" { // a cancel for a runtime that publishes no turns
		return item.Epoch == runtime.EpochLabel && (runtime.Status == projection.Running || runtime.Status == projection.Waiting), nil
	}
	turn, err := p.Turn(item.TurnID)
	switch {
	case turn == nil:
		return false, err
	case item.Kind == envelope.InboxPrompt:
		return turn.PromptID == item.ID && turn.Status == projection.Queued, nil
	}
	return (turn.Status.Open() || turn.Was != "") && (turn.PromptID != "" || item.Epoch == runtime.EpochLabel), nil
}
