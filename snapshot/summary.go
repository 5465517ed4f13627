package snapshot

import (
	"context"
	"errors"
	"time"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// summaryDelay is how long a summary may lag while only its counts and times change.
const summaryDelay = 2 * time.Second

// Summary is a session's entry in the list of sessions.
type Summary struct {
	SessionID      string            `json:"sessionId"`
	Title          string            `json:"title,omitempty"`   // the session's own, if it has set one
	Preview        string            `json:"preview,omitempty"` // the start of its first prompt
	Status         projection.Status `json:"status"`
	Hydration      projection.Status `json:"hydration"`
	Epoch          int64             `json:"epoch"`
	Generation     int64             `json:"generation"`
	EventCount     int64             `json:"eventCount"`
	PendingActions int               `json:"pendingActions"`
	BackgroundWork int               `json:"backgroundWork"`
	Duplicates     int64             `json:"duplicates,omitzero"`
	Fenced         int64             `json:"fenced,omitzero"`
	Invalid        int64             `json:"invalid,omitzero"`
	LastActivity   time.Time         `json:"lastActivity,omitzero"`
	// Seq and LoggedAt are of the last message that was folded, and Origin is the time of the first.
	Seq      uint64    `json:"seq"`
	LoggedAt time.Time `json:"loggedAt,omitzero"`
	Origin   time.Time `json:"origin,omitzero"`
	// Deleted marks what a deleted session leaves, so that a worker that still held it cannot list it again.
	Deleted bool `json:"deleted,omitzero"`
}

// lister keeps a session's summary in step with its head.
type lister struct {
	listed         Summary // as it is stored, if listedKnown
	listedKnown    bool
	listedRevision uint64
	listedAt       time.Time
	next           Summary // of the last head that was written
	due            time.Time
}

func (s *Session) summary() Summary {
	runtime, hydration, overview := s.projector.Runtime(), s.projector.Hydration(), s.projector.Overview()
	h := &s.head
	summary := Summary{
		SessionID: s.id, Title: overview.Title, Preview: overview.Opening, Status: runtime.Status, Hydration: hydration.Status,
		Epoch: runtime.Epoch, Generation: h.Generation, EventCount: hydration.EventCount,
		PendingActions: runtime.PendingActions, BackgroundWork: runtime.BackgroundWork,
		Duplicates: hydration.Duplicates, Fenced: hydration.Fenced, Invalid: hydration.Invalid, LastActivity: overview.LastActivity.UTC(),
		Seq: h.Log.Seq, LoggedAt: h.Log.Time, Origin: h.Log.Origin, Deleted: s.deletedAt != 0 && hydration.EventCount == 0,
	}
	if summary.LastActivity.IsZero() {
		summary.LastActivity = h.Log.Origin
	}
	return summary
}

// noteSummary sets the summary of a head that was just written, and when it must be stored.
func (s *Session) noteSummary() {
	s.next = s.summary()
	shown := s.next
	shown.EventCount, shown.Duplicates, shown.Fenced, shown.Invalid = s.listed.EventCount, s.listed.Duplicates, s.listed.Fenced, s.listed.Invalid
	shown.LastActivity, shown.Seq, shown.LoggedAt = s.listed.LastActivity, s.listed.Seq, s.listed.LoggedAt
	if s.due = s.head.UpdatedAt; shown == s.listed && s.listedAt.Add(summaryDelay).After(s.due) {
		s.due = s.listedAt.Add(summaryDelay)
	}
}

// SummaryDue returns when Commit or Summarize must next be called for the summary's sake, or the zero time.
func (s *Session) SummaryDue() time.Time { return s.due }

func (s *Session) readSummary(ctx context.Context) error {
	data, revision, err := s.st.Sessions.Get(ctx, subjects.SessionKey(s.id))
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	s.listed, s.listedKnown, s.listedRevision = Summary{}, true, revision
	if jsonx.Unmarshal(data, &s.listed) != nil {
		s.listed = Summary{}
	}
	return nil
}

// Summarize stores the summary of the session's head, unless that or a later one is stored already.
func (s *Session) Summarize(ctx context.Context) error {
	if !s.dirty {
		s.next = s.summary()
	}
	if s.due.IsZero() { // nothing of ours is waiting, so the caller doubts what is stored
		s.listedKnown = false
	}
	for s.stored && s.next.SessionID != "" {
		if !s.listedKnown {
			if err := s.readSummary(ctx); err != nil {
				return err
			}
		}
		if s.listed == s.next || s.listed.LoggedAt.After(s.next.LoggedAt) && s.listed.Seq > s.next.Seq {
			break
		}
		revision, err := s.st.Sessions.Update(ctx, subjects.SessionKey(s.id), jsonx.Must(&s.next), s.listedRevision)
		if s.listedKnown = err == nil; err == nil {
			s.listed, s.listedRevision = s.next, revision
		} else if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	s.due, s.listedAt = time.Time{}, time.Now()
	return nil
}
