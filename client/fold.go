package client

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

// fold returns a session as of the end of its log, whether or not a worker has got that far.
func (c *Client) fold(ctx context.Context, session string, observe func(*projection.Outcome)) (*sessions.Fold, error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return nil, err
	}
	return sessions.Current(ctx, st, session, observe)
}

// existing is fold for a session that must exist.
func (c *Client) existing(ctx context.Context, session string) (*sessions.Fold, error) {
	now, err := c.fold(ctx, session, nil)
	if err == nil && !now.Exists() {
		return nil, ErrNoSession
	}
	return now, err
}

// current is fold for a runtime. Reading the log takes a permission that covers every session, so a user who lacks it
// waits instead for a worker to bring the snapshot to the place that through names.
func (c *Client) current(ctx context.Context, session string, through func() (envelope.Position, error)) (*sessions.Fold, error) {
	if !c.scoped.Load() {
		if s, err := c.fold(ctx, session, nil); !errors.Is(err, nats.ErrPermissionViolation) {
			return s, err
		}
		c.scoped.Store(true)
	}
	want, err := through()
	if err != nil {
		return nil, err
	}
	st := c.names.Scoped()
	var fold *sessions.Fold
	err = retry.Backoff{Min: 5 * time.Millisecond, Max: time.Second}.Do(ctx, func() (again bool, err error) {
		head, err := sessions.ReadHead(ctx, st, session)
		// The time counts too, since a place in a log that has been recreated may never come again.
		if errors.Is(err, store.ErrNotFound) || err == nil && head.Log.Seq < want.Seq && (want.Time.IsZero() || !head.Log.Time.After(want.Time)) {
			return true, nil
		}
		if err == nil {
			fold, err = sessions.Load(ctx, st, session, nil)
		}
		return err == nil && fold.Coverage().Seq < head.Log.Seq, err // another replica may have answered
	})
	return fold, err
}
