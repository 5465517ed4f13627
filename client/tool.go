package client

import (
	"context"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
)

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
