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

const monitorEvery = time.Second

// monitor checks that the streams answer and are still the same ones. It returns when they are not, or the run ends.
func (r *workerRun) monitor() error {
	for round := 1; ; round++ {
		err := r.inspectLog()
		if err == nil {
			err = r.confirmBucket()
		}
		if err == nil && round%3 == 0 {
			err = r.st.Check(r.ctx)
		}
		if isStreamReset(err) {
			return err
		}
		if err == nil {
			r.update(func(*fleet.Heartbeat) {
				if !r.checked.IsZero() {
					r.checked = time.Now()
				}
			})
		}
		if err := retry.Sleep(r.ctx, monitorEvery); err != nil {
			return err
		}
	}
}

// isStreamReset reports whether an error says that a stream is gone, new or shorter than it was.
func isStreamReset(err error) bool {
	return errors.Is(err, store.ErrNotSetUp) || errors.Is(err, store.ErrRewound)
}

func (r *workerRun) inspectLog() error {
	r.mu.Lock()
	read := r.readAt
	r.mu.Unlock()
	asked := time.Now()
	info, err := r.st.Info(r.ctx, r.st.NS.LogStream())
	if err != nil {
		return err
	}
	if store.ID(info) != r.st.LogID || info.State.LastSeq < read {
		return fmt.Errorf("the log: %w", store.ErrRewound)
	}
	if time.Since(asked) < 100*time.Millisecond { // a slow answer says little about the clock
		r.skew.Store(int64(time.Until(info.TimeStamp)))
	}
	r.logEnd.Store(info.State.LastSeq)
	return nil
}

// bucketGuard lets any number of callers share one check of the run's bucket.
type bucketGuard struct {
	begun atomic.Uint64

	sync.Mutex
	done    uint64 // the number of the last check that passed
	lastSeq uint64
}

// confirmBucket checks, with a request that begins after the call, that the bucket is still the one of this run. A head from
// another bucket may be far behind this worker's reader, and going on from it would skip what lies between.
func (r *workerRun) confirmBucket() error {
	g := &r.guard
	before := g.begun.Load()
	g.Lock()
	defer g.Unlock()
	if g.done > before {
		return nil
	}
	check := g.begun.Add(1)
	info, err := r.st.Info(r.ctx, r.bucket.Stream)
	if err != nil {
		return err
	}
	if store.ID(info) != r.bucket.ID || info.State.LastSeq < g.lastSeq {
		return fmt.Errorf("the bucket %s: %w", r.bucket.Name, store.ErrRewound)
	}
	g.done, g.lastSeq = check, info.State.LastSeq
	return nil
}
