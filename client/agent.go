package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
)

// Agent writes, reasons, calls tools and asks: the main agent within a Turn, or a Subagent. Like all of a Session's
// calls, its own block only while the buffer is full, and use their context only then.
type Agent struct {
	session *Session
	life    context.Context // the turn's, or the session's for a subagent that may outlive its turn
	// delta holds the agent's scope, and is reused for every delta. The session's lock guards its type and payload.
	delta envelope.Event
	tail  []byte             // the start of a character whose other bytes are still to come
	shown map[[2]string]bool // the names and ids of its custom parts; the session's lock guards it
}

// scope fills in the ids that say whose event it is.
func (a *Agent) scope(e *envelope.Event) *envelope.Event {
	if e.ThreadID == "" {
		e.ThreadID = a.delta.ThreadID
	}
	if e.TurnID == "" {
		e.TurnID = a.delta.TurnID
	}
	if e.SubagentID == "" {
		e.SubagentID = a.delta.SubagentID
	}
	return e
}

// Publish is Session.Publish for events of this agent: it fills in the thread, turn and subagent that they leave out.
func (a *Agent) Publish(ctx context.Context, events ...*envelope.Event) error {
	scoped := make([]*envelope.Event, len(events))
	for i, e := range events {
		if e != nil {
			scoped[i] = a.scope(new(*e))
		}
	}
	return a.session.Publish(ctx, scoped...)
}

// Emit publishes one event of this agent, whose payload is any value that encodes as JSON.
func (a *Agent) Emit(ctx context.Context, eventType string, payload any) error {
	return a.emit(ctx, nil, envelope.Event{Type: eventType}, payload)
}

// emit publishes e with the payload, in the agent's scope, right after calling before with the lock held.
func (a *Agent) emit(ctx context.Context, before func() error, e envelope.Event, payload any) (err error) {
	if e.Payload, err = encodePayload(payload); err != nil {
		return err
	}
	return a.session.publish(ctx, before, a.scope(&e))
}

// encodePayload uses encoding/json, whose rules for tags are those that callers' types were written for.
func encodePayload(payload any) (json.RawMessage, error) {
	if payload == nil {
		return nil, nil
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(payload); err != nil {
		return nil, invalid(fmt.Errorf("its payload is not JSON: %w", err))
	}
	return bytes.TrimSpace(out.Bytes()), nil
}

// fields is a payload.
type fields = map[string]any

// Show puts a part of the app's own among the messages. Its data is any value that encodes as JSON, of up to 1 MiB. Showing
// the same name and id again within the turn replaces the data. A part with the id "" cannot be changed.
func (a *Agent) Show(ctx context.Context, name, id string, data any) error {
	if name == "" {
		return invalid(errors.New("a custom part needs a name"))
	}
	encoded, err := encodePayload(data)
	if err != nil {
		return err
	}
	if len(encoded) > envelope.MaxCustomBytes {
		return invalid(fmt.Errorf("its data is larger than the limit of %d MiB", envelope.MaxCustomBytes>>20))
	}
	return a.emit(ctx, func() error {
		key := [2]string{name, id}
		if a.shown[key] {
			return nil // the text that streams meanwhile goes on
		}
		if a.shown == nil {
			a.shown = map[[2]string]bool{}
		}
		a.shown[key] = id != ""
		return a.endMessage()
	}, envelope.Event{Type: envelope.CustomUpdated}, fields{"name": name, "id": id, "data": encoded})
}

// Tool is one call of a tool.
type Tool struct {
	ID   string
	Name string
	// Input is what StartTool was given. In the call that ResumedTool returns, it is a json.RawMessage.
	Input any

	agent *Agent
}

// StartTool reports a call. Its input is any value that encodes as JSON.
func (a *Agent) StartTool(ctx context.Context, name string, input any) (*Tool, error) {
	t := &Tool{ID: a.session.name(), agent: a, Name: name, Input: input}
	return t, t.emit(ctx, a.endMessage, envelope.ToolStarted, fields{"name": name, "input": input})
}

// Progress says what the call is doing now.
func (t *Tool) Progress(ctx context.Context, message string) error {
	return t.emit(ctx, nil, envelope.ToolProgress, fields{"message": message})
}

// Result ends the call. Its output is any value that encodes as JSON, of up to 64 MiB.
func (t *Tool) Result(ctx context.Context, output any) error { return t.ResultWithFiles(ctx, output) }

// ResultWithFiles is Result for a call that has also made files. They are given as for Agent.Attach.
func (t *Tool) ResultWithFiles(ctx context.Context, output any, attachments ...envelope.Attachment) error {
	payload := fields{"output": output}
	if len(attachments) > 0 {
		payload["attachments"] = attachments
	}
	return t.emit(ctx, nil, envelope.ToolResult, payload)
}

// Fail ends the call with an error.
func (t *Tool) Fail(ctx context.Context, cause error) error {
	return t.emit(ctx, nil, envelope.ToolFailed, fields{"error": fmt.Sprint(cause)})
}

func (t *Tool) emit(ctx context.Context, before func() error, eventType string, payload any) error {
	return t.agent.emit(ctx, before, envelope.Event{Type: eventType, ToolCallID: t.ID}, payload)
}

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
	ID  string
	end context.CancelCauseFunc
}

