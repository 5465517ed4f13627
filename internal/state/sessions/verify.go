package sessions

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
)

const maxDifferences = 20

// Verify folds a session's log as far as its snapshot goes, and names each place in which the two differ. The fold must
// have begun Blank. It returns store.ErrNotFound if there is no snapshot, snapshot.ErrTrimmed if the log has lost events
// that the snapshot holds, and ErrOutdated for a whole snapshot of an older projector, which is expected to differ.
func (f *Fold) Verify(ctx context.Context) (differences []string, err error) {
	stored, err := read(ctx, f.st, f.id, func(h *storedHead) error { return f.checkPrivate(ctx, h) })
	switch {
	case errors.Is(err, snapshot.ErrDamaged):
		return []string{err.Error()}, nil
	case err != nil:
		return nil, err
	case stored.Projector < projection.Version:
		return nil, ErrOutdated
	}
	if f.head.Log.Seq != stored.Log.Seq {
		if err := f.Advance(ctx, func(m envelope.Message) bool { return m.Seq <= stored.Log.Seq }); err != nil {
			return nil, err
		}
	}
	want := f.Head()
	if f.lacks(stored.Log) || want.Log.Seq == stored.Log.Seq && want.Log.Time.After(stored.Log.Time) {
		return nil, snapshot.ErrTrimmed
	}
	if want.Epoch != stored.Epoch || want.Deleted != stored.Deleted || want.Log.Seq != stored.Log.Seq || want.Log.Messages != stored.Log.Messages {
		differences = append(differences, "the head's epoch or position is not what the log gives")
	}
	return compare(differences, "state", jsonx.Must(stored.State), jsonx.Must(f.projector.State())), nil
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
