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

// Moment is a session's state at one place. Reading its pages needs no access to the session, which may fold on.
type Moment struct {
	shelf
	head  Head
	since int64
	rows  *projection.Patch
}

// Moment holds on to the state now, or to what has changed in it after the event numbered since.
func (s *Session) Moment(since int64) *Moment {
	return &Moment{s.shelf, s.Head(), since, s.projector.Unpaged(since)}
}

// Whole returns the head with every row, for a moment since 0.
func (m *Moment) Whole(ctx context.Context) (_ *Head, err error) {
	h := m.head
	h.Complete, h.Pages = true, nil
	h.State, err = m.whole(ctx, m.head.Pages, m.rows)
	return &h, err
}

// Patch returns the changes, or nil if they are too many to be worth sending.
func (m *Moment) Patch(ctx context.Context) (*projection.Patch, error) {
	leaves, _, err := m.leaves(ctx, m.head.Pages, func(r PageRef) bool { return r.Rev > m.since })
	bytes := 0
	for _, leaf := range leaves {
		bytes += leaf.Bytes
	}
	if err != nil || bytes > catchUpBytes {
		return nil, err
	}
	var view projection.View
	if err := m.join(ctx, &view, leaves, m.since); err != nil {
		return nil, err
	}
	view.Apply(m.rows)
	return view.Patch(), nil
}
