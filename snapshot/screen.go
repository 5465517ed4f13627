package snapshot

import (
	"context"
	"slices"

	"github.com/agentfold/agentfold/projection"
)

const (
	// screenBytes is about how much of the newest pages a first screen has, beside the head's rows.
	screenBytes   = 32 << 10
	screenActions = 50
	// catchUpBytes is the most that a resuming viewer is sent. Further behind, a first screen is quicker.
	catchUpBytes = 4 << 20
)

// recentPages is the part of a first screen that comes from pages. It stays the same until the session saves.
type recentPages struct {
	rows  *projection.Patch
	older []PageRef
}

func (s *Session) readRecent(ctx context.Context) (*recentPages, error) {
	refs := slices.Clone(s.head.Pages)
	var newest []PageRef
	for room := screenBytes; len(refs) > 0 && room > 0; {
		last := refs[len(refs)-1]
		if last.Bytes > room+2*screenBytes {
			break
		}
		if refs = refs[:len(refs)-1]; last.Level == 0 {
			newest, room = append(newest, last), room-last.Bytes
			continue
		}
		page, err := s.page(ctx, last)
		if err != nil {
			return nil, err
		}
		refs = append(refs, page.Pages...)
	}
	slices.Reverse(newest)
	var view projection.View
	err := s.join(ctx, &view, newest, 0)
	return &recentPages{view.Patch(), refs}, err
}

// Screen returns the session as it is folded now, with only as many rows as a viewer needs at first: the newest, and
// the pending actions. The Pages of the result hold the rest.
func (s *Session) Screen(ctx context.Context) (_ *Head, err error) {
	s.ctx = ctx
	h := s.Head()
	rows := s.projector.Unpaged(0)
	if h.Complete = s.projector.Complete(); h.Complete {
		h.State, h.Pages = rows.State(), nil
		return &h, nil
	}
	if s.recent == nil {
		recent, err := s.readRecent(ctx)
		if err != nil {
			return nil, err
		}
		s.recent = recent
	}
	var view projection.View
	view.Apply(s.recent.rows)
	view.Apply(rows)
	if rows.Runtime.PendingActions > len(rows.State().ReadModel.PendingActions) {
		actions, err := s.projector.PendingActions(screenActions)
		if err != nil {
			return nil, damaged(err)
		}
		view.Apply(&projection.Patch{Rows: projection.Rows{Actions: actions}})
	}
	if h.Pages = s.recent.older; len(h.Pages) == 0 {
		h.State, h.Complete = view.State(), true
	} else {
		h.State = view.Patch().PartialState()
	}
	return &h, nil
}

// Whole is Screen with every row.
func (s *Session) Whole(ctx context.Context) (_ *Head, err error) {
	h := s.Head()
	h.Complete, h.Pages = true, nil
	h.State, err = s.State(ctx)
	return &h, err
}

// Since returns what has changed after a cursor. It returns nil if the cursor is of another history or too far behind.
func (s *Session) Since(ctx context.Context, c Cursor) (*projection.Patch, error) {
	if now := s.Cursor(); c.History != now.History || c.Count > now.Count {
		return nil, nil
	}
	bytes := 0
	leaves, _, err := s.leaves(ctx, s.head.Pages, func(r PageRef) bool { return r.Rev > c.Count })
	for _, leaf := range leaves {
		bytes += leaf.Bytes
	}
	if err != nil || bytes > catchUpBytes {
		return nil, err
	}
	var view projection.View
	if err := s.join(ctx, &view, leaves, c.Count); err != nil {
		return nil, err
	}
	view.Apply(s.projector.Unpaged(c.Count))
	return view.Patch(), nil
}
