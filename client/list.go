package client

import (
	"context"
	"iter"

	"github.com/agentfold/agentfold/internal/read/list"
	"github.com/agentfold/agentfold/snapshot"
)

// The argument and the result of Sessions.
type (
	SessionQuery = snapshot.SessionQuery
	SessionPage  = snapshot.SessionPage
)

// Sessions returns one page of the session list. It reads every summary; to ask often, use WatchSessions.
func (c *Client) Sessions(ctx context.Context, q SessionQuery) (*SessionPage, error) {
	for page, err := range c.WatchSessions(ctx, q) {
		return page, err
	}
	return nil, ctx.Err()
}

// WatchSessions yields a page of the session list, and again whenever it changes, until ctx ends. It survives a restart
// of the server.
func (c *Client) WatchSessions(ctx context.Context, q SessionQuery) iter.Seq2[*SessionPage, error] {
	return func(yield func(*SessionPage, error) bool) {
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		st, err := c.open(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		for page, err := range list.NewIndex(ctx, st, &q.User).Watch(ctx, q) {
			if !yield(page.SessionPage, err) {
				return
			}
		}
	}
}
