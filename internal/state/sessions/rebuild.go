package sessions

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

// rebuildState is what a rebuild knows of the head that it will replace.
type rebuildState struct {
	old     snapshot.Coverage // as of the rebuild's start; zero if there was no usable head
	checked bool
}

// Rebuild returns a blank writer that will become the next generation of a session's snapshot. Readers and workers go on
// with the old one meanwhile. Fold the log into it; Commit then catches up with the stored head and replaces that in one
// write, after which the caller should Collect the old pages.
//
// It fails with snapshot.ErrTrimmed if the stored snapshot is whole and has events that the log has lost, and with
// store.ErrConflict if another rebuild or a deletion was first.
func Rebuild(ctx context.Context, st *store.Store, id string, hooks Hooks) (*Writer, error) {
	w := &Writer{hooks: hooks, rebuild: new(rebuildState)}
	w.Fold = Blank(st, id, w.observe)
	w.ctx, w.fixedGeneration = ctx, true
	old, revision, err := getHeadBy(ctx, st.Snapshots.GetAny, id, false) // if that lags, the first write conflicts
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		old, revision, err = getHead(ctx, st, id, false)
	}
	switch {
	case err == nil:
		w.head.Generation, w.revision, w.rebuild.old, w.inbox.Forwarded = old.Generation+1, revision, old.Log, old.Log.Last()
	case isUnusable(err):
		w.listed, _, err = readSummary(ctx, st, id)
		w.head.Generation, w.inbox.Forwarded = w.listed.Generation+1, summaryPosition(w.listed)
	}
	return w, err
}

func isUnusable(err error) bool {
	return errors.Is(err, store.ErrNotFound) || errors.Is(err, snapshot.ErrDamaged)
}

// Repair folds and commits the rest of a session's log, however far behind its snapshot is. It rebuilds the snapshot if
// that turns out to be damaged or outdated, or if the caller gives a cause.
func Repair(ctx context.Context, st *store.Store, id string, cause error, trimmedThrough uint64, hooks Hooks) (*Writer, error) {
	catchUp := func(w *Writer, err error) (*Writer, error) {
		if err != nil {
			return nil, err
		}
		if w.rebuild == nil {
			w.TrimmedThrough, w.longRead = trimmedThrough, true
		}
		err = w.Advance(ctx, nil)
		if w.longRead = false; err != nil {
			return nil, err
		}
		return w, w.Commit(ctx)
	}
	if cause == nil {
		w, err := catchUp(Resume(ctx, st, id, hooks))
		if !errors.Is(err, snapshot.ErrDamaged) && !errors.Is(err, ErrOutdated) {
			return w, err
		}
		cause = err
	}
	w, err := catchUp(Rebuild(ctx, st, id, hooks))
	if err == nil {
		w.Rebuilt = cause
	}
	if !errors.Is(err, snapshot.ErrTrimmed) {
		return w, err
	}
	// The snapshot is whole and the log is not, so the snapshot goes on, whichever projector began it.
	if w, err = resume(ctx, st, id, hooks); err == nil && w.head.Projector < projection.Version {
		w.head.Projector, w.head.Earlier, w.dirty = projection.Version, nil, true
		w.nextGeneration()
	}
	return catchUp(w, err)
}

// replace is Commit for a rebuild.
func (w *Writer) replace(ctx context.Context) error {
	var head []byte
	saveOnce := func() (_ []byte, err error) {
		if head == nil {
			head, err = w.save(ctx, []byte{})
		}
		return head, err
	}
	write := func() error {
		if err := w.writeHead(ctx, saveOnce); err != nil {
			return err
		}
		return w.writeSummaryIfDue(ctx)
	}
	// Most sessions are idle, so the head that the rebuild started with is tried first.
	if old := w.rebuild.old; old.Messages > 0 && !w.lacks(old) {
		if err := write(); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	for {
		old, revision, err := getHead(ctx, w.st, w.id, true)
		if err != nil && !isUnusable(err) {
			return err
		}
		if old != nil && old.Generation >= w.head.Generation {
			return fmt.Errorf("the session was rebuilt or deleted meanwhile: %w", store.ErrConflict)
		}
		if old == nil || old.Log.Last().After(w.head.Log.Last()) {
			if err := w.Advance(ctx, nil); err != nil {
				return err
			}
			head = nil
		}
		if old != nil && !w.head.Log.Partial && w.lacks(old.Log) {
			if err := w.refuseIfReadable(ctx, old); err != nil {
				return err
			}
			w.head.Log.Time, head = old.Log.Time, nil // no message that the old head held is still to come
			if err := w.reportLoss(codeLogGap, "Events are missing", "the snapshot was damaged, and the log no longer holds the whole session"); err != nil {
				return err
			}
		}
		w.revision = revision
		if err := write(); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// checkRebuild returns snapshot.ErrTrimmed if the start of a rebuild already shows that its Commit will. It runs before the
// first page is written: the generation of a refused rebuild never begins, so Collect would leave its pages for ever.
func (w *Writer) checkRebuild(ctx context.Context) error {
	r := w.rebuild
	if r == nil || r.checked || r.old.Messages == 0 || !r.old.Partial && !w.head.Log.Origin.After(r.old.Origin) {
		return nil
	}
	r.checked = true
	old, _, err := getHead(ctx, w.st, w.id, true)
	var stored *Fold
	if err == nil {
		stored, err = restore(ctx, w.st, old, nil)
	}
	if err == nil {
		err = stored.Advance(ctx, nil)
	}
	switch {
	case isUnusable(err):
		return nil
	case err != nil || !stored.head.Log.Origin.Equal(r.old.Origin): // after a deletion, the lost events are not needed
		return err
	}
	return w.refuseIfReadable(ctx, old)
}

// lacks reports whether a fold that has caught up has missed messages that a stored head includes.
func (f *Fold) lacks(stored snapshot.Coverage) bool {
	mine := f.head.Log
	if mine.Origin.After(stored.Origin) {
		return f.deletedAt == 0
	}
	return stored.Partial || mine.Messages < stored.Messages || mine.Seq <= stored.Seq && stored.Time.After(mine.Time)
}

// refuseIfReadable returns snapshot.ErrTrimmed unless a stored snapshot is damaged, so that a fold of a trimmed log
// replaces only what is lost anyway.
func (f *Fold) refuseIfReadable(ctx context.Context, old *storedHead) error {
	err := f.checkPrivate(ctx, old)
	if err == nil {
		_, err = f.whole(ctx, old.Pages, new(projection.Patch))
	}
	if errors.Is(err, snapshot.ErrDamaged) {
		return nil
	}
	return cmp.Or(err, snapshot.ErrTrimmed)
}

// checkPrivate reads the parts of a snapshot that only the fold uses.
func (p pageReader) checkPrivate(ctx context.Context, h *storedHead) error {
	_, err := restore(ctx, p.st, h, nil)
	if err == nil {
		err = p.checkIndex(ctx, h.Index)
	}
	return err
}
