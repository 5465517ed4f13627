package client

import (
	"context"
	"encoding/json"
	"io"
	"unicode/utf8"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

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
	s := a.session
	if _, err := s.pub.Prepare(ctx); err != nil || text == "" {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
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
	most := max(min(maxDeltaBytes, s.pub.Limit/8), utf8.UTFMax) // escaping makes at most six bytes of one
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
func (a *Agent) pushDelta(text string) (err error) {
	s := a.session
	if s.streaming == a && s.pub.Extend(text) {
		return nil
	}
	a.delta.Payload = append(jsonx.AppendString(append(a.delta.Payload[:0], `{"delta":`...), text), '}')
	if s.streaming != a {
		err = s.enqueue(&a.delta)
	} else { // more text for the same part opens no work, so the lease keeper need not see it
		err = s.stampAndQueue(false, []*envelope.Event{&a.delta}, nil)
	}
	s.streaming = a
	return err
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
	return a.session.enqueue(a.scope(end))
}
