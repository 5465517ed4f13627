package scheduler

import (
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
)

// Failure says why a job failed. The zero value means that it did not.
type Failure int

const (
	// Conflict means that someone else stored the session first.
	Conflict Failure = iota + 1
	// Behind means that the stored state is damaged, or does not reach up to the job's messages.
	Behind
	// Newer means that only a newer worker can read the stored state.
	Newer
	// Stopped means that the session's own events or state are at fault, so that an early retry would not help.
	Stopped
	// Failed is any other failure.
	Failed
)

// Result is what became of a job.
type Result struct {
	Failure Failure
	// LastWrite goes with Failed. It is when the worker last wrote anything, and tells a session that cannot be stored from
	// a store that takes nothing. It is zero if the store is known to be at fault.
	LastWrite time.Time

	State     any
	Bytes     int64 // the memory that State takes
	Events    int   // how many the job folded
	Urgent    bool  // State has a change that should not wait for the commit interval
	Streaming bool  // more text would not be such a change

	// The rest describes the state that a Commit or a Repair has stored.
	Position  envelope.Position
	Deadline  time.Time // when it needs a tick, on the log's clock
	Ticked    bool      // the job has appended one
	RevisitAt time.Time // when it needs another Commit even if no message comes
	Deleted   uint64    // the log sequence of its last deletion, if it has one
}

var (
	commitBackoff = retry.Backoff{Min: 50 * time.Millisecond, Max: 3 * time.Second}
	// Each attempt at a repair may read the session's whole log.
	repairBackoff = retry.Backoff{Min: 50 * time.Millisecond, Max: time.Minute}
)

const (
	// maxFailures is how often a session may fail while others are stored, before it is quarantined.
	maxFailures  = 5
	purgeBackoff = time.Second
)

// Finish takes the result of a job.
func (s *Scheduler) Finish(now time.Time, job *Job, result *Result) {
	s.now = now
	s.running[job.lane]--
	s.pace.events += result.Events
	switch e := job.session; {
	case job.Kind == Purge:
		s.finishPurge(e, result.Failure != 0)
	case e.is(released):
	case result.Failure != 0:
		s.fail(e, result)
	case e.is(abandoned):
		s.enter(e, quarantined)
	default:
		s.succeed(e, job, result)
	}
	s.freeMemory()
}

func (s *Scheduler) succeed(e *session, job *Job, result *Result) {
	s.setValue(e, result.State, result.Bytes)
	e.streaming = result.Streaming
	switch e.state {
	case repairing:
		// It still lacks the messages that were dropped meanwhile. A second, short repair reads those, while new ones are kept.
		e.damage = nil
		s.enter(e, repaired)
	case folding:
		e.folded = len(job.Messages)
		s.setAlarm(e)
		if result.Urgent && s.pace.allowsUrgent() {
			s.enter(e, urgent)
		} else {
			s.wait(e)
		}
	default:
		s.dropCommitted(e, len(job.Messages))
		s.noteStored(e, result)
		s.rest(e)
	}
}

// noteStored schedules what a stored state asks for.
func (s *Scheduler) noteStored(e *session, result *Result) {
	e.failures, e.failedAt = 0, time.Time{}
	e.committed, e.revisitAt = result.Position, result.RevisitAt
	if !result.Deadline.Equal(e.deadline) {
		e.deadline, e.ticks, e.nextTick = result.Deadline, 0, time.Time{}
	}
	if result.Ticked {
		e.nextTick = s.now.Add(tickBackoff.Delay(e.ticks))
		e.ticks++
	}
	s.setAlarm(e)
	if e.deleted = result.Deleted; e.deleted != 0 && e.deleted != e.purged && e.purgeLink.queue == nil {
		e.purgeLink.join(&s.toPurge)
	}
}

// fail decides when and how a session is tried again. Its state is useless after any failure.
func (s *Scheduler) fail(e *session, result *Result) {
	s.setValue(e, nil, 0)
	isolate := e.is(inQuarantine)
	var pause time.Duration
	switch {
	case result.Failure == Conflict:
		// The winner may have rebuilt the session. Or it may have deleted it, and then what this job wrote must go too.
		e.damage, e.purged = nil, 0
	case result.Failure == Behind && !isolate:
		isolate = true
	case result.Failure == Newer:
		isolate, pause = true, repairBackoff.Max
	case result.Failure == Stopped:
		e.failures++
		isolate, pause = true, repairBackoff.Delay(e.failures)
	default:
		e.failures++
		pause = commitBackoff.Delay(e.failures)
		// If others can write, the fault is this session's own, and it must not hold the checkpoint back for ever.
		if e.failures >= maxFailures && result.LastWrite.After(e.failedAt) && !e.stray {
			isolate, pause = true, repairBackoff.Delay(e.failures)
		}
	}
	e.failedAt = s.now

	atOnce, afterPause := urgent, backingOff
	if isolate {
		s.dropAllMessages(e)
		atOnce, afterPause = quarantined, parked
	}
	if pause == 0 {
		s.enter(e, atOnce)
		return
	}
	s.enter(e, afterPause)
	s.alarms.set(e, s.now.Add(pause))
}

func (s *Scheduler) finishPurge(e *session, failed bool) {
	s.purging = nil
	switch {
	case e.is(released):
	case failed:
		s.purgeAfter = s.now.Add(purgeBackoff)
		e.purgeLink.join(&s.toPurge)
	case e.is(evicted):
		s.rest(e)
	case e.is(idle) && e.committed.Seq == e.deleted: // nothing has followed the deletion, and most likely nothing will
		s.evict(e)
	}
}
