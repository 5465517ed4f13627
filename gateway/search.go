package gateway

import (
	"cmp"
	"strconv"

	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/internal/read/replay"
	"github.com/agentfold/agentfold/internal/read/search"
	"github.com/agentfold/agentfold/internal/state/sessions"
)

// lookupBytes is about what a lookup holds beside its fold: a page of rows and its matches, or a second fold and an event.
const lookupBytes = 4 << 20

func (s *Server) searchSession(c *call) error {
	limit, err := c.number("limit", 1, search.MaxLimit)
	if err != nil {
		return err
	}
	return s.lookUp(c, func(now *sessions.Fold) (any, error) {
		return search.Find(c.ctx, now, c.query.Get("q"), int(cmp.Or(limit, search.DefaultLimit)))
	})
}

func (s *Server) getEvent(c *call) error {
	number, err := strconv.ParseInt(c.r.PathValue("number"), 10, 64)
	if err != nil {
		return badRequest(`an event's number is a whole number, such as the "rev" of a row`)
	}
	return s.lookUp(c, func(now *sessions.Fold) (any, error) { return replay.Event(c.ctx, now, number) })
}

// lookUp answers with what find reads from the session as of the end of its log.
func (s *Server) lookUp(c *call, find func(now *sessions.Fold) (any, error)) error {
	if err := memory.Reserve(c.ctx, memory.State, lookupBytes); err != nil {
		return err
	}
	return c.result(sessions.WithRepair(c.ctx, s.store, c.session, func() (any, error) {
		now, err := sessions.Current(c.ctx, s.store, c.session, nil)
		if err != nil {
			return nil, err
		}
		return find(now)
	}))
}
