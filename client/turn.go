package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/projection"
)

// ErrCanceled is the cause of a turn's context when a person has asked to cancel the turn.
var ErrCanceled = errors.New("the turn was cancelled")

// ErrTaken means that a prompt no longer waits: another runtime has claimed it, or it was cancelled.
var ErrTaken = pool.ErrTaken

// errTurnEnded is the cause of a turn's context when the runtime has ended the turn.
var errTurnEnded = errors.New("the turn has ended")

// Turn is one turn of the main agent, from its prompt to its outcome. Only its first end is published.
type Turn struct {
	Agent
	ID     string
	Prompt string
	// Payload is the whole payload of the prompt's event, if it came from the inbox.
	Payload json.RawMessage
	// Attachments are the prompt's files. Client.File reads one that has a FileID.
	Attachments []envelope.Attachment
	// Metadata is what the sender gave as the prompt's metadata, and By is who that was.
	Metadata json.RawMessage
	By       string
	// Attempt is 1 unless the turn is being tried again.
	Attempt int
	// Resumed is set, in place of the prompt, if the turn was suspended and goes on with this answer.
	Resumed *InboxItem

	claimedAt uint64 // the place in the log of its claim
	end       context.CancelCauseFunc
	ended     bool // guarded by the session's lock
}

// Ending is what a turn reports when it completes.
type Ending struct {
	StopReason string           `json:"stopReason,omitempty"`
	Usage      projection.Usage `json:"usage,omitzero"`
	CostUSD    float64          `json:"costUsd,omitempty"`
}

// StartTurn starts a turn whose prompt, which may be empty, the runtime got by its own means.
func (s *Session) StartTurn(ctx context.Context, prompt string) (*Turn, error) {
	t := s.newTurn(InboxItem{TurnID: s.name(), Text: prompt, Attempt: 1}, 0)
	payload, _ := encodePayload(fields{"text": prompt}) // text always encodes
	return t, t.start(ctx, &envelope.Event{Type: envelope.TurnSubmitted, Payload: payload})
}

// Accept claims a prompt from the inbox, and starts its turn if the claim wins. It waits while another runtime has work
// open in the session, and returns ErrTaken if another was first or the prompt was cancelled.
func (s *Session) Accept(ctx context.Context, prompt InboxItem) (*Turn, error) {
	claim, err := s.claim(ctx, prompt)
	if err != nil {
		t := s.newTurn(prompt, 0)
		t.ended = true // a caller that ignores the error must not end the winner's turn
		t.end(err)
		return t, err
	}
	return s.startClaimed(ctx, claim)
}

func (s *Session) claim(ctx context.Context, prompt InboxItem) (*pool.Claim, error) {
	if prompt.Kind != envelope.InboxPrompt || prompt.SessionID != s.ID() {
		return nil, fmt.Errorf("only a prompt of session %q can start a turn in it", s.ID())
	}
	if err := s.Flush(ctx); err != nil { // the claim must not overtake the end of the last turn
		return nil, err
	}
	ctx, release := syncx.Either(ctx, s.life)
	defer release()
	ctx, done := s.client.denials.Guard(ctx, strconv.Quote(s.client.ns.Epoch(s.ID())))
	claim, err := pool.AwaitClaim(ctx, s.client.names, pool.Runtime{ID: s.runtimeID, Epoch: s.epoch, Lease: s.ttl}, prompt)
	switch {
	case errors.Is(err, ErrFenced):
		s.fence()
	case errors.Is(err, pool.ErrUndecided): // if the claim has won, the end of the lease interrupts its turn
		s.pub.Refuse(err)
		s.end(err)
	}
	return claim, done(err)
}

// startClaimed starts the turn of a claim that has won, even if ctx has ended meanwhile.
func (s *Session) startClaimed(ctx context.Context, claim *pool.Claim) (*Turn, error) {
	s.noteEpoch(s.epoch, claim.Seq)
	t := s.newTurn(claim.Item, claim.Seq)
	return t, t.start(context.WithoutCancel(ctx))
}

func (s *Session) newTurn(item InboxItem, claimedAt uint64) *Turn {
	t := &Turn{Agent: Agent{session: s}, ID: item.TurnID, Prompt: item.Text, Payload: item.Payload, Attempt: item.Attempt, claimedAt: claimedAt}
	t.Metadata, t.By = item.Metadata(), item.By
	_ = jsonx.Unmarshal(jsonx.Value(item.Payload).Object().Get("attachments"), &t.Attachments) // Payload has any other shape
	if item.Kind == envelope.InboxAnswer {
		t.Prompt, t.Resumed = "", &item
	}
	t.delta.TurnID, t.delta.ThreadID = item.TurnID, item.ThreadID
	t.life, t.end = s.listener.watch(s.life, &cancelable{turnID: t.ID, after: claimedAt})
	return t
}

