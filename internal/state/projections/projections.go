// Package projections stores users' projections and handlers: the list of them, and each one's value for a session.
//
// A projection decides nothing about events. A Session runs the built-in fold beside the user's function and passes on
// what that fold accepts, so the two cannot disagree about duplicates, epochs, claims, answers or deletions. That fold is
// never stored: sessions.At restores it from the snapshots.
package projections

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// The projections are listed in the bucket of read marks, which is never thrown away and made again from the log.
const listPrefix = "projection."

// Ensure lists a projection and then creates its bucket, so that Erase finds every stored state.
func Ensure(ctx context.Context, st *store.Store, p subjects.Projection) (*store.Bucket, error) {
	if err := Register(ctx, st, p); err != nil {
		return nil, err
	}
	return st.EnsureProjection(ctx, p)
}

// Register adds a projection to the list, unless it is there.
func Register(ctx context.Context, st *store.Store, p subjects.Projection) error {
	_, _, err := st.Marks.Get(ctx, listPrefix+p.String())
	if errors.Is(err, store.ErrNotFound) {
		err = st.Marks.Put(ctx, listPrefix+p.String(), jsonx.Must(p))
	}
	return err
}

// List returns the projections that have run and have not been dropped.
func List(ctx context.Context, st *store.Store) (all []subjects.Projection, err error) {
	keys, err := st.Marks.FewKeys(ctx, listPrefix+"*")
	for _, key := range keys {
		if p, err := subjects.ParseProjection(strings.TrimPrefix(key, listPrefix)); err == nil {
			all = append(all, p)
		}
	}
	return all, err
}

// Drop deletes a projection's bucket, and then takes it off the list.
func Drop(ctx context.Context, st *store.Store, p subjects.Projection) error {
	if err := st.DeleteProjection(ctx, p); err != nil {
		return err
	}
	return st.Marks.Remove(ctx, listPrefix+p.String())
}

// Value is what a projection's bucket holds for a session.
type Value struct {
	SessionID  string    `json:"sessionId"`
	EventCount int64     `json:"eventCount"` // as in the snapshot at the same place in the log
	UpdatedAt  time.Time `json:"updatedAt"`
	Deleted    bool      `json:"deleted,omitzero"` // no event has followed the session's last deletion
	Partial    bool      `json:"partial,omitzero"` // the log may have lost events before the projection got them
	Error      string    `json:"error,omitempty"`  // why the session has stopped

	Log snapshot.Coverage `json:"log"`
	// Handled counts the events that a handler has had of the message after Log.
	Handled int             `json:"handled,omitzero"`
	State   json.RawMessage `json:"state,omitzero"`
}

// Read returns a session's value and its revision. One that is missing or unreadable is the zero Value, from which the
// session starts again.
func Read(ctx context.Context, bucket *store.Bucket, session string) (v Value, revision uint64, err error) {
	data, revision, err := bucket.Get(ctx, subjects.SessionKey(session))
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Value{}, 0, err
	}
	if jsonx.Unmarshal(data, &v) != nil || v.SessionID != session {
		v = Value{}
	}
	return v, revision, nil
}

func write(ctx context.Context, bucket *store.Bucket, session string, v *Value, revision uint64) (uint64, error) {
	v.SessionID, v.UpdatedAt = session, time.Now().UTC()
	return bucket.Update(ctx, subjects.SessionKey(session), jsonx.Must(v), revision)
}

// Erase empties a deleted session's value in every projection that has not passed the deletion, whether or not its workers
// are running. Call it after the log has been purged. It writes even where there is no value yet, so that a worker that
// still holds the session's events loses its compare-and-set.
func Erase(ctx context.Context, st *store.Store, deletion envelope.Message) error {
	return eachBefore(ctx, st, deletion, func(bucket *store.Bucket, revision uint64) error {
		_, err := write(ctx, bucket, deletion.Session, &Value{Deleted: true}, revision)
		if errors.Is(err, store.ErrFull) {
			return bucket.Purge(ctx, subjects.SessionKey(deletion.Session))
		}
		return err
	})
}

// Remove is Erase that leaves no value.
func Remove(ctx context.Context, st *store.Store, cut envelope.Message) error {
	return eachBefore(ctx, st, cut, func(bucket *store.Bucket, _ uint64) error {
		return bucket.Remove(ctx, subjects.SessionKey(cut.Session))
	})
}

// eachBefore calls change for each projection whose value of a session begins before a place in the log, and again after
// a conflict.
func eachBefore(ctx context.Context, st *store.Store, cut envelope.Message, change func(bucket *store.Bucket, revision uint64) error) error {
	all, err := List(ctx, st)
	if err != nil {
		return err
	}
	for _, p := range all {
		for again := true; again; {
			bucket := st.Projection(p)
			v, revision, err := Read(ctx, bucket, cut.Session)
			if err == nil && (v.Log.Seq < cut.Seq || v.Log.Origin.Before(cut.Time)) {
				err = change(bucket, revision)
			}
			if again = errors.Is(err, store.ErrConflict); err != nil && !again && !errors.Is(err, store.ErrNotSetUp) {
				return fmt.Errorf("%s: %w", p, err)
			}
		}
	}
	return nil
}