// errSubagentEnded is the cause of a subagent's context once the runtime has ended it.
var errSubagentEnded = errors.New("the subagent has ended")

// StartSubagent reports a subagent of this agent.
func (a *Agent) StartSubagent(ctx context.Context, options SubagentOptions) (*Subagent, error) {
	s := a.session
	sub := &Subagent{Agent: Agent{session: s}, ID: s.name()}
	sub.delta.SubagentID, sub.delta.TurnID = sub.ID, options.TurnID
	a.scope(&sub.delta)
	if options.Background || a.life == s.life {
		sub.life, sub.end = s.listener.watch(s.life, &cancelable{turnID: sub.delta.TurnID, background: true, after: s.enteredAt()})
	} else {
		sub.life, sub.end = a.life, func(error) {}
	}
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

// Context returns a context that ends with parent, with the subagent's turn unless it is in the background, or when a
// person cancels that turn or the session's background work. Its cause is then ErrCanceled; stop, and call Cancel.
func (s *Subagent) Context(parent context.Context) context.Context { return s.context(parent) }

// Cancel ends the subagent as cancelled.
func (s *Subagent) Cancel(ctx context.Context) error {
	defer s.end(errSubagentEnded)
	return s.emit(ctx, s.flushTail, envelope.Event{Type: envelope.SubagentCancelled}, nil)
}

// Complete ends the subagent.
func (s *Subagent) Complete(ctx context.Context, summary string) error {
	defer s.end(errSubagentEnded)
	return s.emit(ctx, s.endMessage, envelope.Event{Type: envelope.SubagentCompleted}, fields{"summary": summary})
}

// Fail ends the subagent with an error.
func (s *Subagent) Fail(ctx context.Context, cause error) error {
	defer s.end(errSubagentEnded)
	message := fmt.Sprint(cause)
	return s.emit(ctx, s.flushTail, envelope.Event{Type: envelope.SubagentFailed}, fields{"summary": message, "message": message})
}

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
	return t.agent.request(ctx, t.ID, t.approval(prompt))
}

// RunInClient asks the user's client to run the call, and waits for its answer: the result as Value, or Deny with the
// error as Text. The call is left for the runtime to end.
func (t *Tool) RunInClient(ctx context.Context) (Answer, error) {
	return t.agent.request(ctx, t.ID, fields{"actionType": envelope.ActionClientTool, "name": t.Name, "input": t.Input})
}

func (t *Tool) approval(prompt string) fields {
	return fields{"actionType": "tool_confirmation", "name": t.Name, "input": t.Input, "prompt": prompt}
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
		answer := Answer{Decision: item.Decision, Value: item.Value, Text: item.Text, By: item.By, Metadata: item.Metadata()}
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
