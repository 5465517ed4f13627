package scheduler

import (
	"time"

	"github.com/agentfold/agentfold/envelope"
)

// Kind says what a job is to do.
type Kind int

const (
	// Fold applies Messages[Folded:] to State, after loading it if it is nil.
	Fold Kind = iota
	// Commit does the same, stores the state by compare-and-set, and then appends a tick if TickThrough calls for one.
	Commit
	// Repair applies the rest of the session's log to State and stores it. If State is nil, it first loads the state, or
	// rebuilds it if that is damaged or Damage is set.
	Repair
	// Purge removes what a session had before its deletion.
	Purge
)

// Job is work on one session. Every job must be passed back to Finish.
type Job struct {
	Kind      Kind
	Session   string
	Partition int
	// Stray, if set, is the subject of Messages, which spells the session's id in another way. Such a Commit has no state,
	// and moves the messages to the session's own subject.
	Stray string

	State     any                // from the session's last Result, or nil
	Messages  []envelope.Message // all that are not committed; only to be read, and only until Finish
	Folded    int                // how many of them are in State
	Committed envelope.Position  // the stored state was this far; a loaded one that is not is Behind

	TickThrough time.Time // a deadline up to this time on the log's clock has passed
	Retry       bool      // an earlier job failed or lost a conflict, and may have left part of its writes behind
	Damage      error     // as given to Quarantine
	Deleted     uint64    // for Purge: the log sequence of the deletion

	session *session
	lane    lane
}

// A lane is a class of jobs with its own limit, so that one class that stalls cannot hold up the others.
type lane int

const (
	foldLane lane = iota // folds of sessions that are in memory
	loadLane             // folds that load the session first
	commitLane
	repairLane
	purgeLane
	lanes
)

var laneLimits = [lanes]int{foldLane: 8, loadLane: 24, commitLane: 32, repairLane: 4, purgeLane: 1}

// pick returns the session that gets the next job, or nil.
func (s *Scheduler) pick() (*session, lane) {
	free := func(l lane) bool { return s.running[l] < laneLimits[l] }
	if free(commitLane) {
		if e := s.nextCommit(); e != nil {
			return e, commitLane
		}
	}
	switch {
	case s.toFold.len > 0 && free(foldLane):
		return s.toFold.front(), foldLane
	case s.toLoad.len > 0 && free(loadLane) && !s.underMemoryPressure(): // otherwise its commit loads it, and frees it again
		return s.toLoad.front(), loadLane
	case s.repaired.len > 0 && free(repairLane): // these come first, because their states cannot be evicted
		return s.repaired.front(), repairLane
	case s.quarantined.len > 0 && free(repairLane):
		return s.quarantined.front(), repairLane
	case s.toPurge.len > 0 && free(purgeLane) && !s.now.Before(s.purgeAfter):
		return s.toPurge.front(), purgeLane
	}
	return nil, 0
}

// Next returns a job to start now, if there is one.
func (s *Scheduler) Next(now time.Time) (job Job, ok bool) {
	s.now = now
	e, lane := s.pick()
	if e == nil {
		return Job{}, false
	}
	s.running[lane]++
	job = Job{Session: e.id, Partition: e.partition.number, session: e, lane: lane}
	switch lane {
	case purgeLane: // it does not use the state, so a session that goes on after its deletion need not wait for it
		e.purgeLink.leave()
		s.purging, e.purged = e, e.deleted
		job.Kind, job.Deleted = Purge, e.deleted
		return job, true
	case repairLane:
		job.Kind, job.Damage = Repair, e.damage
		if e.is(quarantined) {
			s.enter(e, repairing)
		} else {
			s.enter(e, rejoining)
		}
	case commitLane:
		job.Kind, job.TickThrough = Commit, s.tickThrough(e)
		s.enter(e, committing)
	default:
		job.Kind = Fold
		s.enter(e, folding)
	}
	if e.stray {
		job.Stray = e.subject
	}
	job.State, job.Messages, job.Folded, job.Committed = e.value, e.messages, e.folded, e.committed
	job.Retry, e.notable = !e.failedAt.IsZero(), false
	return job, true
}
