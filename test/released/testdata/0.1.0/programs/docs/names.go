package main

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// Nothing in this file runs. It compiles only while each name that the docs mention has the type that it had in 0.1.0.

type ctx = context.Context

func is[T any](...T) {}

func _(c *client.Client) {
	is[func(ctx, client.Config) (*client.Client, error)](client.Connect)
	is[func() error](c.Close)
	is[func(ctx, string, ...client.SessionOptions) (*client.Session, error)](c.Open, c.Join)
	is[func(string) (*client.Publisher, error)](c.Publisher)
	is[func(ctx, string) ([]projection.Action, error)](c.PendingActions)
	is[func(ctx, string, string, client.Answer) (*projection.Action, error)](c.Answer)
	is[func(ctx, string, client.Cancel) error](c.Cancel)
	is[func(ctx, string, client.Prompt) (string, error)](c.Prompt)
	is[func(ctx, string, client.Prompt) (*client.EventStream[client.TurnEvent, client.TurnResult], error)](c.Run)
	is[func(ctx, string, string) (*client.TurnStream, error)](c.FollowTurn)
	is[func(ctx, string, client.InboxOptions) iter.Seq2[client.InboxItem, error]](c.Inbox)
	is[func(ctx, string) (*snapshot.Head, error)](c.Snapshot, c.Head)
	is[func(ctx, string, snapshot.PageRef) (*snapshot.Page, error)](c.Page)
	is[func(ctx, string) error](c.Await)
	is[func(ctx, string, client.WatchOptions) iter.Seq2[*client.Update, error]](c.Watch)
	is[func(ctx, client.SessionQuery) (*client.SessionPage, error)](c.Sessions)
	is[func(ctx, client.SessionQuery) iter.Seq2[*client.SessionPage, error]](c.WatchSessions)
	is[func(ctx, string, string) (json.RawMessage, error)](c.Ref)
	is[func(ctx, string, client.ReplayRequest) (*client.ReplayPage, error)](c.Replay)

	is[error](client.ErrFenced, client.ErrClosed, client.ErrInvalidEvent, client.ErrFull, client.ErrNotSetUp, client.ErrNoSession,
		client.ErrNoAction, client.ErrActionEnded, client.ErrAlreadyAnswered, client.ErrNoTurn, &client.RefusedError{})
}

func _(s *client.Session, p *client.Publisher) {
	is[func(ctx) error](s.Flush, s.Close, p.Flush, p.Close)
	is[func() <-chan struct{}](s.Done)
	is[func() error](s.Err)
	is[func(ctx, func(ctx, *client.Turn) error) error](s.Serve)
	is[func(ctx) iter.Seq2[client.InboxItem, error]](s.Prompts)
	is[func(ctx, client.InboxItem) (*client.Turn, error)](s.Accept)
	is[func(ctx, string) (*client.Turn, error)](s.StartTurn)
	is[func(ctx, client.SubagentOptions) (*client.Subagent, error)](s.StartSubagent)
	is[func(ctx, string, any) error](s.Emit)
	is[func(ctx, ...*envelope.Event) error](s.Publish, p.Publish)
}

func _(turn *client.Turn, sub *client.Subagent, tool *client.Tool) {
	is[string](turn.Prompt, turn.ID, sub.ID, tool.ID)
	is[func(ctx) ctx](turn.Context)
	is[func(ctx, string) error](turn.Text, turn.Reason, sub.Text, sub.Reason, sub.Complete, tool.Progress)
	is[func(ctx) io.Writer](turn.Writer, sub.Writer)
	is[func(ctx) error](turn.EndMessage, sub.EndMessage, turn.Cancel)
	is[func(ctx, string, any) (*client.Tool, error)](turn.StartTool, sub.StartTool)
	is[func(ctx, any) error](tool.Result)
	is[func(ctx, error) error](turn.Fail, sub.Fail, tool.Fail)
	is[func(ctx, string) (client.Answer, error)](tool.Approve)
	is[func(ctx, string, ...string) (client.Answer, error)](turn.Ask, sub.Ask)
	is[func(ctx, any) (client.Answer, error)](turn.Request, sub.Request)
	is[func(ctx, client.SubagentOptions) (*client.Subagent, error)](turn.StartSubagent, sub.StartSubagent)
	is[func(ctx, ...client.Ending) error](turn.Complete)
	is[func(ctx, string, any) error](turn.Emit, sub.Emit)
	is[func(ctx, ...*envelope.Event) error](turn.Publish, sub.Publish)
}

