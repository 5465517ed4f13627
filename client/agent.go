package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/jsonx"
)

// Agent writes, reasons, calls tools and asks: the main agent within a Turn, or a Subagent. Like all of a Session's
// calls, its own block only while the buffer is full, and use their context only then.
type Agent struct {
	session *Session
	life    context.Context // the turn's, or the session's for a subagent that may outlive its turn
	// delta holds the agent's scope, and is reused for every delta. The session's lock guards its type and payload.
	delta envelope.Event
	tail  []byte // the start of a character whose other bytes are still to come
}

// maxDeltaBytes is the most text in one event, so that a long text never needs the object store.
const maxDeltaBytes = 32 << 10

// Text appends to the agent's message. The text may end in the middle of a character.
func (a *Agent) Text(ctx context.Context, text string) error {
	return a.stream(ctx, envelope.ModelDelta, text)
}

// Reason appends to the agent's reasoning, as Text does to its message.
func (a *Agent) Reason(ctx context.Context, text string) error {
	return a.stream(ctx, envelope.ReasoningDelta, text)
}

// Writer returns a writer that calls Text.
func (a *Agent) Writer(ctx context.Context) io.Writer { return textWriter{ctx, a} }

type textWriter struct {
	ctx   context.Context
	agent *Agent
}

func (w textWriter) Write(text []byte) (int, error) {
	if err := w.agent.Text(w.ctx, string(text)); err != nil {
		return 0, err
	}
	return len(text), nil
}

// EndMessage makes the message final, so that more text starts another. Starting a tool or a subagent, asking, and
// changing between text and reasoning do that too.
func (a *Agent) EndMessage(ctx context.Context) error {
	return a.session.publish(ctx, a.endMessage)
}

func (a *Agent) stream(ctx context.Context, eventType, text string) error {
	p := a.session.pub
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.awaitRoom(ctx); err != nil || text == "" {
		return err
	}
	if a.delta.Type != eventType {
		if err := a.endMessage(); err != nil {
			return err
		}
		a.delta.Type = eventType
	}
	if len(a.tail) > 0 {
		text = string(a.tail) + text
	}
	whole := wholeRunes(text)
	a.tail = append(a.tail[:0], text[whole:]...)
	most := max(min(maxDeltaBytes, p.limit/8), utf8.UTFMax) // escaping makes at most six bytes of one
	for text = text[:whole]; text != ""; text = text[whole:] {
		if whole = len(text); whole > most {
			whole = wholeRunes(text[:most])
		}
		if err := a.pushDelta(text[:whole]); err != nil {
			return err
		}
	}
	return nil
}

// wholeRunes returns the length of text without a last character that is still incomplete.
func wholeRunes(text string) int {
	for i := len(text) - 1; i >= 0 && i > len(text)-utf8.UTFMax; i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRuneInString(text[i:]) {
				return i
			}
			break
		}
	}
	return len(text)
}

// pushDelta needs the lock. The event needs no check: the scope had one when the agent started, and the rest is ours.
func (a *Agent) pushDelta(text string) error {
	a.delta.Payload = append(jsonx.AppendString(append(a.delta.Payload[:0], `{"delta":`...), text), '}')
	return a.session.enqueue(false, &a.delta)
}

// flushTail gives up on the rest of a character, which then shows as U+FFFD. It needs the lock.
func (a *Agent) flushTail() error {
	if len(a.tail) == 0 {
		return nil
	}
	text := string(a.tail)
	a.tail = nil
	return a.pushDelta(text)
}

// endMessage needs the lock.
func (a *Agent) endMessage() error {
	if a.delta.Type == "" {
		return nil
	}
	if err := a.flushTail(); err != nil {
		return err
	}
	end := &envelope.Event{Type: envelope.ReasoningCompleted}
	if a.delta.Type == envelope.ModelDelta {
		end = &envelope.Event{Type: envelope.ModelCompleted, Payload: json.RawMessage(`{"continues":true}`)}
	}
	a.delta.Type = ""
	return a.session.enqueue(false, a.scope(end))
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
	scoped := copies(events)
	for _, e := range scoped {
		if e != nil {
			a.scope(e)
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
		return nil, invalid(0, 1, fmt.Errorf("its payload is not JSON: %w", err))
	}
	return bytes.TrimSpace(out.Bytes()), nil
}

// fields is a payload.
type fields = map[string]any

// Tool is one call of a tool.
type Tool struct {
	ID string

	agent *Agent
	name  string
	input any
}

// StartTool reports a call. Its input is any value that encodes as JSON.
func (a *Agent) StartTool(ctx context.Context, name string, input any) (*Tool, error) {
	t := &Tool{ID: a.session.name(), agent: a, name: name, input: input}
	return t, t.emit(ctx, a.endMessage, envelope.ToolStarted, fields{"name": name, "input": input})
}

// Progress says what the call is doing now.
func (t *Tool) Progress(ctx context.Context, message string) error {
	return t.emit(ctx, nil, envelope.ToolProgress, fields{"message": message})
}

// Result ends the call. Its output is any value that encodes as JSON, of up to 64 MiB.
func (t *Tool) Result(ctx context.Context, output any) error {
	return t.emit(ctx, nil, envelope.ToolResult, fields{"output": output})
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
