package client

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/snapshot"
)

// ErrNoRef means that a session has nothing under a ref, or that its log no longer holds it.
var ErrNoRef = replay.ErrNoRef

// ErrStaleCursor means that a cursor does not belong to the session's history as it is now.
var ErrStaleCursor = replay.ErrStaleCursor

// The argument and the result of Replay.
type (
	ReplayRequest = snapshot.ReplayRequest
	ReplayPage    = snapshot.ReplayPage
)

// Replay returns one page of a session's events, with at most 2,000. It needs no running worker.
func (c *Client) Replay(ctx context.Context, session string, request ReplayRequest) (*ReplayPage, error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return nil, err
	}
	return c.replays.Page(ctx, st, session, request)
}

// Ref returns the whole JSON value behind a tool's InputRef or OutputRef, or behind a replayed event's PayloadRef.
func (c *Client) Ref(ctx context.Context, session, ref string) (json.RawMessage, error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return nil, err
	}
	return replay.Refs(ctx, st, session)(ref)
}

// At is a moment of a session's past: a cursor, or else a time of the log.
type At struct {
	Cursor string
	Time   time.Time
}

// SnapshotAt returns the whole state as it was at a moment. It fails with snapshot.ErrTrimmed if the log has lost that.
func (c *Client) SnapshotAt(ctx context.Context, session string, at At) (*snapshot.Head, error) {
	now, err := c.existing(ctx, session)
	if err != nil {
		return nil, err
	}
	return replay.StateAt(ctx, now, at.Cursor, at.Time)
}

// Export writes a session's whole log as JSON Lines: duplicates, fenced and invalid events and ticks too, each with the
// time at which it was stored. Published to another session, it gives the same views. Credentials are left out, and
// so is a deletion with all that came before it. If the log has lost some of the session, it writes the rest and fails
// with snapshot.ErrTrimmed.
func (c *Client) Export(ctx context.Context, session string, w io.Writer) error {
	now, err := c.existing(ctx, session)
	if err != nil {
		return err
	}
	return replay.Export(ctx, c.store.Load(), now, w)
}
