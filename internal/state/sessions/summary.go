package sessions

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// A summary may lag while only its counts and times change. It lags more during a turn, whose end is stored at once.
const summaryDelay, runningSummaryDelay = 2 * time.Second, 6 * time.Second

// summaryState keeps a session's summary in step with its head.
type summaryState struct {
	known     bool   // Fold.listed is what is stored
	revision  uint64 // of that
	checkedAt time.Time
	next      snapshot.Summary // of the last head that was written
	due       time.Time        // when next must be stored; zero if it is
}

// Summary returns the session's entry in the list of sessions, as it is folded now.
func (f *Fold) Summary() snapshot.Summary {
	runtime, hydration, overview := f.projector.Runtime(), f.projector.Hydration(), f.projector.Overview()
	h := &f.head
	return snapshot.Summary{
		SessionID: f.id, Title: overview.Title, Preview: overview.Opening, Status: runtime.Status, Hydration: hydration.Status,
		Pinned: overview.Pinned, Archived: overview.Archived, Labels: overview.Labels, Usage: overview.Usage, CostUSD: overview.CostUSD,
		Epoch: runtime.Epoch, Generation: h.Generation, EventCount: hydration.EventCount,
		PendingActions: runtime.PendingActions, AnsweredActions: runtime.AnsweredActions, BackgroundWork: runtime.BackgroundWork,
		Duplicates: hydration.Duplicates, Fenced: hydration.Fenced, Invalid: hydration.Invalid,
		LastActivity: cmp.Or(overview.LastActivity.UTC(), h.Log.Origin),
		Seq:          h.Log.Seq, LoggedAt: h.Log.Time, Origin: h.Log.Origin, Deleted: f.deleted(),
	}
}

// summaryPosition returns the last message that a summary includes. Some head has been written at least that far.
func summaryPosition(s snapshot.Summary) envelope.Position {
	return envelope.Position{Seq: s.Seq, Time: s.LoggedAt}
}

// readSummary returns the zero summary in place of one that is missing or unreadable.
func readSummary(ctx context.Context, st *store.Store, id string) (s snapshot.Summary, revision uint64, err error) {
	data, revision, err := st.Sessions.Get(ctx, subjects.SessionKey(id))
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return s, 0, err
	}
	if jsonx.Unmarshal(data, &s) != nil {
		s = snapshot.Summary{}
	}
	return s, revision, nil
}

// scheduleSummary decides when the summary of a head that was just written must be stored.
func (w *Writer) scheduleSummary() {
	s, listed := &w.summary, w.listed
	s.next = w.Summary()
	shown := s.next
	shown.EventCount, shown.Duplicates, shown.Fenced, shown.Invalid = listed.EventCount, listed.Duplicates, listed.Fenced, listed.Invalid
	shown.LastActivity, shown.Seq, shown.LoggedAt = listed.LastActivity, listed.Seq, listed.LoggedAt
	latest := s.checkedAt.Add(summaryDelay)
	if shown.Status == projection.Running {
		latest = s.checkedAt.Add(runningSummaryDelay)
	}
	if s.due = w.head.UpdatedAt; latest.After(s.due) && reflect.DeepEqual(&shown, &listed) {
		s.due = latest
	}
}

// SummaryDue returns when Commit must next be called for the summary's sake, or the zero time.
func (w *Writer) SummaryDue() time.Time { return w.summary.due }

// writeSummaryIfDue stores the summary of the stored head, unless that or a later one is stored already.
func (w *Writer) writeSummaryIfDue(ctx context.Context) (err error) {
	s := &w.summary
	switch {
	case s.due.IsZero() && s.checkedAt.IsZero() && w.head.Log.Messages > 0: // another writer stored the head
		s.next = w.Summary()
	case s.due.IsZero() || time.Now().Before(s.due):
		return nil
	}
	for {
		if !s.known {
			if w.listed, s.revision, err = readSummary(ctx, w.st, w.id); err != nil {
				return err
			}
		}
		if reflect.DeepEqual(&w.listed, &s.next) || w.listed.LoggedAt.After(s.next.LoggedAt) && w.listed.Seq > s.next.Seq {
			break
		}
		s.revision, err = w.st.Sessions.Update(ctx, subjects.SessionKey(w.id), jsonx.Must(&s.next), s.revision)
		if s.known = err == nil; s.known {
			w.listed = s.next
		} else if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	s.known, s.due, s.checkedAt = true, time.Time{}, time.Now()
	return nil
}