func _(stream *client.EventStream[int, string]) {
	is[func(int, func(int) bool, func(int) string) *client.EventStream[int, string]](client.NewEventStream[int, string])
	is[func(ctx, int) error](stream.Push)
	is[func(ctx) iter.Seq2[int, error]](stream.Events)
	is[func(ctx) (string, error)](stream.Result)
	is[func(error)](stream.Fail)
	is[func()](stream.Cancel, stream.Discard)
}

// The arguments of those calls.
var (
	_ = client.Config{URL: "", Namespace: subjects.Namespace(""), BufferBytes: int(1), MaxInFlight: int(1),
		NATS: []nats.Option{nats.CustomInboxPrefix("_INBOX_acme.runtime")}}
	_ = client.SessionOptions{Lease: time.Second, Epoch: envelope.Epoch{}}
	_ = client.SubagentOptions{Description: "", Role: "", Prompt: "", Background: true, ToolCallID: "", TurnID: ""}
	_ = client.Ending{StopReason: "", Usage: projection.Usage{InputTokens: 1, OutputTokens: 1}, CostUSD: float64(1)}
	_ = client.Answer{Decision: "", Value: json.RawMessage{}, Text: "", By: ""}
	_ = client.Cancel{TurnID: "", Text: ""}
	_ = client.Prompt{Text: "", MessageID: ""}
	_ = client.InboxOptions{All: true, After: client.InboxItem{}.Position, NoWait: true}
	_ = client.WatchOptions{Cursor: client.Update{}.Cursor, Background: true, Whole: true}
	_ = client.SessionQuery{Filter: "needs-me", Prefix: "", Limit: int(1), After: client.SessionPage{}.Next}
	_ = client.ReplayRequest{LastSeq: int64(1), InstanceID: "", Epoch: envelope.Epoch{}, Cursor: "", Limit: int(1)}
	_ = envelope.Event{EventID: "", Type: envelope.ModelDelta, Payload: []byte{}}
)

// Their results.
func _(item client.InboxItem, result client.TurnResult, refused *client.RefusedError, update *client.Update) {
	is[string](item.Kind, item.ID, item.SessionID, item.RuntimeID, item.ThreadID, item.TurnID, item.Text, item.By,
		item.ActionID, item.RequestEventID, item.ToolCallID, item.Decision, item.Position)
	is[uint64](item.Seq)
	is[envelope.Epoch](item.Epoch)
	is[time.Time](item.At)
	is[json.RawMessage](item.Request, item.Value)

	is[func() bool](client.Answer{}.Allowed)
	is[func() string](client.TurnEvent{}.Delta)
	is[projection.Status](result.Status)
	is[string](result.Text, result.StopReason, refused.Action.Answer.Decision)
	is[projection.Usage](result.Usage)
	is[float64](result.CostUSD)
	is[*snapshot.Head](update.Snapshot)
	is[*projection.Patch](update.Patch)
}

func _(head *snapshot.Head, list *client.SessionPage, replay *client.ReplayPage) {
	is[string](head.SessionID, head.Cursor, replay.Cursor, list.Sessions[0].SessionID)
	is[int64](head.Epoch, head.Generation, replay.Epoch)
	is[bool](head.Complete, head.Deleted, replay.More, replay.Gap, replay.Reset, list.Sessions[0].Unread)
	is[projection.State](head.State)
	is[[]snapshot.PageRef](head.Pages)
	is[[]json.RawMessage](replay.Events)
	is[[]projection.Action](replay.Pending)
}

func _(p *projection.Projector, view *projection.View, w *consumer.Worker) {
	is[func([]envelope.Event, projection.Options) projection.State](projection.Project)
	is[func(projection.Options) *projection.Projector](projection.New)
	is[func(*envelope.Event) error](p.Apply)
	is[func() projection.State](p.State)
	is[func([]envelope.Event)](p.Hydrate)
	is[func()](p.Reset)
	is[func() *projection.Patch](p.State().Patch)
	is[func(*projection.Patch)](view.Apply)
	is[projection.Status](view.Runtime().Status)

	is[func(ctx, *nats.Conn, consumer.Config) (*consumer.Worker, error)](consumer.New)
	is[func(ctx) error](w.Run)
}
