package list

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/subjects"
)

// NewIndex starts an index, which lives until ctx ends. It holds one user's read marks, or everyone's if user is nil.
func NewIndex(ctx context.Context, st *store.Store, user *string) *Index {
	x, marks := newIndex(st), ">"
	if user != nil {
		marks = subjects.UserMarks(*user) + ">"
	}
	go func() {
		g, ctx := errgroup.WithContext(ctx)
		g.Go(func() error { return x.mirror(ctx, st.Sessions, subjects.AllSessionKeys, x.noteSummary, x.summaryKeys) })
		g.Go(func() error { return x.mirror(ctx, st.Marks, marks, x.noteMark, x.markKeys) })
		x.err = g.Wait()
		close(x.stopped)
	}()
	return x
}

func newIndex(st *store.Store) *Index {
	return &Index{
		store: st, loaded: make(chan struct{}), stopped: make(chan struct{}), loading: 2,
		entries: map[string]*entry{}, marks: map[string]map[string]storedMark{},
		selections: map[string]*selection{},
	}
}

// mirror watches a bucket. When the watch starts over, the bucket was recreated or restored, and nothing says which keys
// went with it: those that the index holds are then looked up.
func (x *Index) mirror(ctx context.Context, bucket *store.Bucket, filter string, note func(string, []byte, uint64) error, held func() []string) error {
	loaded := false
	return bucket.Watch(ctx, filter, note, func() {
		if !loaded {
			loaded = true
			x.caughtUp()
			return
		}
		var stored []string
		err := retry.Backoff{Min: time.Second}.Do(ctx, func() (again bool, err error) {
			stored, err = bucket.Keys(ctx, filter)
			return err != nil, err
		})
		for _, key := range held() {
			if _, found := slices.BinarySearch(stored, key); !found && err == nil {
				_ = note(key, nil, 0)
			}
		}
	})
}

func (x *Index) noteSummary(key string, value []byte, _ uint64) error {
	x.setSummary(subjects.SessionOfKey(key), readSummary(value))
	return nil
}

func (x *Index) noteMark(key string, value []byte, revision uint64) error {
	if tokens := strings.SplitAfterN(key, ".", 3); len(tokens) == 3 {
		x.setMark(tokens[0]+tokens[1], subjects.Unescape(tokens[2]), storedMark{ReadMark: readMark(value), revision: revision, watched: true})
	}
	return nil
}

func (x *Index) summaryKeys() (keys []string) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for id := range x.entries {
		keys = append(keys, subjects.SessionKey(id))
	}
	return keys
}

func (x *Index) markKeys() (keys []string) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for user, marks := range x.marks {
		for id := range marks {
			keys = append(keys, user+subjects.InKey(id))
		}
	}
	return keys
}
