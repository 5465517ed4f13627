package runner

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/cli/transcript"
)

var errCanceled = errors.New("the turn was cancelled")

// aguiClient follows no redirect, which would turn the POST into a GET.
var aguiClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

func checkAgentURL(text string) error {
	if u, err := url.Parse(text); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return errors.New("--format agui needs an --agent-url such as http://127.0.0.1:8000/agent")
	}
	return nil
}

// aguiRun is one request to an AG-UI server. It is the sink of the response's events. An interrupt suspends the turn,
// and the answers start another run of the same turn, on any replica.
type aguiRun struct {
	out    *output
	own    agentSession
	listed map[string]bool // the ids of the messages that were sent, which a snapshot repeats
	// clientTools names the tools that the user's client runs, and clientCalls has their calls that have no result yet.
	clientTools map[string]bool
	clientCalls []clientCall
	ending      *envelope.Event // held back, since a response may have several runs
}

type clientCall struct{ id, name string }

// callServer serves one claim. items brings its cancel.
func (s *session) callServer(ctx context.Context, item *envelope.InboxItem, items <-chan *envelope.InboxItem) error {
	request, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for request.Err() == nil {
			select {
			case item := <-items:
				if item.Kind == envelope.InboxCancel {
					cancel(errCanceled)
				}
			case <-request.Done():
			}
		}
	}()
	run := &aguiRun{out: s.out, listed: map[string]bool{}, clientTools: map[string]bool{}}
	body, err := run.prepare(request, s.backend, item)
	if body != nil {
		err = s.post(request, body, run)
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case request.Err() != nil:
		s.out.end(envelope.TurnCanceled, object{})
	case err != nil:
		s.fail(err, object{})
	case body == nil: // another interrupt is still to be answered
		s.out.end(envelope.TurnSuspended, object{})
	case run.ending == nil:
		s.fail(errors.New("the agent's response ended before its run did"), object{})
	default:
		if run.ending.Type == envelope.TurnCompleted && run.askClient() {
			run.ending = &envelope.Event{Type: envelope.TurnSuspended}
		}
		s.out.emit(envelope.Event{Type: envelope.SessionUpdated}, object{factAgentSession: run.own})
		return s.out.Publish(ctx, run.ending)
	}
	return nil
}

func (s *session) post(ctx context.Context, body object, sink adapter.Sink) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.AgentURL, bytes.NewReader(jsonx.Must(body)))
	if err != nil {
		return err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"text/event-stream"}}
	for name, values := range s.AgentHeader {
		request.Header[name] = values
	}
	response, err := aguiClient.Do(request)
	if err != nil {
		return fmt.Errorf("no answer from the agent's server: %w", errors.Unwrap(err)) // the URL may hold a secret
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<10))
		s.log.Warn("the agent's server refused a run", "status", response.StatusCode, "body", transcript.Line(string(text), 500))
		return fmt.Errorf("the agent's server answers %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return s.convert(ctx, response.Body, sink)
}

// Publish passes on the events of the response, except the messages that the session already has. It holds back the
// end of the turn.
func (r *aguiRun) Publish(ctx context.Context, events ...*envelope.Event) error {
	for _, original := range events {
		e := *original
		var payload jsonx.Object
		if !envelope.IsDelta(e.Type) {
			payload = jsonx.Value(e.Payload).Object()
		}
		if e.Type == envelope.ToolResult || e.Type == envelope.ToolFailed || e.Type == envelope.ActionRequired {
			r.clientCalls = slices.DeleteFunc(r.clientCalls, func(call clientCall) bool { return call.id == e.ToolCallID })
		}
		switch e.Type {
		case envelope.ToolStarted:
			if name := payload.Text("name"); r.clientTools[name] {
				r.clientCalls = append(r.clientCalls, clientCall{e.ToolCallID, name})
			}
		case envelope.TurnCompleted, envelope.TurnFailed, envelope.TurnCanceled:
			r.ending = &envelope.Event{Type: e.Type, Payload: payload.Set("usage", nil).Append(nil)}
			usage := payload.Get("usage")
			if usage == nil {
				continue
			}
			e.Type, e.Payload = envelope.ModelCompleted, jsonx.Must(object{"usage": json.RawMessage(usage), "continues": true})
		case envelope.TurnStarted:
			r.ending = nil
		case envelope.ActionRequired: // the claim of one answer must not end the others' requests
			r.own.Interrupts, e.Payload = append(r.own.Interrupts, e.ActionID), payload.Set("untilNextTurn", nil).Append(nil)
		case envelope.MessagesSnapshot:
			var unseen []json.RawMessage
			for _, message := range payload.Get("messages").Items() {
				if !r.listed[message.Object().Text("id")] {
					unseen = append(unseen, []byte(message))
				}
			}
			e.Payload = payload.Set("messages", jsonx.Must(unseen)).Append(nil)
		case envelope.ActionResolved, envelope.ActionCancelled:
			r.own.Interrupts = slices.DeleteFunc(r.own.Interrupts, func(id string) bool { return id == e.ActionID })
		}
		if err := r.out.Publish(ctx, &e); err != nil {
			return err
		}
	}
	return nil
}

// askClient asks for the calls that the run has left to the user's client. It reports whether the turn waits for any answer.
func (r *aguiRun) askClient() bool {
	for _, call := range r.clientCalls {
		id := rand.Text()
		r.own.Interrupts = append(r.own.Interrupts, id)
		r.out.emit(envelope.Event{Type: envelope.ActionRequired, ActionID: id, ToolCallID: call.id},
			object{"actionType": envelope.ActionClientTool, "name": call.name, "durable": true})
	}
	return len(r.own.Interrupts) > 0
}

// prepare returns the run's input, or nil if it cannot start before further interrupts are answered.
func (r *aguiRun) prepare(ctx context.Context, backend Backend, item *envelope.InboxItem) (object, error) {
	past, err := readPast(ctx, backend, formatAGUI, item)
	if err != nil {
		return nil, err
	}
	prompt, err := readInput(ctx, backend, item)
	if err != nil {
		return nil, err
	}
	// A server may keep a thread's messages itself, so a new thread is started once the history differs from the old thread's.
	thread := cmp.Or(past.agent.ID, item.SessionID+"-"+strings.ToLower(rand.Text()[:8]))
	r.own = agentSession{Format: formatAGUI, SessionID: item.SessionID, ID: thread, TurnID: item.TurnID, RunID: rand.Text()}
	body := object{"threadId": thread, "runId": r.own.RunID, "tools": []object{}, "context": []object{}, "forwardedProps": object{}, "state": object{}}
	if state := past.state.Session["state"]; state != nil {
		body["state"] = state
	}
	if err := addMetadata(ctx, body, backend, item); err != nil {
		return nil, err
	}
	for _, tool := range jsonx.Value(jsonx.Must(body["tools"])).Items() {
		r.clientTools[tool.Object().Text("name")] = true
	}
	if item.Kind == envelope.InboxAnswer {
		if len(past.agent.Interrupts) == 0 {
			return nil, errors.New("the request was not made by this agent, so that cannot take its answer")
		} else if !addResume(body, past, r.out) {
			return nil, nil
		}
		body["parentRunId"] = past.agent.RunID
	}
	messages := aguiMessages(past, prompt)
	for _, message := range messages {
		r.listed[message.ID] = true
	}
	body["messages"] = messages
	return body, nil
}
