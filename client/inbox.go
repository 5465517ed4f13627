package client

import (
	"context"
	"iter"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/projection"
)

// The argument and the result of Inbox.
type (
	InboxOptions = envelope.InboxOptions
	InboxItem    = envelope.InboxItem
)

// Inbox yields a session's inbox in order, or every session's if session is "", and then what comes, through any outage.
// It ends with an error when ctx does.
//
// By default it yields only what still waits for a runtime: a prompt whose turn has not started, an answer whose request
// is still pending, and a cancel whose turn is open. So a runtime that restarts gets what it missed and nothing that it
// has dealt with, and needs to remember nothing.
func (c *Client) Inbox(ctx context.Context, session string, options InboxOptions) iter.Seq2[InboxItem, error] {
	return func(yield func(InboxItem, error) bool) {
		ctx, release := syncx.Either(ctx, c.life)
		defer release()
		c.inboxReader(0).Items(ctx, session, options)(yield)
	}
}

// inboxReader judges items by folds that have read the log at least to a sequence number.
func (c *Client) inboxReader(seq uint64) inbox.Reader {
	return inbox.Reader{Store: c.names, Fold: func(ctx context.Context, session string, at envelope.Position) (*projection.Projector, envelope.Position, error) {
		if seq > at.Seq {
			at = envelope.Position{Seq: seq}
		}
		fold, err := c.current(ctx, session, func() (envelope.Position, error) { return at, nil })
		if err != nil {
			return nil, at, err
		}
		return fold.Projector(), fold.Coverage().Last(), nil
	}}
}
