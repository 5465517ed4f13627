package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// ErrNoSession means that a session has neither events nor a snapshot.
var ErrNoSession = errors.New(`"agentfold sessions" lists those that exist`)

// Find returns a session's head, which is empty if it has only events or a damaged snapshot, or ErrNoSession. A deleted
// session is still found, so that an interrupted Delete can be run again.
func Find(ctx context.Context, st *store.Store, id string) (*snapshot.Head, error) {
	if err := exists(ctx, st, id); err != nil {
		return nil, err
	}
	return readHead(ctx, st, id)
}

func exists(ctx context.Context, st *store.Store, id string) error {
	if err := subjects.CheckSession(id); err != nil {
		return err
	}
	_, err := eventlog.Last(ctx, st, id)
	if errors.Is(err, store.ErrNotFound) {
		_, _, err = st.Snapshots.Get(ctx, subjects.SessionKey(id))
	}
	if errors.Is(err, store.ErrNotFound) {
		return fmt.Errorf("there is no session %q; %w", id, ErrNoSession)
	}
	return err
}

// readHead returns an empty head, of generation 0, in place of one that is missing or cannot be read.
func readHead(ctx context.Context, st *store.Store, id string) (*snapshot.Head, error) {
	head, err := sessions.ReadHead(ctx, st, id)
	for _, unusable := range []error{store.ErrNotFound, store.ErrNotSetUp, snapshot.ErrDamaged, snapshot.ErrNewer} {
		if errors.Is(err, unusable) {
			return &snapshot.Head{}, nil
		}
	}
	return head, err
}
