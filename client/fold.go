package client

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// fold returns a session as of the end of its log, whether or not a worker has got that far.
func (c *Client) fold(ctx context.Context, session string, observe func(*projection.Outcome)) (*snapshot.Session, error) {
	st, err := c.openFor(ctx, session)
	if err != nil {
		return nil, err
	}
	return mended(ctx, c, session, func() (*snapshot.Session, error) {
		s, err := snapshot.Load(ctx, st, session, observe)
		if err != nil {
			return nil, err
		}
		return s, s.CatchUp(ctx)
	})
}

// current is fold for a runtime. Reading the log takes a permission that covers every session, so a user who lacks it
// waits instead for a worker to bring the snapshot to the place that through names.
func (c *Client) current(ctx context.Context, session string, through func() (snapshot.LogPosition, error)) (*snapshot.Session, error) {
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
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		head, err := snapshot.ReadHead(ctx, st, session)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		// The time counts too, since a place in a log that has been recreated may never come again.
		if err == nil && (head.Log.Seq >= want.Seq || !want.Time.IsZero() && head.Log.Time.After(want.Time)) {
			if s, err := snapshot.Load(ctx, st, session, nil); err != nil || s.Position().Seq >= head.Log.Seq {
				return s, err
			}
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// outgrown reports whether a reader's fold, which only ever adds to its memory, should give way to a new one from a
// snapshot. By then it has folded enough to pay for reading the index again.
func outgrown(s *snapshot.Session, bytesAtStart int) bool {
	const growth = 2 << 20
	return s.Bytes() > 2*bytesAtStart+growth+2*s.Projector().IndexBytes()
}
