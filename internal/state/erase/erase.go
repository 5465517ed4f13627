// Package erase removes what a deleted session left behind.
package erase

import (
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

// Session removes the events, pages, objects, inbox items, read marks and projections' states that a session had before the
// deletion at a log sequence. Call it only once that deletion is in the stored head. It leaves the deletion itself, which tells a rebuild
// that nothing is missing, and all that came after it. Any number of callers may run it, at once or again.
func Session(ctx context.Context, st *store.Store, session string, seq uint64) error {
	deletion, err := eventlog.At(ctx, st, seq)
	if errors.Is(err, store.ErrNotFound) || err == nil && !deletes(deletion, session) {
		// A later deletion took it, or the log has changed and the sequence means something else now.
		_, err = sessions.Collect(ctx, st, session)
		return err
	}
	if err != nil {
		return err
	}
	if err := eventlog.Purge(ctx, st, st.Log.Stored(session), seq); err != nil {
		return fmt.Errorf("removing the events: %w", err)
	}
	if _, err := sessions.Collect(ctx, st, session); err != nil {
		return fmt.Errorf("removing the pages: %w", err)
	}
	if err := st.RemoveObjectsBefore(ctx, session, deletion.Time); err != nil {
		return fmt.Errorf("removing the objects: %w", err)
	}
	if err := inbox.Purge(ctx, st, deletion); err != nil {
		return fmt.Errorf("removing the inbox: %w", err)
	}
	if err := readMarks(ctx, st, deletion); err != nil {
		return fmt.Errorf("removing the read marks: %w", err)
	}
	if err := projections.Erase(ctx, st, deletion); err != nil {
		return fmt.Errorf("removing the projections' states: %w", err)
	}
	return nil
}

func deletes(m envelope.Message, session string) bool {
	if m.Session == session {
		for _, e := range new(envelope.Decoder).Events(m) {
			if e.Type == envelope.SessionDeleted {
				return true
			}
		}
	}
	return false
}

// readMarks removes key by key, so that the gateways that watch a user's marks hear of it.
func readMarks(ctx context.Context, st *store.Store, deletion envelope.Message) error {
	prefix := "$KV." + st.Marks.Name + "."
	for after := uint64(0); ; {
		r, err := st.Get(ctx, st.Marks.Stream, store.Query{Seq: after + 1, Next: prefix + "mark.*." + subjects.InKey(deletion.Session)})
		if errors.Is(err, store.ErrNotFound) || err == nil && r.Time.After(deletion.Time) {
			return nil
		}
		if err == nil {
			err = st.Marks.Remove(ctx, r.Subject[len(prefix):])
		}
		if err != nil {
			return err
		}
		after = r.Seq
	}
}
