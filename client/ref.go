package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// ErrNoRef means that a session has nothing under a ref, or that its log no longer holds it.
var ErrNoRef = errors.New("there is no such ref")

const payloadRefFormat = "payload-%d-%d"

func payloadRef(at envelope.Position) string {
	return fmt.Sprintf(payloadRefFormat, at.Seq, at.Index)
}

// Ref returns the whole JSON value behind a tool's InputRef or OutputRef, or behind a replayed event's PayloadRef.
func (c *Client) Ref(ctx context.Context, session, ref string) (json.RawMessage, error) {
	return c.Refs(ctx, session)(ref)
}

// Refs returns Ref for many refs of one session. It reads the session once, at the first call, and so knows no ref that
// is newer. It is not safe for concurrent use.
func (c *Client) Refs(ctx context.Context, session string) func(ref string) (json.RawMessage, error) {
	load := sync.OnceValues(func() (*snapshot.Session, error) { return c.fold(ctx, session, nil) })
	return func(ref string) (json.RawMessage, error) { return c.resolve(ctx, session, ref, load) }
}

func (c *Client) resolve(ctx context.Context, session, ref string, load func() (*snapshot.Session, error)) (json.RawMessage, error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return nil, err
	}
	var at envelope.Position
	if _, err := fmt.Sscanf(ref, payloadRefFormat, &at.Seq, &at.Index); err == nil {
		e, err := eventAt(ctx, st, session, at)
		if err != nil {
			return nil, err
		}
		return e.Payload, nil
	}
	now, err := load()
	if err != nil {
		return nil, err
	}
	source, err := now.Projector().Source(ref)
	switch {
	case err != nil:
		return nil, err
	case source == nil:
		return nil, ErrNoRef
	case source.Streamed:
		return streamedInput(ctx, now, source)
	}
	e, err := eventAt(ctx, st, session, source.Position)
	if err != nil {
		return nil, err
	}
	// A recreated log may have another event in that place.
	if value := source.Value(ref, e); value != nil && e.EventID == source.EventID {
		return value, nil
	}
	return nil, ErrNoRef
}

// eventAt returns one of a session's events, with its payload.
func eventAt(ctx context.Context, st *store.Store, session string, at envelope.Position) (*envelope.Event, error) {
	if at.Seq == 0 {
		return nil, ErrNoRef
	}
	m, err := eventlog.At(ctx, st, at.Seq)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	if err == nil && m.Session == session {
		for index, e := range new(envelope.Decoder).Events(m) {
			if index == at.Index {
				if err := inline(ctx, st, session, e); err != nil || len(e.Payload) > 0 {
					return e, err
				}
				break
			}
		}
	}
	return nil, ErrNoRef
}

// inline gives an event the payload that it has in the object store, if that is still there.
func inline(ctx context.Context, st *store.Store, session string, e *envelope.Event) error {
	if e.PayloadRef == "" {
		return nil
	}
	payload, err := snapshot.Payloads(ctx, st, session)(e.PayloadRef)
	if err == nil && jsonx.Valid(payload) {
		e.Payload, e.PayloadRef = payload, ""
	}
	return ignore(err, projection.ErrNoPayload)
}

// streamedInput joins the deltas of arguments that no event gave whole. If they are no JSON, it returns them as text.
func streamedInput(ctx context.Context, now *snapshot.Session, source *projection.Source) (json.RawMessage, error) {
	text, ended := []byte(source.Start), false
	past, err := now.Rewind(ctx, func(o *projection.Outcome) {
		if o.Verdict != projection.Applied || o.Number < source.Number {
			return
		}
		if o.ArgumentsOf == source.Tool {
			text = append(text, o.Arguments...)
		}
		ended = ended || o.Ended == source.Tool
	}, func(s *snapshot.Session) bool { return s.Cursor().Count < source.Number })
	if err == nil {
		err = past.FoldWhile(ctx, func(envelope.Message) bool { return !ended })
	}
	switch {
	case errors.Is(err, snapshot.ErrTrimmed):
		return nil, ErrNoRef
	case err != nil:
		return nil, err
	case jsonx.Deeper(text, envelope.MaxDepth) || !jsonx.Valid(text):
		return jsonx.AppendString(nil, text), nil
	}
	return jsonx.Compact(text), nil
}

// Export writes a session's whole log as JSON Lines: duplicates, fenced and invalid events and ticks too, each with the
// time at which it was stored. Published to another session, it gives the same views. Credentials are left out, and
// so is a deletion with all that came before it. If the log has lost some of the session, it writes the rest and fails
// with snapshot.ErrTrimmed.
func (c *Client) Export(ctx context.Context, session string, w io.Writer) error {
	now, err := c.fold(ctx, session, nil)
	if err != nil {
		return err
	}
	if now.Position().Messages == 0 || now.Head().Deleted {
		return ErrNoSession
	}
	st, err := c.open(ctx)
	if err != nil {
		return err
	}
	var (
		decoder envelope.Decoder
		line    []byte
	)
	out := bufio.NewWriterSize(w, 64<<10)
	deletedAt, _ := now.Deleted()
	at, found := now.Position(), int64(0)
	err = eventlog.Read(ctx, st, session, max(deletedAt, 1)-1, func(m envelope.Message) error {
		if at.Covers(m) {
			found++
		}
		for _, e := range decoder.Events(m) {
			switch {
			case e.Type == envelope.SessionDeleted:
				continue
			case e.PayloadRef == "":
				line = decoder.Export(line[:0], m)
			default:
				if err := inline(ctx, st, session, e); err != nil {
					return err
				}
				if e.LoggedAt.IsZero() {
					e.LoggedAt = m.Time
				}
				line = e.AppendJSON(line[:0])
			}
			if _, err := out.Write(append(line, '\n')); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && (at.Partial || found < at.Messages) {
		err = fmt.Errorf(`%w, so this is not all of it; "agentfold get --json" prints what its snapshot holds`, snapshot.ErrTrimmed)
	}
	return errors.Join(err, out.Flush())
}
