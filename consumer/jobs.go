package consumer

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/worker/scheduler"
	"github.com/agentfold/agentfold/snapshot"
)

// A projector is all that a run knows of the projection that it keeps.
type projector interface {
	// do does one job. Of its errors, errBehind, store.ErrConflict, snapshot.ErrNewer and projections.StoppedError
	// have a meaning to the scheduler.
	do(job *job) (scheduler.Result, error)
	// runMaintenance does what no message asks for, until the run ends.
	runMaintenance() error
}

// errBehind means that a session's stored state is damaged, or does not reach up to the messages in hand.
var errBehind = errors.New("the snapshot is behind the reader")

// job adds to the scheduler's job what the run knows of the session's partition.
type job struct {
	scheduler.Job
	owned          context.Context // ends when the partition is lost
	trimmedThrough uint64
	crashedThrough uint64
}

// runJobs is a runner. It holds the lock except while it works or waits.
func (r *workerRun) runJobs() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waking = false
	var j job
	for now := time.Now(); r.ctx.Err() == nil; {
		next, ok := r.scheduler.Next(now)
		r.wake()
		if !ok {
			j = job{} // so that an idle runner keeps no session in memory
			r.idleRunners++
			r.work.Wait()
			r.idleRunners--
			r.waking, now = false, time.Now()
			continue
		}
		p := r.partitions[next.Partition]
		j = job{Job: next, owned: p.ctx, crashedThrough: p.crashedThrough}
		if p.trimmed != nil {
			j.trimmedThrough = p.trimmed.Through
		}
		r.mu.Unlock()
		result := r.do(&j)
		r.mu.Lock()
		now = time.Now()
		r.scheduler.Finish(now, &j.Job, &result)
	}
}

// do does a job, and counts, logs and classifies its failure.
func (r *workerRun) do(j *job) (result scheduler.Result) {
	err := recoverPanic(func() (err error) {
		result, err = r.projector.do(j)
		return err
	})
	if err == nil {
		return result
	}
	result = scheduler.Result{Failure: scheduler.Failed}
	switch stopped, _ := errors.AsType[*projections.StoppedError](err); {
	case j.owned.Err() != nil:
	case stopped != nil:
		r.metrics.failures.Inc()
		if r.metrics.mayLog() {
			r.log.Error("a session has stopped, and will be tried again", "session", j.Session, "cause", err, "stack", string(stopped.Stack))
		}
		result.Failure = scheduler.Stopped
	case isStreamReset(err):
		r.end(err)
	case j.Kind == scheduler.Purge:
		r.log.Error("cannot purge a deleted session; trying again", "session", j.Session, "cause", err)
	case errors.Is(err, store.ErrConflict):
		r.metrics.conflicts.Inc()
		result.Failure = scheduler.Conflict
	case errors.Is(err, errBehind):
		result.Failure = scheduler.Behind
	case errors.Is(err, snapshot.ErrNewer):
		if r.metrics.mayLog() {
			r.log.Error("leaving a session to a newer worker; upgrade this one", "session", j.Session, "cause", err)
		}
		result.Failure = scheduler.Newer
	default:
		r.metrics.failures.Inc()
		if r.metrics.mayLog() {
			r.log.Error("cannot commit a session; its events stay in the log, and it will be tried again", "session", j.Session, "cause", err)
		}
		result.LastWrite = r.health.failed(err)
	}
	return result
}

// recoverPanic turns a panic into an error. An event that trips the fold would otherwise stop every worker in turn, and
// again at each restart; this way it stops only its own session.
func recoverPanic(work func() error) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			stack := make([]byte, 4<<10)
			err = fmt.Errorf("a fault in agentfold; please report it: %v\n%s", fault, stack[:runtime.Stack(stack, false)])
		}
	}()
	return work()
}
