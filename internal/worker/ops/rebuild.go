package ops

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/agentfold/agentfold/internal/state/inbox"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

// Rebuild folds sessions again from the log, beside any workers and publishers. Each snapshot is replaced in one write, by
// its next generation, once that has caught up. An interrupted rebuild leaves every snapshot whole, old or new.
func Rebuild(ctx context.Context, st *store.Store, o Options) (*Report, error) {
	r := &rebuild{st: st, paged: map[string]bool{}}
	var err error
	if r.checkpoints, err = readCheckpoints(ctx, st); err != nil {
		return nil, err
	}
	if o.Session != "" {
		r.paged[subjects.PageKey(o.Session, "")] = true
	} else if err := st.Snapshots.EachKey(ctx, "page.>", func(key string, _ bool) {
		r.paged[key[:strings.LastIndexByte(key, '.')+1]] = true
	}); err != nil {
		return nil, err
	}
	return (&sweep{Options: o, st: st, open: r.open}).run(ctx)
}

type rebuild struct {
	st          *store.Store
	checkpoints checkpoints
	paged       map[string]bool // the sessions that had pages, by their keys' prefix: the others need no search for old ones
}

func (r *rebuild) open(ctx context.Context, id string) (*job, error) {
	last, err := eventlog.Last(ctx, r.st, id)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	// What a worker has folded, it has also forwarded. What comes after that no worker will fold once the new head holds it.
	var seen snapshot.LogPosition
	passed := r.checkpoints.passed(r.st, id)
	var unseen inbox.Forwarder
	failed := func(error) {}
	s, err := snapshot.Refold(ctx, r.st, id, func(o *projection.Outcome) {
		if o.Inbox != nil && o.Position.Seq > passed && (o.Position.Seq > seen.Seq || o.LoggedAt.After(seen.Time)) {
			unseen.Observe(o)
			if _, err := unseen.Flush(ctx, r.st, id); err != nil {
				failed(err)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	seen = s.Target()
	finish := func(ctx context.Context) (*Problem, error) {
		if _, err := unseen.Flush(ctx, r.st, id); err != nil {
			return nil, err
		}
		// Replace folds on and writes the head in one call, so from here a failure to forward has to stop it.
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		failed = cancel
		if err := s.Replace(ctx); err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		if r.paged[subjects.PageKey(id, "")] || len(s.Head().Pages) > 0 {
			_, err := snapshot.Collect(ctx, r.st, id)
			return nil, err
		}
		return nil, nil
	}
	return &job{Session: s, through: snapshot.LogPosition{Seq: last.Seq, Time: last.Time}, spill: true, finish: finish}, nil
}