func (t *Turn) start(ctx context.Context, first ...*envelope.Event) error {
	err := t.Publish(ctx, append(first, &envelope.Event{Type: envelope.TurnStarted})...)
	if err != nil {
		t.end(err)
	}
	return err
}

// SessionID returns the id of the turn's session.
func (t *Turn) SessionID() string { return t.session.ID() }

// Context returns a context that ends with parent, with the turn, with the session, or when a person asks to cancel the
// turn. In that case its cause is ErrCanceled, and the runtime should stop and call Cancel.
func (t *Turn) Context(parent context.Context) context.Context { return t.context(parent) }

func (a *Agent) context(parent context.Context) context.Context {
	a.session.listenSoon()
	ctx, _ := syncx.Either(parent, a.life) // the agent's end releases it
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

// Suspend publishes a durable request with any payload, and leaves the turn waiting for its answer with no runtime. A pool
// then calls its handler again, on any replica, with the answer in Resumed. The session's later prompts wait meanwhile.
func (t *Turn) Suspend(ctx context.Context, payload map[string]any) error {
	return t.suspend(ctx, "", payload)
}

// SuspendForApproval is Suspend with a request to allow or deny a call. The turn that resumes ends the call, which it
// gets from ResumedTool.
func (t *Turn) SuspendForApproval(ctx context.Context, tool *Tool, prompt string) error {
	return t.suspend(ctx, tool.ID, tool.approval(prompt))
}

// ResumedTool returns the call that the answer in Resumed is about, or nil.
func (t *Turn) ResumedTool() *Tool {
	if t.Resumed == nil || t.Resumed.ToolCallID == "" {
		return nil
	}
	request := jsonx.Value(t.Resumed.Request).Object()
	return &Tool{agent: &t.Agent, ID: t.Resumed.ToolCallID, Name: request.Text("name"), Input: json.RawMessage(request.Get("input"))}
}

func (t *Turn) suspend(ctx context.Context, toolCallID string, payload fields) error {
	request := fields{}
	maps.Copy(request, payload)
	request["durable"] = true
	required := envelope.Event{Type: envelope.ActionRequired, ActionID: t.session.name(), ToolCallID: toolCallID}
	if err := t.emit(ctx, t.endMessage, required, request); err != nil {
		return err
	}
	return t.conclude(ctx, envelope.TurnSuspended, nil)
}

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
	t.end(errTurnEnded)
	return nil
}

// Serve runs handle for each prompt that waits in the session's inbox or comes later, one at a time, until ctx or the
// session ends; it returns that cause. handle's context is the turn's Context. Unless handle ends the turn itself, nil
// completes it and an error fails it, or cancels it if a person asked for that.
//
// Each prompt is claimed first, so it runs once however many runtimes serve the session. If the runtime dies in the turn,
// its successor does not get it again. To serve many sessions, use Client.Serve.
func (s *Session) Serve(ctx context.Context, handle func(context.Context, *Turn) error) error {
	ctx, release := syncx.Either(ctx, s.life)
	defer release()
	for prompt, err := range s.Prompts(ctx) {
		var turn *Turn
		if err == nil {
			turn, err = s.Accept(ctx, prompt)
		}
		if err == nil {
			err = turn.run(ctx, handle)
		}
		if err != nil && !errors.Is(err, ErrTaken) {
			return err
		}
	}
	return context.Cause(ctx)
}

// run calls handle and ends the turn, unless ctx ends first.
func (t *Turn) run(ctx context.Context, handle func(context.Context, *Turn) error) error {
	turnCtx := t.Context(ctx)
	err := context.Cause(turnCtx)
	if err == nil {
		err = handle(turnCtx, t)
	}
	switch {
	case errors.Is(context.Cause(t.life), ErrCanceled): // turnCtx learns of it only a moment later
		return t.Cancel(ctx)
	case err == nil:
		return t.Complete(ctx)
	case ctx.Err() == nil:
		return t.Fail(ctx, err)
	}
	return context.Cause(ctx) // the turn neither failed nor was cancelled; Close reports it as interrupted
}
