package sessions

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/projection"
	"github.com/agentfold/agentfold/snapshot"
	"github.com/agentfold/agentfold/subjects"
)

const maxDifferences = 20

// A Check is a blank fold beside a copy of a session's head, from any replica. It is the quick way to verify a session
// that is right; Verify says what is wrong with any other.
type Check struct {
	*Fold
	stored *storedHead // without its state; nil if it is missing or unusable
	rest   []byte      // of its JSON, from the state on, if that is the whole state
}

// NewCheck reads a session's head. Fold the log into the result, through Through.
func NewCheck(ctx context.Context, st *store.Store, id string) (*Check, error) {
	c := &Check{Fold: Blank(st, id, nil)}
	data, _, err := st.Snapshots.GetAny(ctx, subjects.SessionKey(id))
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrNotSetUp) {
		return c, nil
	}
	if c.stored, _ = decodeHead(data, id, false); c.stored != nil && c.stored.Complete && c.stored.Projector == projection.Version {
		_, c.rest, _ = bytes.Cut(data, []byte(stateMember))
	}
	return c, err
}

// Through returns the last sequence of the log that the head holds.
func (c *Check) Through() uint64 {
	if c.stored == nil {
		return 0
	}
	return c.stored.Log.Seq
}

// Bytes estimates the memory that the check holds.
func (c *Check) Bytes() int { return c.Fold.Bytes() + len(c.rest) }

// Matches reports whether the head has the whole state, byte for byte as the fold would write it, and can be continued.
func (c *Check) Matches(ctx context.Context) bool {
	if c.rest == nil || !c.agrees(&c.stored.Head) || c.lacks(c.stored.Log) || !c.head.Log.Time.Equal(c.stored.Log.Time) {
		return false
	}
	fold, same := bytes.CutPrefix(c.rest, append(c.projector.AppendState(make([]byte, 0, len(c.rest))), foldMember...))
	if fold, closed := bytes.CutSuffix(fold, []byte("}")); same && closed {
		c.stored.State, c.stored.Fold = c.projector.State(), fold
		return c.checkPrivate(ctx, c.stored) == nil
	}
	return false
}

// agrees reports whether a stored head is at the fold's epoch and position.
func (f *Fold) agrees(stored *snapshot.Head) bool {
	want := f.Head()
	return want.Epoch == stored.Epoch && want.Deleted == stored.Deleted && want.Log.Seq == stored.Log.Seq && want.Log.Messages == stored.Log.Messages
}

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
	if !f.agrees(stored) {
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
