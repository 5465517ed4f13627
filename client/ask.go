package client

import (
	"context"

	"github.com/agentfold/agentfold/envelope"
)

// The decisions of an Answer.
const (
	Allow    = envelope.DecisionAllow
	Deny     = envelope.DecisionDeny
	Answered = envelope.DecisionAnswer // a question's, whose answer is the Value
)

// Allowed reports whether the decision is Allow.
func (a Answer) Allowed() bool { return a.Decision == Allow }

// Ask puts a question to a person, with the choices if there are any, and waits for the answer.
func (a *Agent) Ask(ctx context.Context, question string, choices ...string) (Answer, error) {
	request := fields{"actionType": "ask_user", "prompt": question}
	if len(choices) > 0 {
		request["options"] = choices
	}
	return a.Request(ctx, request)
}

// Approve asks a person to allow or deny the call, and waits for the answer. The call is left for the runtime to end.
func (t *Tool) Approve(ctx context.Context, prompt string) (Answer, error) {
	return t.agent.request(ctx, t.ID, fields{"actionType": "tool_confirmation", "name": t.name, "input": t.input, "prompt": prompt})
}

// Request publishes an action with any payload, waits for the first answer, and resolves the action. If ctx ends first,
// it cancels the action. It also returns when the session ends, or when the agent's turn is cancelled.
func (a *Agent) Request(ctx context.Context, payload any) (Answer, error) {
	return a.request(ctx, "", payload)
}

func (a *Agent) request(ctx context.Context, toolCallID string, payload any) (Answer, error) {
	s := a.session
	s.listen()
	id := s.name()
	answers, forget := s.listener.expect(id)
	defer forget()
	about := func(eventType string) envelope.Event {
		return envelope.Event{Type: eventType, ActionID: id, ToolCallID: toolCallID}
	}
	required := about(envelope.ActionRequired)
	required.EventID = id
	if err := a.emit(ctx, a.endMessage, required, payload); err != nil {
		return Answer{}, err
	}
	var ended context.Context
	select {
	case item := <-answers:
		answer := Answer{Decision: item.Decision, Value: item.Value, Text: item.Text, By: item.By}
		return answer, a.emit(ctx, nil, about(envelope.ActionResolved), fields{"decision": item.Decision})
	case <-ctx.Done():
		ended = ctx
	case <-a.life.Done():
		ended = a.life
	case <-s.listener.life.Done():
		ended = s.listener.life
	}
	_ = a.emit(ended, nil, about(envelope.ActionCancelled), nil) // failing that, the end of its turn or runtime settles it
	return Answer{}, context.Cause(ended)
}
