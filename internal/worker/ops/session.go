package ops

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// listed is how many epochs are listed, and how many rejections of each verdict. The newest are kept.
const listed = 20

// SessionStatus explains one session. All but Snapshot and Lag come from a fresh fold of its whole log.
type SessionStatus struct {
	SessionID string `json:"sessionId"`
	Partition int    `json:"partition"`
	Worker    string `json:"worker"` // empty if none has the partition
	Lag       Lag    `json:"lag"`
	// Snapshot is the head without its state and pages, or nil with the reason in SnapshotError.
	Snapshot      *snapshot.Head `json:"snapshot"`
	SnapshotError string         `json:"snapshotError,omitempty"`
	// Trimmed says that the log has lost some of the session, so the fold saw less than the snapshot holds.
	Trimmed bool `json:"trimmed,omitempty"`

	Runtime    projection.Runtime   `json:"runtime"`
	Hydration  projection.Hydration `json:"hydration"`
	Epochs     []epochInfo          `json:"epochs"`
	Leases     []projection.Lease   `json:"leases"`
	Rejections []rejection          `json:"rejections"` // in log order
	// OmittedRejections counts the older rejections that are not listed.
	OmittedRejections int `json:"omittedRejections,omitzero"`
}

// epochInfo is one of a session's epochs.
type epochInfo struct {
	Number int64          `json:"number"`
	Label  envelope.Epoch `json:"label"`
	Opened time.Time      `json:"opened"`
	Events int64          `json:"events"`
}

// rejection is an event that was not applied.
type rejection struct {
	Verdict  projection.Verdict `json:"verdict"`
	Reason   string             `json:"reason"`
	Seq      uint64             `json:"seq"`   // of its message in the log
	Index    int                `json:"index"` // within that message
	LoggedAt time.Time          `json:"loggedAt"`
	Type     string             `json:"type,omitempty"`
	EventID  string             `json:"eventId,omitempty"`
}

// ReadSession explains a session. It is an error if there is no such session.
func ReadSession(ctx context.Context, st *store.Store, id string) (*SessionStatus, error) {
	if err := exists(ctx, st, id); err != nil {
		return nil, err
	}
	s := &SessionStatus{SessionID: id, Partition: st.Log.Partition(id)}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error {
		workers, err := fleet.Ask(ctx, st.Conn, st.NS, rollCall)
		s.Worker = owner(workers, s.Partition)
		return err
	})
	g.Go(func() error { return s.fold(ctx, st) })
	return s, g.Wait()
}

func (s *SessionStatus) fold(ctx context.Context, st *store.Store) error {
	var stored snapshot.Coverage
	switch head, err := sessions.ReadHead(ctx, st, s.SessionID); {
	case err == nil:
		head.State, head.Pages = projection.State{}, nil
		s.Snapshot, stored = head, head.Log
	case errors.Is(err, store.ErrNotFound):
		s.SnapshotError = "there is none yet"
	case errors.Is(err, snapshot.ErrDamaged), errors.Is(err, snapshot.ErrNewer):
		s.SnapshotError = err.Error()
	default:
		return err
	}

	var fold *sessions.Fold
	fold = sessions.Blank(st, s.SessionID, func(o *projection.Outcome) { s.observe(o, fold.Projector().Runtime()) })
	var decoder envelope.Decoder
	err := fold.Advance(ctx, func(m envelope.Message) bool {
		if !stored.Covers(m) {
			s.Lag.count(&decoder, store.Record{Time: m.Time, Data: m.Data})
		}
		return true
	})
	if err != nil {
		return err
	}
	deleted := fold.Projector().Overview().DeletedAt != 0
	origin := fold.Coverage().Origin
	s.Trimmed = stored.Partial || stored.Messages > 0 && !deleted && !origin.Equal(stored.Origin)
	s.Runtime, s.Hydration = fold.Projector().Runtime(), fold.Projector().Hydration()
	s.Leases, err = fold.Projector().Leases()
	return err
}

func (s *SessionStatus) observe(o *projection.Outcome, runtime projection.Runtime) {
	if o.Verdict == projection.Silent && o.Event.Type == envelope.SessionDeleted {
		s.Epochs, s.Rejections, s.OmittedRejections = nil, nil, 0
		return
	}
	if n := len(s.Epochs); runtime.Epoch > 0 && (n == 0 || s.Epochs[n-1].Number != runtime.Epoch) {
		s.Epochs = append(s.Epochs[max(0, n-listed+1):], epochInfo{Number: runtime.Epoch, Label: runtime.EpochLabel, Opened: o.LoggedAt})
	}
	switch o.Verdict {
	case projection.Silent:
	case projection.Applied:
		if n := len(s.Epochs); n > 0 {
			s.Epochs[n-1].Events++
		}
	default:
		s.reject(o)
	}
}

// reject keeps the newest of each verdict, so that a flood of duplicates does not hide the one invalid event.
func (s *SessionStatus) reject(o *projection.Outcome) {
	same := 0
	for i, r := range slices.Backward(s.Rejections) {
		if r.Verdict != o.Verdict {
			continue
		}
		if same++; same == listed {
			s.Rejections = slices.Delete(s.Rejections, i, i+1)
			s.OmittedRejections++
			break
		}
	}
	r := rejection{Verdict: o.Verdict, Reason: strings.Clone(o.Reason), Seq: o.Position.Seq, Index: o.Position.Index, LoggedAt: o.LoggedAt}
	if r.EventID = strings.Clone(o.Event.EventID); o.Event.Type != envelope.Invalid {
		r.Type = strings.Clone(o.Event.Type)
	}
	s.Rejections = append(s.Rejections, r)
}
