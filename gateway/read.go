package gateway

import (
	"context"
	"errors"
	"math"
	"net/http"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/read/watch"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/snapshot"
)

func (s *Server) getSnapshot(c *call) error {
	switch c.query.Get("view") {
	case "":
		c.w.Header().Set("Content-Type", "application/json")
		return s.client.WriteSnapshot(c.ctx, c.session, c.w)
	case "head":
		return c.result(s.client.Head(c.ctx, c.session))
	}
	return badRequest(`"view" must be head, or be left out for the whole snapshot`)
}

// firstFrame reads a session as a stream starts, so it is as new as the log however far the workers lag. A session with no
// events gives an empty snapshot.
func (s *Server) firstFrame(ctx context.Context, session string) (*snapshot.Head, error) {
	for update, err := range s.watches.Watch(ctx, s.store, session, watch.Options{Whole: true}) {
		if err != nil {
			return nil, err
		}
		return update.Snapshot, nil
	}
	return nil, errStopping
}

func (s *Server) streamState(c *call) error {
	view := c.query.Get("view")
	if view != "" && view != "background" {
		return badRequest(`"view" must be background, or be left out for the whole state`)
	}
	out, err := c.stream()
	if err != nil {
		return err
	}
	// Pages keep the earlier versions of rows, so a token that may only view gets whole snapshots instead.
	options := watch.Options{Cursor: c.resumeFrom("cursor"), Background: view != "", Whole: !c.grant.Allows(auth.Read), OnlyJSON: true}
	var id []byte
	for update, err := range s.watches.Watch(c.ctx, s.store, c.session, options) {
		if err != nil {
			return err
		}
		event := ""
		if update.Snapshot != nil {
			event = "snapshot"
		}
		send := out.sendAndFlush
		if update.More {
			send = out.send
		}
		id = update.Cursor.Append(id[:0])
		if err := send(event, id, update.JSON()); err != nil {
			return err
		}
		if options.Whole {
			memory.Release(c.ctx, memory.State)
		}
	}
	return nil
}

func (s *Server) getPage(c *call) error {
	pieces, err := c.number("pieces", 0, math.MaxInt16)
	if err != nil {
		return err
	}
	page, err := s.client.Page(c.ctx, c.session, snapshot.PageRef{ID: c.r.PathValue("pageId"), Pieces: int(pieces)})
	if errors.Is(err, snapshot.ErrNoPage) { // no damage: the caller's head has been replaced, or never named it
		return errorf(http.StatusNotFound, "no_page", "the session has no such page; load its snapshot again, or connect without a cursor")
	}
	return c.result(page, err)
}

func (s *Server) getRef(c *call) (err error) {
	var value []byte
	switch ref := c.r.PathValue("ref"); {
	case c.grant.Allows(auth.Read):
		value, err = s.client.Ref(c.ctx, c.session, ref)
	case replay.IsLogRef(ref):
		err = c.allow(auth.Read)
	default:
		value, err = replay.ShownRef(c.ctx, s.store, c.session, ref)
	}
	if err == nil {
		c.send(http.StatusOK, value)
	}
	return err
}

func (s *Server) replay(c *call) error {
	lastSeq, badSeq := c.number("lastSeq", 0, 1<<53)
	limit, badLimit := c.number("limit", 1, replay.MaxEvents)
	if err := errors.Join(badSeq, badLimit); err != nil {
		return err
	}
	return c.result(s.client.Replay(c.ctx, c.session, client.ReplayRequest{
		LastSeq: lastSeq, InstanceID: c.query.Get("instanceId"), Epoch: envelope.ParseEpoch(c.query.Get("epoch")),
		Cursor: c.query.Get("cursor"), Limit: int(limit),
	}))
}
