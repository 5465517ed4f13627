package consumer

import (
	"errors"
	"sync"
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// A full store may still accept a checkpoint in place of the last one, so only time shows that it is no longer full.
// This is twice the longest pause between two attempts at a commit.
const fullStoreMemory = 6 * time.Second

// health tells a session that cannot be committed from a worker that can commit nothing.
type health struct {
	mu           sync.Mutex
	lastWrite    time.Time // the last commit or checkpoint that succeeded
	failingSince time.Time // the first failure since then
	failure      error
	fullAt       time.Time
}

func (h *health) wrote() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastWrite, h.failingSince = time.Now(), time.Time{}
}

// failed notes a failure, and returns the scheduler's Result.LastWrite for it.
func (h *health) failed(err error) (lastWrite time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure = err; h.failingSince.IsZero() {
		h.failingSince = time.Now()
	}
	if errors.Is(err, store.ErrFull) {
		h.fullAt = time.Now()
		return time.Time{}
	}
	return h.lastWrite
}

// full reports whether the store has lately refused a commit for lack of room.
func (h *health) full() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return time.Since(h.fullAt) < fullStoreMemory
}

// status reports whether the last write failed, and why the worker is not ready, if failures have lasted.
func (h *health) status() (failing bool, problem string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	failing = !h.failingSince.IsZero()
	if time.Since(h.fullAt) < fullStoreMemory || failing && time.Since(h.failingSince) > 2*checkpointEvery {
		problem = "it cannot commit: " + h.failure.Error()
	}
	return failing, problem
}

// runReports refreshes what the heartbeat, the readiness and the gauges say. It does no I/O, so they stay true while
// everything else waits for the server.
func (r *workerRun) runReports() {
	var evictions int64
	for retry.Sleep(r.ctx, 500*time.Millisecond) == nil {
		r.mu.Lock()
		stats, outage := r.scheduler.Stats(r.logEnd.Load()), r.readOutage
		r.mu.Unlock()
		_, problem := r.health.status()
		r.storeFull.Store(outage == nil && r.health.full())
		if outage != nil {
			problem = "it cannot read the log: " + outage.Error()
		}
		r.metrics.quarantined.Set(float64(stats.Quarantined))
		r.metrics.memory.Set(float64(stats.MemoryBytes))
		r.metrics.evictions.Add(float64(stats.Evictions - evictions))
		evictions = stats.Evictions
		r.update(func(self *fleet.Heartbeat) {
			self.Sessions, self.Lag, self.LagSeconds, self.Problem = stats.Resident, stats.Lag, stats.LagTime.Seconds(), problem
		})
	}
}
