package client

import (
	"context"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
)

// SubagentOptions describes a subagent.
type SubagentOptions struct {
	Description string `json:"description,omitempty"`
	Role        string `json:"role,omitempty"`
	Prompt      string `json:"prompt,omitempty"`
	// Background lets it go on, and ask, after its turn has ended in any way.
	Background bool `json:"background,omitempty"`
	// ToolCallID names the call that started it.
	ToolCallID string `json:"-"`
	// TurnID is for Session.StartSubagent: the turn, of any runtime, that it works for.
	TurnID string `json:"-"`
}

// Subagent is an agent that works for another.
type Subagent struct {
	Agent
	ID string
}

// StartSubagent reports a subagent of this agent.
func (a *Agent) StartSubagent(ctx context.Context, options SubagentOptions) (*Subagent, error) {
	sub := &Subagent{Agent: Agent{session: a.session, life: a.life}, ID: a.session.name()}
	if options.Background {
		sub.life = a.session.life
	}
	sub.delta.SubagentID, sub.delta.TurnID = sub.ID, options.TurnID
	a.scope(&sub.delta)
	payload := struct {
		SubagentOptions
		Parent string `json:"parentSubagentId,omitempty"`
	}{options, a.delta.SubagentID}
	return sub, sub.emit(ctx, a.endMessage, envelope.Event{Type: envelope.SubagentStarted, ToolCallID: options.ToolCallID}, payload)
}

// StartSubagent reports a subagent that this runtime runs for another, as one that has joined a session does.
func (s *Session) StartSubagent(ctx context.Context, options SubagentOptions) (*Subagent, error) {
	return (&Agent{session: s, life: s.life}).StartSubagent(ctx, options)
}

// Complete ends the subagent.
func (s *Subagent) Complete(ctx context.Context, summary string) error {
	return s.emit(ctx, s.endMessage, envelope.Event{Type: envelope.SubagentCompleted}, fields{"summary": summary})
}

// Fail ends the subagent with an error.
func (s *Subagent) Fail(ctx context.Context, cause error) error {
	message := fmt.Sprint(cause)
	return s.emit(ctx, s.flushTail, envelope.Event{Type: envelope.SubagentFailed}, fields{"summary": message, "message": message})
}
