package client

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// fold returns a session as of the end of its log, whether or not a worker has got that far.
func (c *Client) fold(ctx context.Context, session string, observe func(*projection.Outcome)) (*snapshot.Session, error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return nil, err
	}
	return mended(ctx, c, session, func() (*snapshot.Session, error) {
		s, err := snapshot.Load(ctx, st, session, observe)
		if err != nil {
			return nil, err
		}
		return s, s.CatchUp(ctx)
	})
}

// current is fold for a runtime. Reading the log takes a permission that covers every session, so a user who lacks it
// waits instead for a worker to bring the snapshot to the place that through names.
func (c *Client) current(ctx context.Context, session string, through func() (snapshot.LogPosition, error)) (*snapshot.Session, error) {
	if !c.scoped.Load() {
		if s, err := c.fold(ctx, session, nil); !errors.Is(err, nats.ErrPermissionViolation) {
			return s, err
		}
		c.scoped.Store(true)
	}
	want, err := through()
	if err != nil {
		return nil, err
	}
	st := c.names.Scoped()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		head, err := snapshot.ReadHead(ctx, st, session)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		// The time counts too, since a place in a log that has been recreated may never come again.
		if err == nil && (head.Log.Seq >= want.Seq || !want.Time.IsZero() && head.Log.Time.After(want.Time)) {
			if s, err := snapshot.Load(ctx, st, session, nil); err != nil || s.Position().Seq >= head.Log.Seq {
				return s, err
			}
		}
		if err := store.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// backlogSessions bounds the folds that a reader of all inboxes keeps.
const backlogSessions = 256

// backlog knows which inbox items still wait for a runtime. Only the log can say: a runtime that has dealt with an item
// has published something about it.
type backlog struct {
	client  *Client
	atLeast uint64 // a place in the log that every fold must have reached
	folds   map[string]*snapshot.Session
}

func (b *backlog) waits(ctx context.Context, item InboxItem) (waits bool, err error) {
	s := b.folds[item.SessionID]
	if s == nil || s.Position().Seq < item.Seq || s.Position().Time.Before(item.At) {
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
	return (goesOn(turn) || turn.Was != "") && (turn.PromptID != "" || item.Epoch == runtime.EpochLabel), nil
}

func goesOn(turn *projection.Node) bool {
	switch turn.Status {
	case projection.Queued, projection.Running, projection.Waiting, projection.Blocked:
		return true
	}
	return false
}

// load rides out an outage, as the reader of the inbox does.
func (b *backlog) load(ctx context.Context, item InboxItem) (*snapshot.Session, error) {
	want := snapshot.LogPosition{Seq: item.Seq, Time: item.storedAt}
	if b.atLeast > item.Seq {
		want = snapshot.LogPosition{Seq: b.atLeast}
	}
	for {
		s, err := b.client.current(ctx, item.SessionID, func() (snapshot.LogPosition, error) { return want, nil })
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
