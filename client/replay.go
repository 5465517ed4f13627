package client

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// ErrNoRef means that a session has nothing under a ref, or that its log no longer holds it.
var ErrNoRef = replay.ErrNoRef

// ErrStaleCursor means that a cursor does not belong to the session's history as it is now.
var ErrStaleCursor = replay.ErrStaleCursor

// ReplayRequest says where a replay starts: after Cursor, or else after LastSeq, or else at the session's start.
type ReplayRequest struct {
	// LastSeq is a sequence of the current epoch, counted by InstanceID or else by the runtime that wrote last.
	LastSeq int64 `json:"lastSeq,omitzero"`
	// InstanceID also leaves out the events of other runtimes.
	InstanceID string `json:"instanceId,omitempty"`
	// Epoch is that of the last reply or event that the caller had.
	Epoch  envelope.Epoch `json:"epoch,omitzero"`
	Cursor string         `json:"cursor,omitempty"`
	Limit  int            `json:"limit,omitzero"`
}

// ReplayPage is a run of a session's events in the order in which they applied, without duplicates, fenced or invalid
// events, or requests that are no longer pending.
type ReplayPage struct {
	// Events are canonical. One that is too large for a page has a payloadRef, for Ref, in place of its payload.
	Events []json.RawMessage `json:"events"`
	// Epoch is the runtimes' own number for the current epoch, or else the state's.
	Epoch int64 `json:"epoch"`
	// Cursor asks for the next page, or for what comes later.
	Cursor string `json:"cursor"`
	More   bool   `json:"more"`
	// Gap says that the log has lost some of the events that were asked for: take a snapshot.
	Gap bool `json:"gap"`
	// Reset says that what the caller holds is of another epoch or history. Events then start at the current epoch's
	// first, or after a cursor that is no longer valid at the session's first.
	Reset   bool                `json:"reset"`
	Pending []projection.Action `json:"pending"`
}

// Replay returns one page of a session's events, with at most 2,000. It needs no running worker.
func (c *Client) Replay(ctx context.Context, session string, request ReplayRequest) (*ReplayPage, error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return nil, err
	}
	page, err := c.replays.Page(ctx, st, session, replay.Request(request))
	return (*ReplayPage)(page), err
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
