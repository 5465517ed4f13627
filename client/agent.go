package client

import (
	"bytes"
	"context"
	"encoding/json"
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
	tail  []byte // the start of a character whose other bytes are still to come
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
