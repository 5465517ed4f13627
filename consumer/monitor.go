package consumer

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// monitor watches the streams and reports on the worker, until they have changed under it.
func (t *term) monitor() error {
	for round := 1; ; round++ {
		err := t.inspectLog()
		if err == nil {
			err = t.confirmBucket()
		}
		if err == nil && round%3 == 0 {
			err = t.st.Check(t.ctx)
		}
		if shaken(err) {
			return err
		}
		if err == nil {
			t.update(func(*fleet.Heartbeat) {
				if !t.checked.IsZero() {
					t.checked = time.Now()
				}
			})
		}
		if err := retry.Sleep(t.ctx, monitorEvery); err != nil {
			return err
		}
	}
}

// shaken reports whether an error says that a stream is gone, new or shorter than it was.
func shaken(err error) bool {
	return errors.Is(err, store.ErrNotSetUp) || errors.Is(err, store.ErrRewound)
}

func (t *term) inspectLog() error {
	t.mu.Lock()
	read := t.reader.at.seq
	t.mu.Unlock()
	asked := time.Now()
	info, err := t.st.Info(t.ctx, t.st.NS.LogStream())
	if err != nil {
		return err
	}
	if store.ID(info) != t.st.LogID || info.State.LastSeq < read {
		return fmt.Errorf("the log: %w", store.ErrRewound)
	}
	if time.Since(asked) < 100*time.Millisecond { // a slow answer says little about the clock
		t.skew.Store(int64(time.Until(info.TimeStamp)))
	}
	t.mu.Lock()
	t.reader.logEnd = info.State.LastSeq
	t.mu.Unlock()
	return nil
}

// bucketGuard lets any number of callers share one look at the bucket of snapshots.
type bucketGuard struct {
	begun atomic.Uint64

	sync.Mutex
	done    uint64 // the number of the last look that found all well
	lastSeq uint64
}

// confirmBucket checks, by a look that begins after the call, that the bucket is still the one of this term. A head from
// another bucket may be far behind this worker's reader, and going on from it would skip what lies between.
func (t *term) confirmBucket() error {
	g := &t.bucket
	before := g.begun.Load()
	g.Lock()
	defer g.Unlock()
	if g.done > before {
		return nil
	}
	look := g.begun.Add(1)
	info, err := t.st.Info(t.ctx, t.st.Snapshots.Stream)
	if err != nil {
		return err
	}
	if store.ID(info) != t.st.Snapshots.ID || info.State.LastSeq < g.lastSeq {
		return fmt.Errorf("the bucket of snapshots: %w", store.ErrRewound)
	}
	g.done, g.lastSeq = look, info.State.LastSeq
	return nil
}
