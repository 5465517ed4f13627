package ops

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/state/erase"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
)

// Delete removes a session's events, snapshot, objects, inbox and read marks, and returns once they are gone. The deletion
// is an event like any other, so whoever still holds the session folds it too, and cannot bring the session back.
func Delete(ctx context.Context, st *store.Store, id string) error {
	if err := exists(ctx, st, id); err != nil {
		return err
	}
	label, err := fence(ctx, st, id)
	if err != nil {
		return err
	}
	event := envelope.Event{EventID: "delete:" + rand.Text(), Type: envelope.SessionDeleted}
	if label != "" {
		event.Payload = jsonx.Must(map[string]string{"fence": label})
	}
	seq, err := st.Append(ctx, id, event.EventID, event.AppendJSON(nil))
	if errors.Is(err, store.ErrFull) {
		// Deleting is how an operator makes room, so here the events go first.
		var last envelope.Message
		if last, err = eventlog.Last(ctx, st, id); err == nil {
			err = erase.Messages(ctx, st, st.Log.Stored(id), last.Seq+1)
		}
		if err == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrFull) {
			seq, err = st.Append(ctx, id, event.EventID+"+", event.AppendJSON(nil))
		}
	}
	if err != nil {
		return err
	}
	for {
		if err = commitDeletion(ctx, st, id, seq); !errors.Is(err, store.ErrConflict) && !errors.Is(err, eventlog.ErrRemoved) {
			break
		}
		if err = retry.Sleep(ctx, 20*time.Millisecond); err != nil {
			break
		}
	}
	if err == nil {
		err = erase.Session(ctx, st, id, seq)
	}
	if err != nil {
		return fmt.Errorf("the deletion is in the log, but not finished; a worker will finish it, or run this again: %w", err)
	}
	return nil
}

// fence returns the epoch label that must stay fenced: the current one, or else that of the deletion before. It goes by the
// log, which the snapshot may be behind.
func fence(ctx context.Context, st *store.Store, id string) (label string, err error) {
	s, err := snapshot.Load(ctx, st, id, nil)
	if err == nil {
		err = s.CatchUp(ctx)
	}
	if errors.Is(err, snapshot.ErrDamaged) {
		s = snapshot.Blank(st, id, nil)
		err = s.CatchUp(ctx)
	}
	if err != nil {
		return "", err
	}
	epoch := s.Projector().Runtime().EpochLabel
	if _, numbered := epoch.Number(); !numbered && !epoch.IsZero() {
		return epoch.String(), nil
	}
	seq, _ := s.Deleted()
	earlier, err := eventlog.At(ctx, st, seq)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return "", err
	}
	for _, e := range new(envelope.Decoder).Events(earlier) {
		if e.Type == envelope.SessionDeleted {
			label = jsonx.Value(e.Payload).Object().Text("fence")
		}
	}
	return label, nil
}

// commitDeletion makes the head hold the deletion, unless a worker was first. It folds nothing after the deletion: that
// may hold something for the inbox.
func commitDeletion(ctx context.Context, st *store.Store, id string, seq uint64) error {
	s, err := snapshot.Load(ctx, st, id, nil)
	if err == nil {
		err = s.Locate(ctx)
	}
	if err == nil {
		err = s.FoldWhile(ctx, func(m envelope.Message) bool { return m.Seq <= seq })
	}
	if err == nil {
		err = s.Commit(ctx)
	}
	if err == nil {
		return s.Summarize(ctx)
	}
	if !errors.Is(err, snapshot.ErrDamaged) {
		return err
	}
	report, err := Rebuild(ctx, st, Options{Session: id})
	if err == nil && len(report.Problems) > 0 {
		err = errors.New(report.Problems[0].Details[0])
	}
	return err
}
