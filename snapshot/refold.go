package snapshot

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/subjects"
)

// Refold returns an empty session that will become the next generation of a snapshot. Fold the log into it, with Apply
// or CatchUp, and call Replace. Readers and workers go on with the old one meanwhile.
func Refold(ctx context.Context, st *store.Store, id string, observe func(*projection.Outcome)) (*Session, error) {
	s := empty(st, id, observe)
	s.ctx, s.refolding = ctx, true
	old, revision, err := fetchHead(ctx, st, id, false)
	switch {
	case err == nil:
		s.head.Generation, s.target, s.revision = old.Generation+1, old.Log, revision
	case errors.Is(err, store.ErrNotFound), errors.Is(err, ErrDamaged):
		if err := s.readSummary(ctx); err != nil {
			return nil, err
		}
		s.head.Generation = s.listed.Generation + 1
	default:
		return nil, err
	}
	return s, nil
}

// Target returns how much of the log the stored head held when Refold was called.
func (s *Session) Target() LogPosition { return s.target }

// Replace catches a refold up with the stored head, and puts it in that head's place. It fails with ErrTrimmed if the
// stored snapshot is whole and has events that the log has lost, and with store.ErrConflict if another refold or a
// deletion was first. The caller should Collect the old pages afterwards.
func (s *Session) Replace(ctx context.Context) error {
	var head []byte
	// Most sessions are idle, so the head that Refold saw is tried first.
	if s.target.Messages > 0 && !s.lacks(s.target) {
		var err error
		if head, err = s.save(ctx, nil); err != nil {
			return err
		}
		if err := s.swap(ctx, head); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
	for {
		old, revision, err := getHead(ctx, s.st, s.id)
		if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, ErrDamaged) {
			return err
		}
		if old != nil && old.Generation >= s.head.Generation {
			return fmt.Errorf("the session was rebuilt or deleted meanwhile: %w", store.ErrConflict)
		}
		behind := old != nil && old.Log.Time.After(s.head.Log.Time)
		if behind || old == nil && head == nil {
			if err := s.CatchUp(ctx); err != nil {
				return err
			}
			head = nil
		}
		if old != nil && !s.head.Log.Partial && s.lacks(old.Log) {
			if err := s.giveUpOn(ctx, old); err != nil {
				return err
			}
			head = nil
		}
		if head == nil {
			if head, err = s.save(ctx, nil); err != nil {
				return err
			}
		}
		s.revision = revision
		if err := s.swap(ctx, head); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (s *Session) swap(ctx context.Context, head []byte) error {
	if err := s.writeHead(ctx, head); err != nil {
		return err
	}
	return s.Summarize(ctx)
}

// Replaceable returns ErrTrimmed if the start of a refold already shows that Replace will. Call it before the first Spill:
// no head would ever outlive the pages of a refold that is refused, so Collect would leave them.
func (s *Session) Replaceable(ctx context.Context) error {
	if s.target.Messages == 0 || !s.target.Partial && !s.head.Log.Origin.After(s.target.Origin) {
		return nil
	}
	stored, err := Load(ctx, s.st, s.id, nil)
	if err == nil {
		err = stored.CatchUp(ctx)
	}
	if err == nil && !stored.Position().Origin.Equal(s.target.Origin) {
		return nil // a deletion has made the lost events needless
	}
	var old *storedHead
	if err == nil {
		old, _, err = getHead(ctx, s.st, s.id)
	}
	if err == nil {
		err = s.readable(ctx, old)
	}
	switch {
	case err == nil:
		return ErrTrimmed
	case errors.Is(err, ErrDamaged), errors.Is(err, store.ErrNotFound):
		return nil
	}
	return err
}

// lacks reports whether a fold that has caught up has missed messages that another position includes.
func (s *Session) lacks(other LogPosition) bool {
	mine := s.head.Log
	if s.deletedAt != 0 && mine.Origin.After(other.Origin) {
		return false
	}
	return other.Partial || other.Time.After(mine.Time) || mine.Origin.After(other.Origin) || mine.Messages < other.Messages
}

// readable reads all of a stored snapshot.
func (s *Session) readable(ctx context.Context, old *storedHead) error {
	_, err := restore(s.st, old, nil)
	if err == nil {
		_, err = s.whole(ctx, old.Pages, new(projection.Patch))
	}
	if err == nil {
		_, err = s.contents(ctx, old.Index)
	}
	return err
}

// giveUpOn lets a fold of a trimmed log replace a snapshot only if that cannot be read any more.
func (s *Session) giveUpOn(ctx context.Context, old *storedHead) error {
	err := s.readable(ctx, old)
	switch {
	case err == nil:
		return ErrTrimmed
	case errors.Is(err, ErrDamaged):
		s.head.Log.Time = old.Log.Time // nothing that it held is left to come
		return s.report(codeLogGap, "Events are missing", "the snapshot was damaged, and the log no longer holds the whole session")
	}
	return err
}

// Collect removes the pages of a session that no head can name any more: those of a commit that lost or was cut short,
// and those of an earlier generation. It returns ErrDamaged if the head names a page that is not there.
func Collect(ctx context.Context, st *store.Store, id string) (removed int, err error) {
	// The head comes first: every page that it names is older than it, and so is among the keys.
	h, revision, err := getHead(ctx, st, id)
	if errors.Is(err, store.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	keys, err := st.Snapshots.Keys(ctx, subjects.PageKey(id, "*"))
	if err != nil {
		return 0, err
	}
	unnamed := make(map[string]bool, len(keys))
	for _, key := range keys {
		unnamed[key[strings.LastIndexByte(key, '.')+1:]] = true
	}
	if err := (shelf{st, id}).strike(ctx, h, unnamed); err != nil {
		if now, _, _ := getHead(ctx, st, id); now != nil && now.history() != h.history() {
			return Collect(ctx, st, id)
		}
		return 0, err
	}
	var dead []string
	for page := range unnamed {
		if outlived(page, h.Generation, revision) {
			dead = append(dead, subjects.PageKey(id, page))
		}
	}
	return len(dead), inParallelDo(ctx, len(dead), func(ctx context.Context, i int) error { return st.Snapshots.Remove(ctx, dead[i]) })
}

// strike takes the pages that a head names out of a set.
func (s shelf) strike(ctx context.Context, h *storedHead, pages map[string]bool) error {
	for _, refs := range [][]PageRef{h.Pages, h.Index, h.Marks} {
		leaves, lists, err := s.leaves(ctx, refs, nil)
		if err != nil {
			return err
		}
		for _, ref := range append(lists, leaves...) {
			for _, id := range ref.ids() {
				if !pages[id] {
					return fmt.Errorf("%w (%s)", ErrNoPage, id)
				}
				delete(pages, id)
			}
		}
	}
	return nil
}

// outlived reports whether a head has come after what a page builds on.
func outlived(page string, generation int64, revision uint64) bool {
	base, _, _ := strings.Cut(page, "-")
	if target, refold := strings.CutPrefix(base, "G"); refold {
		n, err := strconv.ParseInt(target, 36, 64)
		return err == nil && n <= generation
	}
	n, err := strconv.ParseUint(base, 36, 64)
	return err == nil && n < revision
}
