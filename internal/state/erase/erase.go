// Package erase removes what a deleted session left behind.
//
// A deletion is an event. Once it is in the stored head, Session removes all that came before it, and the event stays as
// a marker until Expire removes that too. A full store takes neither the event nor the head, so there a Pending deletion
// removes the content first.
package erase

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

// Session removes the events, pages, objects, inbox items, read marks and projections' states that a session had before the
// deletion at a log sequence. Call it only once that deletion is in the stored head. It leaves the deletion itself, which
// tells a rebuild that nothing is missing, and all that came after it. Any number of callers may run it, at once or again.
func Session(ctx context.Context, st *store.Store, session string, seq uint64) error {
	deletion, err := eventlog.At(ctx, st, seq)
	if errors.Is(err, store.ErrNotFound) || err == nil && (deletion.Session != session || len(Deletions(deletion)) == 0) {
		// A later deletion took it, or the log has changed and the sequence means something else now.
		_, err = sessions.Collect(ctx, st, session)
		return err
	}
	if err != nil {
		return err
	}
	if err := removeSources(ctx, st, deletion); err != nil {
		return err
	}
	if _, err := sessions.Collect(ctx, st, session); err != nil {
		return fmt.Errorf("removing the pages: %w", err)
	}
	if err := projections.Erase(ctx, st, deletion); err != nil {
		return fmt.Errorf("removing the projections' states: %w", err)
	}
	return nil
}

// removeSources removes what a session had before a place in the log, except its snapshot and its projections' states.
// It works on a full store.
func removeSources(ctx context.Context, st *store.Store, cut envelope.Message) error {
	if err := eventlog.Purge(ctx, st, st.Log.Stored(cut.Session), cut.Seq); err != nil {
		return fmt.Errorf("removing the events: %w", err)
	}
	needed := func(id string) (bool, error) { return refersTo(ctx, st, cut, id) }
	if err := st.RemoveObjects(ctx, cut.Session, cut.Time, needed); err != nil {
		return fmt.Errorf("removing the objects: %w", err)
	}
	if err := inbox.Purge(ctx, st, cut); err != nil {
		return fmt.Errorf("removing the inbox: %w", err)
	}
	if err := removeOffer(ctx, st, cut); err != nil {
		return fmt.Errorf("removing the offer: %w", err)
	}
	if err := removeReadMarks(ctx, st, cut); err != nil {
		return fmt.Errorf("removing the read marks: %w", err)
	}
	return nil
}

// refersTo reports whether an event from the cut on needs an object. A payload is stored before its event, so a deletion
// can fall between the two.
func refersTo(ctx context.Context, st *store.Store, cut envelope.Message, id string) (found bool, err error) {
	const unmistakable = 16 // an id of this length is in a payload only as a reference, such as to a prompt's file
	var decoder envelope.Decoder
	err = eventlog.Read(ctx, st, cut.Session, cut.Seq-1, func(m envelope.Message) error {
		for _, e := range decoder.Events(m) {
			if found = e.PayloadRef == id || len(id) >= unmistakable && bytes.Contains(e.Payload, []byte(id)); found {
				return store.Stop
			}
		}
		return nil
	})
	return found, err
}

// removeOffer removes an offer from before the cut. A commit that wrote one and then failed leaves it unknown to the head.
func removeOffer(ctx context.Context, st *store.Store, cut envelope.Message) error {
	subject := st.NS.Offer(cut.Session)
	r, err := st.Get(ctx, st.Offers.Stream, store.Query{Last: subject})
	var offer envelope.Offer
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrNotSetUp) || jsonx.Unmarshal(r.Data, &offer) == nil && offer.AsOf.Seq >= cut.Seq {
		return nil
	} else if err != nil {
		return err
	}
	return st.Purge(ctx, st.Offers.Stream, subject, r.Seq+1)
}

// removeReadMarks removes them key by key, so that the gateways that watch a user's marks hear of it.
func removeReadMarks(ctx context.Context, st *store.Store, cut envelope.Message) error {
	prefix := "$KV." + st.Marks.Name + "."
	for after := uint64(0); ; {
		r, err := st.Get(ctx, st.Marks.Stream, store.Query{Seq: after + 1, Next: prefix + "mark.*." + subjects.InKey(cut.Session)})
		if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		keep := len(r.Data) == 0 // it is the marker of a removal
		if err == nil && !keep {
			keep, err = st.StoredSince(ctx, st.Marks.Stream, r.Time, cut.Time)
		}
		if err == nil && !keep {
			err = st.Marks.Remove(ctx, r.Subject[len(prefix):])
		}
		if err != nil {
			return err
		}
		after = r.Seq
	}
}
