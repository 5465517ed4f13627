package ops

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/erase"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// Delete removes a session's events, snapshot, objects, inbox and read marks, and returns once they are gone. The deletion
// is an event like any other, so whoever still holds the session folds it too, and cannot bring the session back.
func Delete(ctx context.Context, st *store.Store, id string) error {
	if err := exists(ctx, st, id); err != nil {
		return err
	}
	seq, pending, err := beginDelete(ctx, st, id)
	if err != nil {
		return err
	}
	if pending == nil {
		if err = erase.Complete(ctx, st, id); errors.Is(err, store.ErrFull) {
			pending, err = erase.Plan(ctx, st, id, seq, nil)
		}
	}
	if pending != nil && err == nil {
		err = pending.Finish(ctx, st)
	}
	if err != nil {
		return fmt.Errorf("the deletion is recorded, but not finished; a worker will finish it, or run this again: %w", err)
	}
	return nil
}

// RequestDelete records a deletion, also on a full store, and leaves the removal to a worker. It needs no permission to
// purge. It does not check that the session exists.
func RequestDelete(ctx context.Context, st *store.Store, id string) error {
	_, _, err := beginDelete(ctx, st, id)
	return err
}

// beginDelete appends a deletion and returns its sequence, or plans it if the store is full.
func beginDelete(ctx context.Context, st *store.Store, id string) (seq uint64, pending *erase.Pending, err error) {
	label, err := epochToFence(ctx, st, id)
	if err != nil {
		return 0, nil, err
	}
	prompts, err := erase.Prompts(ctx, st, id)
	if err != nil {
		return 0, nil, err
	}
	event := envelope.Event{
		EventID: "delete:" + rand.Text(), Type: envelope.SessionDeleted, Payload: jsonx.Must(erase.Deletion{Fence: label, Prompts: prompts}),
	}
	if seq, err = st.Append(ctx, id, event.EventID, event.AppendJSON(nil)); !errors.Is(err, store.ErrFull) {
		return seq, nil, err
	}
	info, err := eventlog.Info(ctx, st)
	if err == nil {
		pending, err = erase.Plan(ctx, st, id, info.State.LastSeq+1, event.AppendJSON(nil))
	}
	return 0, pending, err
}

// epochToFence returns the epoch label that must stay fenced: the current one, or else that of the deletion before. It goes by the
// log, which the snapshot may be behind.
func epochToFence(ctx context.Context, st *store.Store, id string) (label string, err error) {
	s, err := sessions.Load(ctx, st, id, nil)
	if err == nil {
		err = s.Advance(ctx, nil)
	}
	if errors.Is(err, snapshot.ErrDamaged) {
		s = sessions.Blank(st, id, nil)
		err = s.Advance(ctx, nil)
	}
	if err != nil {
		return "", err
	}
	epoch := s.Projector().Runtime().EpochLabel
	if _, numbered := epoch.Number(); !numbered && !epoch.IsZero() {
		return epoch.String(), nil
	}
	earlier, err := eventlog.At(ctx, st, s.Projector().Overview().DeletedAt)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return "", err
	}
	for _, payload := range erase.Deletions(earlier) {
		label = payload.Object().Text("fence")
	}
	return label, nil
}

// Find returns a session's head, which is empty if it has only events or a damaged snapshot. A deleted session is still
// found, so that an interrupted Delete can be run again.
func Find(ctx context.Context, st *store.Store, id string) (*snapshot.Head, error) {
	if err := exists(ctx, st, id); err != nil {
		return nil, err
	}
	return headOrEmpty(ctx, st, id)
}

// exists returns an error if a session has no events, snapshot or objects.
func exists(ctx context.Context, st *store.Store, id string) error {
	if err := subjects.CheckSession(id); err != nil {
		return err
	}
	_, err := eventlog.Last(ctx, st, id)
	if errors.Is(err, store.ErrNotFound) {
		_, _, err = st.Snapshots.Get(ctx, subjects.SessionKey(id))
	}
	if errors.Is(err, store.ErrNotFound) { // an upload may be all that it ever had
		if has, objectsErr := st.HasObjects(ctx, id); has || objectsErr != nil {
			return objectsErr
		}
		return fmt.Errorf(`there is no session %q; "agentfold sessions" lists those that exist`, id)
	}
	return err
}

// headOrEmpty returns an empty head, of generation 0, in place of one that is missing or cannot be read.
func headOrEmpty(ctx context.Context, st *store.Store, id string) (*snapshot.Head, error) {
	head, err := sessions.ReadHead(ctx, st, id)
	for _, unusable := range []error{store.ErrNotFound, store.ErrNotSetUp, snapshot.ErrDamaged, snapshot.ErrNewer} {
		if errors.Is(err, unusable) {
			return &snapshot.Head{}, nil
		}
	}
	return head, err
}
