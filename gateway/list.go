package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/read/list"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/web/auth"
	"github.com/agentfold/agentfold/internal/worker/ops"
	"github.com/agentfold/agentfold/snapshot"
)

func (s *Server) listSessions(c *call) error {
	limit, err := c.number("limit", 1, list.MaxLimit)
	if err != nil {
		return err
	}
	query := snapshot.SessionQuery{
		User: c.grant.Subject, Scope: &c.grant.Scope,
		Filter: c.query.Get("filter"), Prefix: c.query.Get("prefix"), Search: c.query.Get("search"), Label: c.query.Get("label"),
		Limit: int(limit), After: c.query.Get("after"),
	}
	if !c.wantsStream() {
		page, err := s.sessions.Page(c.ctx, query)
		if err == nil {
			c.send(http.StatusOK, page.JSON())
		}
		return err
	}
	out, err := c.stream()
	if err != nil {
		return err
	}
	for page, err := range s.sessions.Watch(c.ctx, query) {
		if err == nil {
			err = out.send("", nil, page.JSON())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listWait is how long a change to a session waits for this gateway's list to show it, which takes a running worker.
const listWait = 2 * time.Second

func (s *Server) editSession(c *call) error {
	var request struct {
		client.SessionEdit
		Unknown map[string]any `json:",embed"`
	}
	if err := c.decode(&request, 16<<10); err != nil {
		return err
	}
	for name := range request.Unknown {
		return badRequest(`%.64q cannot be changed; send "title", "pinned", "archived" or "labels"`, name)
	}
	request.By = c.grant.Subject
	summary, err := s.client.EditSession(c.ctx, c.session, request.SessionEdit)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx, listWait)
	defer cancel()
	_ = s.sessions.Await(ctx, c.session, summary.Seq) // the change is in the log either way
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *Server) forkSession(c *call) error {
	var request struct {
		Target string `json:"target"`
		At     string `json:"at"`
	}
	if err := cmp.Or(c.allow(auth.Answer), c.decode(&request, 4<<10)); err != nil {
		return err
	}
	source := c.session
	if request.Target == "" {
		return badRequest(`"target" must be the id of the new session`)
	} else if err := c.setSession(request.Target); err != nil {
		return err
	}
	if err := s.client.Fork(c.ctx, source, request.Target, client.ForkOptions{At: request.At, By: c.grant.Subject}); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (s *Server) markRead(c *call) error {
	var request struct {
		SeenAt json.RawMessage `json:"seenAt"`
		Manual bool            `json:"manual"`
		At     json.RawMessage `json:"at"`

		Unknown map[string]any `json:",embed"`
	}
	if err := c.decode(&request, 1<<10); err != nil {
		return err
	}
	// Read as {}, a misspelt or misplaced time would mean "now", and a mark cannot be moved back.
	if len(request.Unknown) > 0 || request.Manual && jsonx.Value(request.SeenAt).Present() || !request.Manual && jsonx.Value(request.At).Present() {
		return badRequest(`a read mark is {}, {"seenAt": TIME}, {"manual": true} or {"manual": true, "at": TIME}`)
	}
	name, given := "seenAt", jsonx.Value(request.SeenAt)
	if request.Manual {
		name, given = "at", jsonx.Value(request.At)
	}
	var at time.Time
	if ms, ok := given.Int(); ok && ms >= 0 {
		at = time.UnixMilli(ms)
	} else if given.Present() && at.UnmarshalText(given.Bytes()) != nil {
		return badRequest("%q must be an RFC 3339 time or Unix milliseconds", name)
	}
	return c.result(s.sessions.Mark(c.ctx, c.grant.Subject, c.session, at, request.Manual))
}

// deleteSession answers once the session is gone for every reader of its state. A worker then erases its content.
func (s *Server) deleteSession(c *call) error {
	switch now, err := sessions.Current(c.ctx, s.store, c.session, nil); {
	case err != nil:
		return err
	case !now.Exists():
		return client.ErrNoSession
	}
	if err := ops.RequestDelete(c.ctx, s.store, c.session); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusAccepted)
	return nil
}
