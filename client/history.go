package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// Message is one message of a conversation, as a model takes it.
type Message struct {
	// ID is the message id that the runtime or the sender gave it, if any.
	ID string `json:"id,omitempty"`
	// Role is "user", "assistant" or "tool", or another that a runtime gave a message.
	Role        string          `json:"role"`
	TurnID      string          `json:"turnId,omitempty"`
	Text        string          `json:"text,omitempty"`
	Attachments json.RawMessage `json:"attachments,omitempty"`
	// ToolCalls are an assistant's. A tool message follows for each that has ended.
	ToolCalls []ToolCall `json:"toolCalls,omitempty"`

	// A tool message. A call that was cut short has IsError set, and an Output that says so.
	ToolCallID string          `json:"toolCallId,omitempty"`
	Name       string          `json:"name,omitempty"`
	Output     json.RawMessage `json:"output,omitempty"`
	IsError    bool            `json:"isError,omitempty"`
}

// ToolCall is a call in a Message.
type ToolCall struct {
	ID    string          `json:"id"`
	Name  string          `json:"name"`
	Input json.RawMessage `json:"input,omitempty"`
}

// History returns the main agent's conversation in a thread, by default the main one, as far as the snapshot has it. That
// includes every turn that this client runs. Each turn's messages are together, and inputs and outputs are whole. It leaves
// out reasoning, what was retracted, and the prompts that have not run.
func (c *Client) History(ctx context.Context, session string, threadID ...string) ([]Message, error) {
	if claimedAt, running := c.claims.Load(session); running {
		return c.historyThrough(ctx, session, lastOf(threadID), claimedAt.(uint64))
	}
	head, err := c.Snapshot(ctx, session)
	if err != nil {
		return nil, err
	}
	return c.history(ctx, session, &head.State, lastOf(threadID))
}

// History returns the conversation in the turn's thread as Client.History does. Unless the turn resumes, that ends with
// its prompt.
func (t *Turn) History(ctx context.Context) ([]Message, error) {
	through := t.claimedAt
	if through == 0 {
		var err error
		if through, err = t.session.pub.Flush(ctx); err != nil {
			return nil, err
		}
	}
	return t.session.client.historyThrough(ctx, t.session.ID(), t.delta.ThreadID, through)
}

// historyThrough returns the conversation once the snapshot has reached a sequence of the log.
func (c *Client) historyThrough(ctx context.Context, session, threadID string, through uint64) ([]Message, error) {
	var head *snapshot.Head
	err := retry.Backoff{Min: time.Millisecond, Max: time.Second}.Do(ctx, func() (again bool, err error) {
		// A scoped read needs only a runtime's permissions, but may be answered by a replica that lags.
		if head, err = sessions.ReadHead(ctx, c.names.Scoped(), session); err == nil && head.Log.Seq >= through && !head.Complete {
			head, err = sessions.Read(ctx, c.names.Scoped(), session)
		}
		return errors.Is(err, store.ErrNotFound) || err == nil && head.Log.Seq < through, err
	})
	var messages []Message
	if err == nil {
		messages, err = c.history(ctx, session, &head.State, threadID)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err) // a turn's context says whether it was cancelled or fenced
	}
	return messages, nil
}

// history returns a state's conversation, with the inputs and outputs of which its rows have only previews.
func (c *Client) history(ctx context.Context, session string, state *projection.State, threadID string) ([]Message, error) {
	var refs []string
	messages, err := conversation(state, threadID, wholeValues(func(ref string) (json.RawMessage, error) {
		refs = append(refs, ref)
		return nil, nil
	}))
	if len(refs) == 0 {
		return messages, err
	}
	fetch, err := c.refFetcher(ctx, session, refs)
	if err != nil {
		return nil, fmt.Errorf("fetching the tools' inputs and outputs over %d KiB: %w", projection.PreviewBytes>>10, err)
	}
	return conversation(state, threadID, wholeValues(fetch))
}

// refFetcher returns a function that gives the values behind refs: from the log, or if this user may not read that, from a worker.
func (c *Client) refFetcher(ctx context.Context, session string, refs []string) (func(ref string) (json.RawMessage, error), error) {
	if !c.scoped.Load() {
		st, err := c.open(ctx)
		if !errors.Is(err, nats.ErrPermissionViolation) {
			return replay.Refs(ctx, st, session), err
		}
		c.scoped.Store(true)
	}
	guarded, done := c.denials.Guard(ctx, strconv.Quote(c.ns.Sync(session)))
	values, err := replay.AskValues(guarded, c.names, session, refs)
	return func(ref string) (json.RawMessage, error) {
		if values[ref] == nil {
			return nil, ErrNoRef
		}
		return values[ref], nil
	}, done(err)
}

