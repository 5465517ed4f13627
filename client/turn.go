package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/projection"
)

// ErrCanceled is the cause of a turn's context when a person has asked to cancel the turn.
var ErrCanceled = errors.New("the turn was cancelled")

// errTurnEnded is the cause of a turn's context when the runtime has ended the turn.
var errTurnEnded = errors.New("the turn has ended")

// Turn is one turn of the main agent, from its prompt to its outcome. Only its first end is published.
type Turn struct {
	Agent
	ID     string
	Prompt string

	end   context.CancelCauseFunc
	ended bool // guarded by the session's lock
}

// Ending is what a turn reports when it completes.
type Ending struct {
	StopReason string           `json:"stopReason,omitempty"`
	Usage      projection.Usage `json:"usage,omitzero"`
	CostUSD    float64          `json:"costUsd,omitempty"`
}

// StartTurn starts a turn whose prompt, which may be empty, the runtime got by its own means.
func (s *Session) StartTurn(ctx context.Context, prompt string) (*Turn, error) {
	t := s.newTurn(s.name(), "", prompt)
	payload, _ := encodePayload(fields{"text": prompt}) // text always encodes
	return t, t.start(ctx, &envelope.Event{Type: envelope.TurnSubmitted, Payload: payload})
}

// Accept starts the turn that a prompt from the inbox asked for. The prompt then counts as served.
func (s *Session) Accept(ctx context.Context, prompt InboxItem) (*Turn, error) {
	t := s.newTurn(prompt.TurnID, prompt.ThreadID, prompt.Text)
	if prompt.Kind != envelope.InboxPrompt || prompt.SessionID != s.ID() {
		err := fmt.Errorf("only a prompt of session %q can start a turn in it", s.ID())
		t.finish(err)
		return t, err
	}
	return t, t.start(ctx)
}

func (s *Session) newTurn(id, thread, prompt string) *Turn {
	t := &Turn{Agent: Agent{session: s}, ID: id, Prompt: prompt}
	t.delta.TurnID, t.delta.ThreadID = id, thread
	t.life, t.end = context.WithCancelCause(s.life)
	s.listener.addTurn(t)
	return t
}

func (t *Turn) start(ctx context.Context, first ...*envelope.Event) error {
	err := t.Publish(ctx, append(first, &envelope.Event{Type: envelope.TurnStarted})...)
	if err != nil {
		t.finish(err)
	}
	return err
}

func (t *Turn) finish(cause error) {
	t.end(cause)
	t.session.listener.removeTurn(t)
}

// Context returns a context that ends with parent, with the turn, with the session, or when a person asks to cancel the
// turn. In that case its cause is ErrCanceled, and the runtime should stop and call Cancel.
func (t *Turn) Context(parent context.Context) context.Context {
	t.session.listen()
	ctx, _ := syncx.Either(parent, t.life) // the turn's end releases it
	return ctx
}

// Complete ends the turn, and makes its message final.
func (t *Turn) Complete(ctx context.Context, ending ...Ending) error {
	return t.conclude(ctx, envelope.TurnCompleted, lastOf(ending))
}

// Fail ends the turn with an error, and interrupts what it has open.
func (t *Turn) Fail(ctx context.Context, cause error) error {
	return t.conclude(ctx, envelope.TurnFailed, fields{"message": fmt.Sprint(cause)})
}

// Cancel ends the turn as cancelled, and interrupts what it has open.
func (t *Turn) Cancel(ctx context.Context) error { return t.conclude(ctx, envelope.TurnCanceled, nil) }

func (t *Turn) conclude(ctx context.Context, eventType string, payload any) error {
	err := t.emit(ctx, func() error {
		if t.ended {
			return errTurnEnded
		}
		t.ended = true
		return t.flushTail()
	}, envelope.Event{Type: eventType}, payload)
	if err != nil && !errors.Is(err, errTurnEnded) {
		return err
	}
	t.finish(errTurnEnded)
	return nil
}

// Serve runs handle for each prompt that waits in the session's inbox or comes later, one at a time, until ctx or the
// session ends; it returns that cause. handle's context is the turn's Context. Unless handle ends the turn itself, nil
// completes it and an error fails it, or cancels it if a person asked for that.
//
// A prompt is served once its turn has started. If the runtime dies in the turn, its successor does not get it again.
func (s *Session) Serve(ctx context.Context, handle func(context.Context, *Turn) error) error {
	ctx, release := syncx.Either(ctx, s.life)
	defer release()
	// A prompt may have been cancelled while it waited, and that stands behind it in the inbox.
	select {
	case <-s.listen():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := context.Cause(s.listener.life); err != nil {
		return err
	}
	for prompt, err := range s.Prompts(ctx) {
		if err != nil {
			return err
		}
		turn, err := s.Accept(ctx, prompt)
		if err != nil {
			return err
		}
		// What a prompt sets off must not happen twice, so the log has the turn's start first.
		if err := s.Flush(ctx); err != nil {
			return err
		}
		turnCtx := turn.Context(ctx)
		if err = context.Cause(turnCtx); err == nil {
			err = handle(turnCtx, turn)
		}
		switch {
		case errors.Is(context.Cause(turn.life), ErrCanceled): // turnCtx learns of it only a moment later
			err = turn.Cancel(ctx)
		case err == nil:
			err = turn.Complete(ctx)
		case ctx.Err() == nil:
			err = turn.Fail(ctx, err)
		default: // the turn neither failed nor was cancelled; Close reports it as interrupted
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
