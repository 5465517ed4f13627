package sessions

import (
	"context"
	"slices"

	"github.com/agentfold/agentfold/internal/base/memory"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

const (
	// screenBytes is about how much of the newest pages a first screen has, beside the head's rows.
	screenBytes   = 32 << 10
	screenActions = 50
	// catchUpBytes is the most that a resuming viewer is sent. Further behind, a first screen is quicker.
	catchUpBytes = 4 << 20
)

// recentPages is the part of a first screen that comes from pages. It stays the same for the life of a reader's fold.
type recentPages struct {
	rows  *projection.Patch
	older []snapshot.PageRef
}

func (f *Fold) readRecent(ctx context.Context) (*recentPages, error) {
	refs := slices.Clone(f.head.Pages)
	var newest []snapshot.PageRef
	for room := screenBytes; len(refs) > 0 && room > 0; {
		last := refs[len(refs)-1]
		if last.Bytes > room+2*screenBytes {
			break
		}
		if refs = refs[:len(refs)-1]; last.Level == 0 {
			newest, room = append(newest, last), room-last.Bytes
			continue
		}
		page, err := f.page(ctx, last)
		if err != nil {
			return nil, err
		}
		refs = append(refs, page.Pages...)
	}
	slices.Reverse(newest)
	var view projection.View
	err := f.join(ctx, &view, newest, 0)
	return &recentPages{view.Patch(), refs}, err
}

// FirstScreen returns the session as it is folded now, with only as many rows as a viewer needs at first: the newest, and
// the pending actions. The Pages of the result hold the rest.
func (f *Fold) FirstScreen(ctx context.Context) (_ *snapshot.Head, err error) {
	f.ctx = ctx
	h := f.Head()
	rows := f.projector.Unpaged(0)
	if h.Complete = f.projector.Complete(); h.Complete {
		h.State, h.Pages = rows.State(), nil
		return &h, nil
	}
	if f.recent == nil {
		recent, err := f.readRecent(ctx)
		if err != nil {
			return nil, err
		}
		f.recent = recent
	}
	var view projection.View
	view.Apply(f.recent.rows)
	view.Apply(rows)
	if rows.Runtime.PendingActions > len(rows.State().ReadModel.PendingActions) {
		actions, err := f.projector.PendingActions(screenActions)
		if err != nil {
			return nil, damaged(err)
		}
		view.Apply(&projection.Patch{Rows: projection.Rows{Actions: actions}})
	}
	if h.Pages = f.recent.older; len(h.Pages) == 0 {
		h.State, h.Complete = view.State(), true
	} else {
		h.State = view.Patch().PartialState()
	}
	return &h, nil
}

// Capture is a session's state at one cursor. Reading its pages does not touch the fold, which may go on meanwhile.
type Capture struct {
	pageReader
	head  snapshot.Head
	since int64
	rows  *projection.Patch
}

// Capture holds on to the state now, or to what has changed in it after the event numbered since.
func (f *Fold) Capture(since int64) *Capture {
	return &Capture{f.pageReader, f.Head(), since, f.projector.Unpaged(since)}
}

// Whole returns the head with every row, for a capture since 0.
func (c *Capture) Whole(ctx context.Context) (_ *snapshot.Head, err error) {
	h := c.head
	h.Complete, h.Pages = true, nil
	h.State, err = c.whole(ctx, c.head.Pages, c.rows)
	return &h, err
}

// Backward calls visit with the newest rows and then with those of each older page, until it returns false. It holds one
// page of rows at a time. A row may come again, in an older version.
func (c *Capture) Backward(ctx context.Context, visit func(*projection.Rows) bool) error {
	refs := slices.Clone(c.head.Pages)
	for rows := &c.rows.Rows; visit(rows) && len(refs) > 0; {
		page, err := c.page(ctx, refs[len(refs)-1])
		if err != nil {
			return err
		}
		refs, rows = append(refs[:len(refs)-1], page.Pages...), &page.Rows
	}
	return nil
}

// Patch returns the changes, or nil if they are too many to be worth sending.
func (c *Capture) Patch(ctx context.Context) (*projection.Patch, error) {
	leaves, _, err := c.leaves(ctx, c.head.Pages, func(r snapshot.PageRef) bool { return r.Rev > c.since })
	if err != nil || totalBytes(leaves) > catchUpBytes {
		return nil, err
	}
	if err := memory.Reserve(ctx, memory.State, 4*totalBytes(leaves)); err != nil {
		return nil, err
	}
	var view projection.View
	if err := c.join(ctx, &view, leaves, c.since); err != nil {
		return nil, err
	}
	view.Apply(c.rows)
	return view.Patch(), nil
}
