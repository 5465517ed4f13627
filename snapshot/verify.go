package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
)

const maxDifferences = 20

// Verify folds a session's log as far as its snapshot goes, and names each place in which the two differ. It returns
// store.ErrNotFound if there is no snapshot, and ErrTrimmed if the log has lost events that the snapshot holds.
func Verify(ctx context.Context, st *store.Store, id string) (differences []string, err error) {
	return Blank(st, id, nil).Verify(ctx)
}

// Blank returns an empty session that is only for folding, in memory. observe may be nil.
func Blank(st *store.Store, id string, observe func(*projection.Outcome)) *Session {
	return empty(st, id, observe)
}

// Verify is the function Verify for a Blank session, which may have been given the start of its log already.
func (s *Session) Verify(ctx context.Context) (differences []string, err error) {
	stored, err := read(ctx, s.st, s.id, func(h *storedHead) error {
		_, err := restore(s.st, h, nil)
		if err == nil {
			_, err = s.contents(ctx, h.Index)
		}
		return err
	})
	if errors.Is(err, ErrDamaged) {
		return []string{err.Error()}, nil
	} else if err != nil {
		return nil, err
	}
	if err := s.FoldWhile(ctx, stored.Log.Covers); err != nil {
		return nil, err
	}
	if s.lacks(stored.Log) {
		return nil, ErrTrimmed
	}
	want := s.Head()
	if want.Epoch != stored.Epoch || want.Deleted != stored.Deleted || want.Log.Seq != stored.Log.Seq || want.Log.Messages != stored.Log.Messages {
		differences = append(differences, "the head's epoch or position is not what the log gives")
	}
	return compare(differences, "state", jsonx.Must(stored.State), jsonx.Must(s.projector.State())), nil
}

// compare names the paths at which two JSON values differ. It quotes no value, since the result may go to a log.
func compare(found []string, path string, stored, clean jsonx.Value) []string {
	switch {
	case string(stored) == string(clean) || len(found) >= maxDifferences:
	case len(stored) == 0:
		found = append(found, path+" is missing from the snapshot")
	case len(clean) == 0:
		found = append(found, path+" is in the snapshot, but not in the log")
	case stored.IsObject() && clean.IsObject():
		a, b := stored.Object(), clean.Object()
		var names []string
		for _, m := range slices.Concat(a, b) {
			names = append(names, string(m.Name))
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			found = compare(found, path+"."+name, a.Get(name), b.Get(name))
		}
	case stored.IsArray() && clean.IsArray():
		a, b := stored.Items(), clean.Items()
		n := max(len(a), len(b))
		a, b = slices.Grow(a, n-len(a))[:n], slices.Grow(b, n-len(b))[:n]
		for i := range n {
			found = compare(found, fmt.Sprintf("%s[%d]", path, i), a[i], b[i])
		}
	default:
		found = append(found, path+" differs")
	}
	return found
}
