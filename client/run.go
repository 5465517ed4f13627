package client

import (
	"cmp"
	"context"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/projection"
)

// TurnStream is a turn's events from its start, in order and with no duplicate or fenced one, and its result.
type TurnStream = EventStream[TurnEvent, TurnResult]

// TurnEvent is one event of a turn or of its subagents.
type TurnEvent struct {
	Event envelope.Event
	// Attempt counts from 1. When it rises, the turn is being tried again, and the text so far has been retracted.
	Attempt int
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
// or else the next. A turn that has already started is read from the log, from the start of its latest attempt. One that
// its pool will try again has not ended.
func (c *Client) FollowTurn(ctx context.Context, session, turnID string) (*TurnStream, error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return nil, err
	}
	follower, err := replay.FindTurn(ctx, st, session, turnID)
	if err != nil {
		return nil, err
	}
	stream := NewEventStream(turnQueue, func(e TurnEvent) bool { return e.Result != nil }, func(e TurnEvent) TurnResult { return *e.Result })
	ctx, release := syncx.Either(ctx, c.life)
	go func() {
		<-stream.Done()
		release()
	}()
	go func() {
		end, err := follower.Follow(ctx, func(e envelope.Event, attempt int) error {
			return stream.Push(ctx, TurnEvent{Event: e, Attempt: attempt})
		})
		if err == nil {
			turn := end.Turn
			result := &TurnResult{TurnID: turn.NodeID, Status: turn.Status, Text: end.Text, StopReason: turn.StopReason, Usage: turn.Usage, CostUSD: turn.CostUSD}
			if turn.Status != projection.Completed {
				result.Message = cmp.Or(turn.Cause, turn.Summary)
			}
			err = stream.Push(ctx, TurnEvent{end.Event, max(turn.Attempt, 1), result})
		}
		stream.Fail(cmp.Or(context.Cause(ctx), err)) // it does nothing after the result
	}()
	return stream, nil
}
