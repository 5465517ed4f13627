package consumer

import (
	"context"
	"time"

	"github.com/agentfold/agentfold/internal/state/sessions"
)

// runMends brings back the sessions that were set aside. That can take long, so their messages are not held meanwhile.
func (t *term) runMends() {
	for s := t.take(&t.toMend); s != nil; s = t.take(&t.toMend) {
		if s.queued = false; !t.current(s) {
			continue
		}
		t.setState(s, nil, 0)
		s.visit = false
		j, damage, ctx := t.begin(s), s.damage, s.partition.ctx
		t.mu.Unlock()
		var f *folding
		err := contain(func() (err error) {
			f, err = t.mend(ctx, j, damage)
			return err
		})
		t.mu.Lock()
		if err == nil {
			// From here the reader keeps its messages again. A second pass gets those that it dropped during the first.
			s.refusing, s.damage = false, nil
			t.mu.Unlock()
			err = contain(func() error { return t.catchUp(ctx, f) })
			t.mu.Lock()
		}
		s.running = false
		if err != nil {
			t.setAside(s)
			t.fail(s, err)
		} else if s.behind = s.refusing; !s.behind {
			t.settle(s, f)
		}
		t.place(s)
		t.evict(time.Time{})
	}
}

// mend folds the log into a session's snapshot, or into a new one if that is damaged.
func (t *term) mend(ctx context.Context, j job, damage error) (*folding, error) {
	f, err := t.open(j.id, func(h sessions.Hooks) (*sessions.Writer, error) {
		return sessions.Repair(ctx, t.st, j.id, damage, j.trimmedThrough(), h)
	})
	if err != nil {
		return nil, err
	}
	if f.inDoubt, f.paged = true, true; f.Rebuilt != nil {
		t.log.Info("rebuilt a session from the log", "session", j.id, "cause", f.Rebuilt)
		t.metrics.rebuilds.Inc()
		f.verdicts, f.events = verdicts{}, 0
	}
	t.metrics.committed(&f.verdicts, nil, t.now())
	return f, nil
}

// catchUp folds and commits the rest of a session's log.
func (t *term) catchUp(ctx context.Context, f *folding) error {
	if err := f.Advance(ctx, nil); err != nil {
		return err
	}
	return t.commit(ctx, f, nil)
}
