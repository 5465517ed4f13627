package consumer

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/base/syncx"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/fleet"
	"github.com/agentfold/agentfold/internal/worker/scheduler"
)

// Stopping waits this long for the last commits, and then as long again for the checkpoints. The next owner does the rest.
const stopTimeout = 3 * time.Second

var errReconnected = errors.New("the connection was cut, and the server may have lost writes meanwhile")

// A workerRun does the I/O around one scheduler. It lasts for as long as the worker can trust what it remembers: the same
// log, the same buckets, and a connection that was never cut. The next run starts from what is stored.
type workerRun struct {
	*Worker
	st         *store.Store
	bucket     *store.Bucket // holds the sessions' states and the checkpoints
	projector  projector
	ctx        context.Context // outlasts Run's, so that the last commits can finish
	end        context.CancelCauseFunc
	reconnects uint64
	wg         sync.WaitGroup

	skew      atomic.Int64  // the log's clock minus this machine's
	logEnd    atomic.Uint64 // as the monitor last saw it
	guard     bucketGuard
	health    health
	wakeTimer chan struct{}

	// mu guards all below. It is never held during I/O or a fold.
	mu          sync.Mutex
	scheduler   *scheduler.Scheduler
	partitions  map[int]*partition
	readAt      uint64 // the last sequence that the reader has passed
	readOutage  error
	room        syncx.Signal // wakes the reader
	work        sync.Cond    // wakes a runner
	idleRunners int
	waking      bool // a runner is about to look for a job
}

func newRun(w *Worker, st *store.Store, bucket *store.Bucket, first bool) *workerRun {
	now := time.Now()
	ticksFrom := now
	if !first { // the runtimes were cut off too; let them renew their leases before a tick declares them lost
		ticksFrom = now.Add(2 * time.Second)
	}
	r := &workerRun{
		Worker: w, st: st, bucket: bucket, reconnects: w.conn.Stats().Reconnects, wakeTimer: make(chan struct{}, 1),
		scheduler: scheduler.New(st.Log, w.config.MemoryBytes, ticksFrom), partitions: map[int]*partition{},
	}
	r.scheduler.Advance(now, 0)
	if r.work.L = &r.mu; w.definition == nil {
		r.projector = newBuiltin(r)
	} else {
		r.projector = newCustom(r)
	}
	return r
}

// run returns nil after stop has ended, or else the reason why the run cannot go on.
func (r *workerRun) run(stop context.Context) error {
	r.ctx, r.end = context.WithCancelCause(context.WithoutCancel(stop))
	defer r.wg.Wait()
	defer r.end(nil)
	r.wg.Go(r.runTimer)
	r.wg.Go(r.runReports)
	r.wg.Go(func() { r.end(r.monitor()) })
	r.wg.Go(func() { r.end(r.projector.runMaintenance()) })

	// A checkpoint that is being retried ends with this context, so that the last checkpoints never wait for it.
	active, cancel := syncx.Either(r.ctx, stop)
	var checkpoints sync.WaitGroup
	checkpoints.Go(func() { r.runCheckpoints(active) })
	err := r.followShare(active)
	cancel()
	checkpoints.Wait()
	if r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	if stop.Err() == nil {
		return err
	}
	r.update(func(*fleet.Heartbeat) { r.checked = time.Time{} })
	r.handOver()
	return nil
}

// handOver commits what has been read, and writes the last checkpoints.
func (r *workerRun) handOver() {
	draining, cancel := context.WithTimeout(r.ctx, stopTimeout)
	defer cancel()
	var clean bool
	for !clean && r.conn.IsConnected() && retry.Sleep(draining, 2*time.Millisecond) == nil {
		r.locked(func() { clean = r.scheduler.Drain() })
	}
	if r.conn.IsConnected() {
		ctx, cancel := context.WithTimeout(r.ctx, stopTimeout)
		defer cancel()
		r.writeCheckpoints(ctx, clean)
	}
}

// locked calls use under the lock, and then wakes whoever can go on.
func (r *workerRun) locked(use func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	use()
	r.wake()
}

// wake follows every input to the scheduler, and reports whether the reader may go on. It wakes one runner at a time,
// which wakes the next once it has a job. The scheduler's limits on jobs therefore also bound the number of runners.
func (r *workerRun) wake() (room bool) {
	job, advance, room := r.scheduler.Ready()
	if job && !r.waking {
		if r.waking = true; r.idleRunners > 0 {
			r.work.Signal()
		} else {
			r.wg.Go(r.runJobs)
		}
	}
	if advance {
		offer(r.wakeTimer, struct{}{})
	}
	if room {
		r.room.Notify()
	}
	return room
}

// runTimer passes the time to the scheduler, and wakes the idle runners when the run ends.
func (r *workerRun) runTimer() {
	defer r.locked(r.work.Broadcast)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for r.checkConnection() == nil {
		r.locked(func() { timer.Reset(time.Until(r.scheduler.Advance(time.Now(), time.Duration(r.skew.Load())))) })
		select {
		case <-timer.C:
		case <-r.wakeTimer:
		case <-r.ctx.Done():
		}
	}
}

// logTime is the time on the log's clock, by which deadlines are set.
func (r *workerRun) logTime() time.Time { return time.Now().Add(time.Duration(r.skew.Load())) }

// checkConnection ends the run if the connection was cut. Whatever was read since then must not be written.
func (r *workerRun) checkConnection() error {
	if r.conn.Stats().Reconnects != r.reconnects {
		r.end(errReconnected)
	}
	return r.ctx.Err()
}

// offer sends a value if the channel has room for it.
func offer[T any](c chan T, value T) {
	select {
	case c <- value:
	default:
	}
}
