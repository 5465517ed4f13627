package consumer

import (
	"context"
	"errors"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/snapshot"
)

// catchUpBytes is how much of the log a session that catches up alone folds between two commits.
const catchUpBytes = 4 << 20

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
			err = contain(func() error { return t.catchUp(ctx, f, j.trimmed) })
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
	if damage == nil {
		f, err := t.open(ctx, j.id, snapshot.Load)
		if err == nil {
			f.inDoubt, f.paged = true, true
			err = t.catchUp(ctx, f, j.trimmed)
		}
		if !errors.Is(err, snapshot.ErrDamaged) {
			return f, err
		}
		damage = err
	}
	t.log.Warn("rebuilding a session from the log", "session", j.id, "cause", damage)
	f, err := t.rebuild(ctx, j.id)
	if errors.Is(err, snapshot.ErrTrimmed) { // the snapshot is whole after all, and the log is not
		if f, err = t.open(ctx, j.id, snapshot.Load); err == nil {
			err = t.catchUp(ctx, f, j.trimmed)
		}
	}
	return f, err
}

// catchUp folds and commits the rest of a session's log.
func (t *term) catchUp(ctx context.Context, f *folding, lost *fleet.Trimmed) error {
	if err := f.Locate(ctx); err != nil {
		return err
	}
	unsaved := 0
	err := eventlog.Read(ctx, t.st, f.id, f.Position().Seq, func(m envelope.Message) error {
		if err := f.apply(ctx, m, lost); err != nil {
			return err
		}
		if unsaved += len(m.Data); unsaved < catchUpBytes {
			return nil
		}
		unsaved = 0
		return t.commit(ctx, f, nil)
	})
	if err != nil {
		return err
	}
	return t.commit(ctx, f, nil)
}

func (t *term) rebuild(ctx context.Context, id string) (*folding, error) {
	f, err := t.open(ctx, id, snapshot.Refold)
	if err != nil {
		return nil, err
	}
	// Replace folds whatever has come since, and writes the head in the same call. So each item that the inbox lacks is
	// forwarded as it is found, and a failure stops the write.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	f.accepted = func() {
		if err := t.forward(ctx, f); err != nil {
			cancel(err)
		}
	}
	if err = f.CatchUp(ctx); err == nil {
		err = f.Replace(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, context.Cause(ctx))
	}
	t.metrics.rebuilds.Inc()
	f.accepted, f.verdicts, f.events, f.paged = nil, verdicts{}, 0, true
	return f, nil
}
