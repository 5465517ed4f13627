package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// TurnStream is a turn's events from its start, in order and with no duplicate or fenced one, and its result.
type TurnStream = EventStream[TurnEvent, TurnResult]

// TurnEvent is one event of a turn or of its subagents.
type TurnEvent struct {
	Event envelope.Event
	// Result is set on the last one. If the turn was interrupted, Event is what brought that about: the first event of a
	// new epoch, the tick at which the lease had run out, or the runtime's farewell.
	Result *TurnResult
}

// Delta returns the text that the event adds to the main agent's message, or "".
func (e TurnEvent) Delta() string {
	if e.Event.Type != envelope.ModelDelta || e.Event.SubagentID != "" {
		return ""
	}
	return jsonx.Value(e.Event.Payload).Object().Text("delta", "text")
}

// TurnResult is how a turn ended.
type TurnResult struct {
	TurnID string            `json:"turnId"`
	Status projection.Status `json:"status"` // Completed, Failed, Canceled or Interrupted
	Text   string            `json:"text"`   // the main agent's last message
	// Message says why the turn failed, or is "epoch" or "lease" for one that was interrupted.
	Message    string           `json:"message,omitempty"`
	StopReason string           `json:"stopReason,omitempty"`
	Usage      projection.Usage `json:"usage,omitzero"`
	CostUSD    float64          `json:"costUsd,omitempty"`
}

// turnQueue is how many events a TurnStream holds for a reader that is behind. The rest wait in the log.
const turnQueue = 1024

// Run sends a prompt and follows the turn that it asks for, until that or ctx ends.
func (c *Client) Run(ctx context.Context, session string, prompt Prompt) (*TurnStream, error) {
	id := promptID(prompt)
	stream, err := c.FollowTurn(ctx, session, id)
	if err != nil {
		return nil, err
	}
	if err := c.sendPrompt(ctx, session, id, prompt); err != nil {
		stream.Cancel()
		return nil, err
	}
	return stream, nil
}

// FollowTurn follows a turn, which may be still to come, until it or ctx ends. With no id, that is the turn that is open,
// or else the next. A turn that has already started is read from the log, from the nearest mark before it.
func (c *Client) FollowTurn(ctx context.Context, session, turnID string) (*TurnStream, error) {
	f := &turnFollower{id: turnID}
	now, err := c.fold(ctx, session, f.observe)
	if err != nil {
		return nil, err
	}
	st, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	f.projector, f.live = now.Projector(), true
	f.id = cmp.Or(f.id, f.projector.Runtime().ActiveTurnID)
	turn, err := f.projector.Turn(f.id)
	if err != nil {
		return nil, err
	}
	if turn != nil && turn.Status != projection.Queued {
		if now, err = f.rewind(ctx, st, session, now, turn); err != nil {
			return nil, err
		}
		f.projector, f.live, f.id, f.order = now.Projector(), false, turn.NodeID, turn.Order
	}

	f.stream = NewEventStream(turnQueue, func(e TurnEvent) bool { return e.Result != nil }, func(e TurnEvent) TurnResult { return *e.Result })
	ctx, release := both(ctx, c.life)
	go func() {
		<-f.stream.Done()
		release()
	}()
	go func() {
		err := f.follow(ctx, st, session, now)
		f.stream.Fail(cmp.Or(context.Cause(ctx), err))
	}()
	return f.stream, nil
}

// turnFollower folds a session and picks out one turn. The goroutine of follow owns it.
type turnFollower struct {
	stream    *TurnStream
	projector *projection.Projector
	id        string
	order     int64 // of the turn's node, once known: ids come again
	live      bool  // the fold has reached the log's end

	turn    *projection.Node // nil until it starts
	picked  []envelope.Event
	ending  *envelope.Event // the event with which the turn ended
	failure error
}

// rewind returns the latest state of the session that does not know the turn yet.
func (f *turnFollower) rewind(ctx context.Context, st *store.Store, session string, now *snapshot.Session, turn *projection.Node) (*snapshot.Session, error) {
	past, err := now.Rewind(ctx, f.observe, func(s *snapshot.Session) bool {
		known, err := s.Projector().Turn(turn.NodeID)
		return err == nil && (known == nil || known.Order < turn.Order)
	})
	if errors.Is(err, snapshot.ErrTrimmed) { // the turn may still be whole in what is left
		return snapshot.Refold(ctx, st, session, f.observe)
	}
	return past, err
}

func (f *turnFollower) follow(ctx context.Context, st *store.Store, session string, s *snapshot.Session) error {
	apply := func(m envelope.Message) error {
		if err := s.Apply(ctx, m); err != nil {
			return err
		}
		return f.deliver(ctx)
	}
	if !f.live {
		if err := eventlog.Read(ctx, st, session, s.Position().Seq, apply); err != nil {
			return err
		}
		if f.live = true; f.turn == nil {
			return fmt.Errorf("the log no longer has the events of turn %q; read the snapshot", f.id)
		}
		if err := f.deliver(ctx); err != nil {
			return err
		}
	}
	return eventlog.Tail(ctx, st, session, s.Position().Seq, apply, nil)
}

func (f *turnFollower) observe(o *projection.Outcome) {
	if f.projector == nil || f.over() || o.Verdict != projection.Applied && o.Verdict != projection.Silent {
		return
	}
	if o.Event.Type == envelope.SessionDeleted && f.live {
		f.failure = errors.New("the session was deleted")
		return
	}
	if f.id == "" {
		f.id = f.projector.Runtime().ActiveTurnID
	}
	turn, err := f.projector.Turn(f.id)
	if turn == nil || turn.Status == projection.Queued || f.order != 0 && turn.Order != f.order {
		f.failure = err
		return
	}
	f.turn, f.id, f.order = turn, turn.NodeID, turn.Order
	switch {
	case goesOn(turn.Status):
		f.ending = nil // its lost runtime is back
		if o.Verdict == projection.Applied && o.TurnID == f.id {
			f.picked = append(f.picked, o.Event.Clone())
		}
	case f.ending == nil || o.TurnID == f.id && turn.Cause == "":
		f.ending = new(o.Event.Clone())
	}
}

// over reports whether the turn has ended. An interruption in the past is no end if the log goes on to undo it.
func (f *turnFollower) over() bool {
	return f.failure != nil || f.ending != nil && (f.live || f.turn.Cause == "")
}

var errTurnOver = errors.New("the turn is over")

func (f *turnFollower) deliver(ctx context.Context) error {
	for _, e := range f.picked {
		if err := f.stream.Push(ctx, TurnEvent{Event: e}); err != nil {
			return err
		}
	}
	f.picked = f.picked[:0]
	if !f.over() || f.failure != nil {
		return f.failure
	}
	turn := f.turn
	result := &TurnResult{TurnID: f.id, Status: turn.Status, StopReason: turn.StopReason, Usage: turn.Usage, CostUSD: turn.CostUSD}
	if turn.Status != projection.Completed {
		result.Message = cmp.Or(turn.Cause, turn.Summary)
	}
	// This fold has never been saved since before the turn started, so it has all of the turn's parts.
	for _, part := range slices.Backward(f.projector.State().Messages) {
		if part.Type == projection.PartText && part.Role == "assistant" && part.TurnID == f.id && part.SubagentID == "" && part.Order > turn.Order {
			result.Text = part.Text
			break
		}
	}
	return cmp.Or(f.stream.Push(ctx, TurnEvent{*f.ending, result}), errTurnOver)
}
