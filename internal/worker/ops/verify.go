package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// Verify folds sessions again, as far as their snapshots go, and reports those that come out otherwise. It writes nothing.
// A snapshot that only lags is no problem, unless the workers have passed the events that it lacks.
func Verify(ctx context.Context, st *store.Store, o Options) (*Report, error) {
	checkpoints, err := readCheckpoints(ctx, st, st.Snapshots, st.LogID, st.Snapshots.ID)
	if err != nil {
		return nil, err
	}
	open := func(ctx context.Context, id string) (*job, error) {
		check, err := sessions.NewCheck(ctx, st, id)
		if err != nil {
			return nil, err
		}
		return &job{fold: check, through: check.Through(), finish: func(ctx context.Context) (*sessionProblem, error) {
			passed := checkpoints.passed(st, id)
			if isRight(ctx, st, check, id, passed) {
				return nil, nil
			}
			differences, err := verify(ctx, st, check.Fold, id, passed)
			if len(differences) == 0 {
				return nil, err
			}
			return &sessionProblem{Details: differences, Rebuild: true}, err
		}}, nil
	}
	return (&scan{Options: o, st: st, open: open}).run(ctx)
}

// isRight accepts most sessions after a few cheap reads. Those reads may be stale, so only verify can say that one is wrong.
func isRight(ctx context.Context, st *store.Store, check *sessions.Check, id string, passed uint64) bool {
	if !check.Matches(ctx) {
		return false
	}
	if last, err := eventlog.PeekLast(ctx, st, id); err != nil || last.Seq != check.Through() {
		return false
	}
	differences, err := verifySummary(ctx, st.Sessions.GetAny, check.Fold, id, passed)
	return len(differences) == 0 && err == nil
}

func verify(ctx context.Context, st *store.Store, clean *sessions.Fold, id string, passed uint64) ([]string, error) {
	differences, err := clean.Verify(ctx)
	missing := errors.Is(err, store.ErrNotFound)
	if len(differences) > 0 || err != nil && !missing {
		return differences, err
	}
	next, err := eventlog.Next(ctx, st, id, clean.Coverage().Seq)
	switch {
	case errors.Is(err, store.ErrNotFound):
	case err != nil:
		return nil, err
	case next.Seq <= passed && missing:
		return []string{"it has events, but no snapshot"}, nil
	case next.Seq <= passed:
		return []string{fmt.Sprintf("the snapshot lacks the message at the log sequence %d, which the workers have passed", next.Seq)}, nil
	}
	return verifySummary(ctx, st.Sessions.Get, clean, id, passed)
}

// verifySummary compares the session's entry in the list, if that was written at the same place in the log as the head.
func verifySummary(ctx context.Context, get store.Getter, clean *sessions.Fold, id string, passed uint64) ([]string, error) {
	value, _, err := get(ctx, subjects.SessionKey(id))
	if errors.Is(err, store.ErrNotFound) {
		if seq := clean.Coverage().Seq; seq != 0 && seq <= passed && !clean.Head().Deleted {
			return []string{"it is missing from the list of sessions"}, nil
		}
		return nil, nil // it is written after the head
	} else if err != nil {
		return nil, err
	}
	var s snapshot.Summary
	unreadable := jsonx.Unmarshal(value, &s) != nil
	want := clean.Summary()
	if unreadable || s.SessionID != id || s.Seq == want.Seq && s.LoggedAt.Equal(want.LoggedAt) &&
		(s.Status != want.Status || s.PendingActions != want.PendingActions || s.EventCount != want.EventCount) {
		return []string{"its summary in the list of sessions is not what the log gives"}, nil
	}
	return nil, nil
}