// wholeValues returns a function that gives a tool's input or output, through fetch if its row has only a preview.
func wholeValues(fetch func(ref string) (json.RawMessage, error)) wholeValue {
	return func(value json.RawMessage, preview, ref string) (json.RawMessage, error) {
		if ref == "" {
			if value == nil && preview != "" { // arguments that were cut off
				value = jsonx.Must(preview)
			}
			return value, nil
		}
		value, err := fetch(ref)
		if errors.Is(err, ErrNoRef) { // a session must not be stuck for good because its log was trimmed
			return jsonx.Must(preview + "… [the rest is no longer stored]"), nil
		}
		return value, err
	}
}

type wholeValue = func(value json.RawMessage, preview, ref string) (json.RawMessage, error)

func conversation(state *projection.State, threadID string, whole wholeValue) ([]Message, error) {
	tools := map[int64]*projection.Tool{}
	for i := range state.Tools {
		tools[state.Tools[i].Order] = &state.Tools[i]
	}
	messages, reply := []Message{}, -1 // reply is the assistant's message that later calls belong to
	for _, part := range partsByTurn(state, threadID) {
		if reply >= 0 && (messages[reply].TurnID != part.TurnID || part.Type == projection.PartText) {
			reply = -1
		}
		if reply < 0 {
			messages = append(messages, Message{ID: part.MessageID, Role: part.Role, TurnID: part.TurnID})
		}
		tool := tools[part.Order]
		if last := &messages[len(messages)-1]; tool == nil {
			if last.Text, last.Attachments = part.Text, part.Attachments; part.Role == "assistant" {
				reply = len(messages) - 1
			}
			continue
		} else if reply < 0 {
			reply = len(messages) - 1
			messages[reply].ID = tool.MessageID
		}
		input, err := whole(tool.Input, tool.InputPreview, tool.InputRef)
		if err != nil {
			return nil, err
		}
		messages[reply].ToolCalls = append(messages[reply].ToolCalls, ToolCall{tool.ToolCallID, tool.Name, input})
		if tool.Status.Open() {
			continue
		}
		result := Message{Role: "tool", TurnID: part.TurnID, ToolCallID: tool.ToolCallID, Name: tool.Name, IsError: tool.Status != projection.Completed}
		result.Attachments = tool.Attachments
		if result.Output, err = whole(tool.Output, tool.OutputPreview, tool.OutputRef); err != nil {
			return nil, err
		}
		if result.Output == nil && result.IsError {
			result.Output = jsonx.Must("The call gave no result: it was " + string(tool.Status) + ".")
		}
		messages = append(messages, result)
	}
	return messages, nil
}

// partsByTurn returns the texts and calls of a thread's main agent. A prompt that was sent during an earlier turn comes
// after all of that turn.
func partsByTurn(state *projection.State, threadID string) []projection.Part {
	if threadID == projection.MainThread {
		threadID = ""
	}
	var parts []projection.Part
	places, turns, nodes := map[int64]int64{}, map[string]*projection.Node{}, state.Graph
	for _, part := range state.Messages {
		for ; len(nodes) > 0 && nodes[0].Order <= part.Order; nodes = nodes[1:] { // ids come again
			if nodes[0].NodeType == projection.NodeTurn {
				turns[nodes[0].NodeID] = &nodes[0]
			}
		}
		said := part.Type == projection.PartText && (part.Text != "" || part.Attachments != nil)
		if !said && part.Type != projection.PartTool || part.State == projection.Retracted || part.SubagentID != "" || part.ThreadID != threadID {
			continue
		}
		places[part.Order] = part.Order
		if turn := turns[part.TurnID]; turn != nil {
			if turn.Status == projection.Queued || turn.Cause == projection.CauseUnattended && turn.ClaimID == "" && turn.PromptID != "" {
				continue
			}
			places[part.Order] = turn.Order
		}
		parts = append(parts, part)
	}
	slices.SortStableFunc(parts, func(a, b projection.Part) int { return cmp.Compare(places[a.Order], places[b.Order]) })
	return parts
}
