package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// errWithdrawn means that a rewind withdrew the turn that was being followed.
var errWithdrawn = errors.New("a rewind withdrew the turn")

// TurnFollower folds a session and picks out the events of one turn.
type TurnFollower struct {
	fold  *sessions.Fold
	id    string
	order int64 // of the turn's node, once known; a later turn may reuse the id
	live  bool  // the fold has reached the log's end
	// fromAttempt is the attempt at which FindTurn saw the turn. Earlier ones are skipped, with their ends.
	fromAttempt int

	turn    *projection.Node // nil until it starts
	picked  []pickedEvent
	ending  *envelope.Event // the event with which the turn ended
	failure error
}

type pickedEvent struct {
	envelope.Event
	attempt int
}

// TurnEnd is how a turn ended.
type TurnEnd struct {
	Turn  *projection.Node
	Event envelope.Event // the one that ended it
	Text  string         // the main agent's last message
}

// FindTurn returns a follower that stands before a turn, which may be still to come. With no id, that is the turn that is
// open, or else the next.
func FindTurn(ctx context.Context, st *store.Store, session, turnID string) (*TurnFollower, error) {
	f := new(TurnFollower)
	now, err := sessions.Current(ctx, st, session, f.observe)
	if err != nil {
		return nil, err
	}
	f.id = cmp.Or(turnID, now.Projector().Runtime().ActiveTurnID)
	turn, err := now.Projector().Turn(f.id)
	if turn == nil || turn.Status == projection.Queued {
		f.fold, f.live = now, true
		return f, err
	}
	f.id, f.order, f.fromAttempt = turn.NodeID, turn.Order, turn.Attempt
	f.fold, err = now.Earlier(ctx, f.observe, func(past *sessions.Fold) bool {
		known, err := past.Projector().Turn(turn.NodeID)
		return err == nil && (known == nil || known.Order < turn.Order)
	})
	if errors.Is(err, snapshot.ErrTrimmed) { // the turn may still be whole in what is left
		f.fold, err = sessions.Blank(st, session, f.observe), nil
	}
	return f, err
}

// Follow calls each with the turn's events but its last, and returns when the turn has ended.
func (f *TurnFollower) Follow(ctx context.Context, each func(e envelope.Event, attempt int) error) (*TurnEnd, error) {
	over := errors.New("the turn is over")
	deliver := func() error {
		for _, e := range f.picked {
			if err := each(e.Event, e.attempt); err != nil {
				return err
			}
		}
		if f.picked = f.picked[:0]; f.over() {
			return cmp.Or(f.failure, over)
		}
		return nil
	}
	err := f.fold.Follow(ctx, func(m envelope.Message) error {
		if err := f.fold.Apply(ctx, m); err != nil {
			return err
		}
		return deliver()
	}, func() error {
		if !f.live && f.turn == nil {
			return fmt.Errorf("the log no longer has the events of turn %q; read the snapshot", f.id)
		}
		f.live = true
		return deliver()
	})
	if !errors.Is(err, over) {
		return nil, err
	}
	end := &TurnEnd{Turn: f.turn, Event: *f.ending}
	// This fold has never been saved since before the turn started, so it has all of the turn's parts.
	for _, part := range slices.Backward(f.fold.Projector().State().Messages) {
		if part.Type == projection.PartText && part.Role == "assistant" && part.TurnID == f.id && part.SubagentID == "" &&
			part.Order > f.turn.Order && part.State != projection.Retracted {
			end.Text = part.Text
			break
		}
	}
	return end, nil
}

func (f *TurnFollower) observe(o *projection.Outcome) {
	if f.fold == nil || f.over() || o.Verdict != projection.Applied && o.Verdict != projection.Silent {
		return
	}
	if o.Event.Type == envelope.SessionDeleted && f.live {
		f.failure = errors.New("the session was deleted")
		return
	}
	if (f.live || f.turn != nil) && slices.Contains(o.WithdrawnTurns, f.id) {
		f.failure = errWithdrawn
		return
	}
	if f.id == "" {
		f.id = f.fold.Projector().Runtime().ActiveTurnID
	}
	turn, err := f.fold.Projector().Turn(f.id)
	if turn == nil || turn.Status == projection.Queued || turn.Attempt < f.fromAttempt || f.order != 0 && turn.Order != f.order {
		f.failure = err
		return
	}
	f.turn, f.id, f.order = turn, turn.NodeID, turn.Order
	switch {
	case turn.Status.Open() || turn.WillRetry:
		f.ending = nil // its lost runtime may be back
		if o.Verdict == projection.Applied && o.TurnID == f.id {
			f.picked = append(f.picked, pickedEvent{o.Event.Clone(), max(turn.Attempt, 1)})
		}
	case f.ending == nil || o.TurnID == f.id && turn.Cause == "":
		f.ending = new(o.Event.Clone())
	}
}

// over reports whether the turn has ended. An interruption in the past is no end if the log goes on to undo it.
func (f *TurnFollower) over() bool {
	return f.failure != nil || f.ending != nil && (f.live || f.turn.Cause == "")
}
