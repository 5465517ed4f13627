package ops

import (
	"context"
	"errors"
	"strings"

	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

// Rebuild folds sessions again from the log, beside any workers and publishers. Each snapshot is replaced in one write, by
// its next generation, once that has caught up. An interrupted rebuild leaves every snapshot whole, old or new.
func Rebuild(ctx context.Context, st *store.Store, o Options) (*Report, error) {
	paged := map[string]bool{} // the sessions that have pages, by their keys' prefix: the others need no search for old ones
	if o.Session != "" {
		paged[subjects.PageKey(o.Session, "")] = true
	} else if err := st.Snapshots.EachKey(ctx, "page.>", func(key string, _ bool) {
		paged[key[:strings.LastIndexByte(key, '.')+1]] = true
	}); err != nil {
		return nil, err
	}
	open := func(ctx context.Context, id string) (*job, error) {
		last, err := eventlog.PeekLast(ctx, st, id) // if that lags, Commit still catches up with the stored head
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		w, err := sessions.Rebuild(ctx, st, id, sessions.Hooks{})
		return &job{fold: w, through: last.Seq, spill: w.Spill, finish: func(ctx context.Context) (*sessionProblem, error) {
			err := w.Commit(ctx)
			if err == nil && (paged[subjects.PageKey(id, "")] || len(w.Head().Pages) > 0) {
				_, err = sessions.Collect(ctx, st, id)
			}
			return nil, err
		}}, err
	}
	return (&scan{Options: o, st: st, open: open}).run(ctx)
}
