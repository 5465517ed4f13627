package client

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

// IndexSessions starts an index, which lives until ctx ends.
func (c *Client) IndexSessions(ctx context.Context) *SessionIndex { return c.indexSessions(ctx, ">") }

func newSessionIndex(c *Client) *SessionIndex {
	all := &selection{viewers: 1}
	return &SessionIndex{
		client: c, loaded: make(chan struct{}), stopped: make(chan struct{}), loading: 2,
		entries: map[string]*listEntry{}, marks: map[string]map[string]storedMark{},
		all: all, selections: map[string]*selection{all.query.selectionKey(): all},
	}
}

func (c *Client) indexSessions(ctx context.Context, marks string) *SessionIndex {
	x := newSessionIndex(c)
	go func() {
		x.err = x.follow(ctx, marks)
		close(x.stopped)
	}()
	return x
}

func (x *SessionIndex) follow(ctx context.Context, marks string) error {
	st, err := x.client.open(ctx)
	if err != nil {
		return err
	}
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return x.mirror(ctx, st.Sessions, subjects.AllSessionKeys, x.noteSummary, x.summaryKeys) })
	g.Go(func() error { return x.mirror(ctx, st.Marks, marks, x.noteMark, x.markKeys) })
	return g.Wait()
}

// mirror watches a bucket. When the watch starts over, the bucket was recreated or restored, and nothing says which keys
// went with it: those that the index holds are then looked up.
func (x *SessionIndex) mirror(ctx context.Context, bucket *store.Bucket, filter string, note func(string, []byte, uint64) error, held func() []string) error {
	loaded := false
	return bucket.Watch(ctx, filter, note, func() {
		if !loaded {
			loaded = true
			x.caughtUp()
			return
		}
		stored, err := bucket.Keys(ctx, filter)
		for err != nil && retry.Sleep(ctx, time.Second) == nil {
			stored, err = bucket.Keys(ctx, filter)
		}
		for _, key := range held() {
			if _, found := slices.BinarySearch(stored, key); !found && err == nil {
				_ = note(key, nil, 0)
			}
		}
	})
}

func (x *SessionIndex) noteSummary(key string, value []byte, _ uint64) error {
	x.setSummary(subjects.SessionOfKey(key), readSummary(value))
	return nil
}

func (x *SessionIndex) noteMark(key string, value []byte, revision uint64) error {
	if tokens := strings.SplitAfterN(key, ".", 3); len(tokens) == 3 {
		x.setMark(tokens[0]+tokens[1], subjects.Unescape(tokens[2]), storedMark{ReadMark: readMark(value), revision: revision, watched: true})
	}
	return nil
}

func (x *SessionIndex) summaryKeys() (keys []string) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for id := range x.entries {
		keys = append(keys, subjects.SessionKey(id))
	}
	return keys
}

func (x *SessionIndex) markKeys() (keys []string) {
	x.mu.RLock()
	defer x.mu.RUnlock()
	for user, marks := range x.marks {
		for id := range marks {
			keys = append(keys, user+subjects.InKey(id))
		}
	}
	return keys
}
