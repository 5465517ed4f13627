package client

import (
	"context"
	"errors"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// backlogSessions bounds the folds that a reader of all inboxes keeps.
const backlogSessions = 256

// backlog knows which inbox items still wait for a runtime. Only the log can say: a runtime that has dealt with an item
// has published something about it.
type backlog struct {
	client  *Client
	atLeast uint64 // a place in the log that every fold must have reached
	folds   map[string]*sessions.Fold
}

func (b *backlog) waits(ctx context.Context, item InboxItem) (waits bool, err error) {
	s := b.folds[item.SessionID]
	if s == nil || s.Coverage().Seq < item.Seq || s.Coverage().Time.Before(item.At) {
		if s, err = b.load(ctx, item); err != nil {
			return false, err
		}
	}
	p := s.Projector()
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
	return (goesOn(turn.Status) || turn.Was != "") && (turn.PromptID != "" || item.Epoch == runtime.EpochLabel), nil
}

// goesOn reports whether a turn or a session with this status has yet to end.
func goesOn(status projection.Status) bool {
	switch status {
	case projection.Queued, projection.Running, projection.Waiting, projection.Blocked:
		return true
	}
	return false
}

// load rides out an outage, as the reader of the inbox does.
func (b *backlog) load(ctx context.Context, item InboxItem) (*sessions.Fold, error) {
	want := envelope.Position{Seq: item.Seq, Time: item.storedAt}
	if b.atLeast > item.Seq {
		want = envelope.Position{Seq: b.atLeast}
	}
	for {
		s, err := b.client.current(ctx, item.SessionID, func() (envelope.Position, error) { return want, nil })
		if errors.Is(err, store.ErrUnavailable) {
			continue
		}
		if err != nil {
			return nil, err
		}
		if len(b.folds) >= backlogSessions {
			clear(b.folds)
		}
		set(&b.folds, item.SessionID, s)
		return s, nil
	}
}
