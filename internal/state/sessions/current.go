package sessions

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
)

// repairWait is how long a reader waits for a worker to rebuild a damaged snapshot.
const repairWait = 10 * time.Second

// WithRepair runs a read. If that finds the snapshot damaged, it tells the workers, and tries again while they repair it.
func WithRepair[T any](ctx context.Context, st *store.Store, id string, read func() (T, error)) (result T, err error) {
	start := time.Now()
	_ = retry.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}.Do(ctx, func() (bool, error) { // the read's error says more than the context's
		if result, err = read(); !errors.Is(err, snapshot.ErrDamaged) {
			return false, nil
		}
		requestRepair(st, id)
		err = fmt.Errorf(`%w; a running worker repairs it, and so does "agentfold rebuild"`, err)
		return time.Since(start) < repairWait, nil
	})
	return result, err
}

func requestRepair(st *store.Store, id string) {
	_ = st.Conn.Publish(st.NS.Workers("repair"), []byte(id)) // the caller asks again if nothing comes of it
}

// Current returns a session as of the end of its log, whether or not a worker has got that far.
func Current(ctx context.Context, st *store.Store, id string, observe Observer) (*Fold, error) {
	return WithRepair(ctx, st, id, func() (*Fold, error) {
		f, err := Load(ctx, st, id, observe)
		if err != nil {
			return nil, err
		}
		return f, f.Advance(ctx, nil)
	})
}

// Await blocks until a worker has committed all that was published to a session before the call. It returns
// store.ErrNotFound at once if the log has nothing of the session.
func Await(ctx context.Context, st *store.Store, id string) error {
	poll := retry.Backoff{Min: time.Millisecond, Max: 50 * time.Millisecond}
	if err := poll.Do(ctx, func() (bool, error) { return eventlog.HasMisspelled(ctx, st, id) }); err != nil {
		return err
	}
	last, err := eventlog.Last(ctx, st, id)
	if err != nil {
		return err
	}
	asked := time.Now()
	return poll.Do(ctx, func() (bool, error) {
		head, err := WithRepair(ctx, st, id, func() (*snapshot.Head, error) { return ReadHead(ctx, st, id) })
		if err == nil && !head.Log.Covers(last) {
			reached, err := eventlog.Reaches(ctx, st, head.Log.Last(), last.Position())
			return err == nil && !reached, err
		}
		if !errors.Is(err, store.ErrNotFound) {
			return false, err
		}
		if time.Since(asked) > time.Second { // the head of an idle session may have been removed
			requestRepair(st, id)
			asked = time.Now()
		}
		return true, nil
	})
}
