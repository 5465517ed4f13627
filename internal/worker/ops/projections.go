package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

const (
	// caughtUpWithin allows for a commit interval and a checkpoint: under load, a projection is always that far behind.
	caughtUpWithin = 5 * time.Second
	maxReasons     = 20
)

// Projection describes one version of a user's projection or handler.
type Projection struct {
	subjects.Projection
	Bucket string `json:"bucket"`
	Bytes  uint64 `json:"bytes"`
	// CaughtUp says that in every session it has folded all events from before its bucket was created, and all later
	// ones except those of the last few seconds.
	CaughtUp bool `json:"caughtUp"`
	// Errors says why the first few of the sessions in SetAside have stopped. The others there are catching up.
	Errors map[string]string `json:"errors"`
	fleetStatus
}

// ReadProjections describes every projection that has run and has not been dropped.
func ReadProjections(ctx context.Context, st *store.Store) ([]Projection, error) {
	ids, err := projections.List(ctx, st)
	if err != nil && !errors.Is(err, store.ErrNotSetUp) {
		return nil, err
	}
	all := make([]Projection, len(ids))
	g, ctx := errgroup.WithContext(ctx)
	for i, id := range ids {
		all[i].Projection = id
		g.Go(func() error { return all[i].read(ctx, st) })
	}
	return all, g.Wait()
}

func (p *Projection) read(ctx context.Context, st *store.Store) error {
	workers, err := fleet.AskProjection(ctx, st.Conn, st.NS, p.Projection, rollCall)
	if err != nil {
		return err
	}
	bucket := st.Projection(p.Projection)
	stream, streamErr := describe(ctx, st, bucket.Stream)
	log, err := describe(ctx, st, st.NS.LogStream())
	if err = errors.Join(streamErr, err); err != nil {
		return err
	}
	p.Workers, p.Bucket, p.Bytes, p.Errors = workers, bucket.Name, stream.Bytes, map[string]string{}
	all, err := readCheckpoints(ctx, st, bucket, log.id, stream.id)
	if err != nil {
		return err
	}
	err = p.measureLag(ctx, st, log, all, func(ctx context.Context, session string) (snapshot.Coverage, error) {
		if stream.Missing {
			return snapshot.Coverage{}, nil
		}
		v, _, err := projections.Read(ctx, bucket, session)
		return v.Log, err
	})
	if err != nil || log.Missing || stream.Missing {
		return err
	}
	for _, session := range p.SetAside[:min(len(p.SetAside), maxReasons)] {
		v, _, err := projections.Read(ctx, bucket, session)
		if err != nil {
			return err
		}
		if v.Error != "" {
			p.Errors[session] = v.Error
		}
	}
	if len(p.SetAside) == 0 {
		p.CaughtUp, err = all.caughtUp(ctx, st, stream.created)
	}
	return err
}

// caughtUp goes by the checkpoints and not by the heartbeats, since a worker that has just started knows of no lag.
func (all checkpoints) caughtUp(ctx context.Context, st *store.Store, created time.Time) (bool, error) {
	for partition, c := range all {
		next, err := st.Get(ctx, st.NS.LogStream(), store.Query{Seq: c.Seq + 1, Next: st.Log.Filter(partition)})
		if !errors.Is(err, store.ErrNotFound) && (err != nil || next.Time.Before(created) || time.Since(next.Time) > caughtUpWithin) {
			return false, err
		}
	}
	return true, nil
}

// CheckDrop says why a projection cannot be dropped now, or returns nil.
func CheckDrop(ctx context.Context, st *store.Store, p subjects.Projection) error {
	all, err := projections.List(ctx, st)
	if err != nil {
		return err
	}
	if !slices.Contains(all, p) {
		return fmt.Errorf(`there is no projection %s; "agentfold projections" lists those that exist`, p)
	}
	workers, err := fleet.AskProjection(ctx, st.Conn, st.NS, p, rollCall)
	if err == nil && len(workers) > 0 {
		err = fmt.Errorf("the worker %q is running %s, and would build it again; stop its workers first", workers[0].ID, p)
	}
	return err
}

// DropProjection deletes a projection's states and checkpoints, unless CheckDrop refuses.
func DropProjection(ctx context.Context, st *store.Store, p subjects.Projection) error {
	if err := CheckDrop(ctx, st, p); err != nil {
		return err
	}
	return projections.Drop(ctx, st, p)
}
