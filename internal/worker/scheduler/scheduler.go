// Package scheduler decides what a worker does next. It is a pure state machine: it does no I/O, starts no goroutine and
// reads no clock, so the same inputs always give the same work. It does not know what a session's state contains.
//
// The caller passes in its partitions (Assign), the log's messages (Receive), the time (Advance) and the results of jobs
// (Finish). It takes out jobs (Next) and checkpoints (Checkpoints). After any input, Ready says what can go on.
//
// Each session that the scheduler holds is in one named state, and at most one job works on it at a time. session.go lists
// the states, and docs/workers.md says what moves a session from one to the next.
package scheduler

import (
	"time"

	"github.com/agentfold/agentfold/subjects"
)

// Scheduler schedules the sessions of one worker. It is not safe for concurrent use.
type Scheduler struct {
	log       subjects.Log
	ticksFrom time.Time
	draining  bool

	now      time.Time     // on this machine's clock, as last passed in
	skew     time.Duration // the log's clock minus this machine's
	sleeping bool          // Advance last asked for its longest pause
	pace     pace
	alarms   alarms

	partitions map[int]*partition
	sessions   map[string]*session // by stored subject
	reader     reader
	memory     memory

	// Each of these holds the sessions in the state of that name, oldest first. A folding session keeps its place in waiting.
	idle, waiting, urgent, quarantined, repaired queue
	// These hold the waiting sessions that are worth folding before their commit: those in memory, and the others.
	toFold, toLoad queue

	toPurge    queue
	purging    *session
	purgeAfter time.Time // set after a purge has failed

	running [lanes]int
}

// New returns a scheduler with no partitions, which keeps about memoryBytes of sessions in memory. It lets no job append
// a tick before ticksFrom. Call Advance before anything else.
func New(log subjects.Log, memoryBytes int64, ticksFrom time.Time) *Scheduler {
	return &Scheduler{
		log: log, ticksFrom: ticksFrom, memory: memory{budget: memoryBytes}, pace: pace{interval: baseInterval},
		partitions: map[int]*partition{}, sessions: map[string]*session{},
	}
}

// Ready reports whether Next has a job, whether Advance should be called now rather than when it asked to be, and whether
// there is room to Receive another message.
func (s *Scheduler) Ready() (job, advance, room bool) {
	e, _ := s.pick()
	return e != nil, s.sleeping && s.waiting.len > 0, s.reader.pausedAt.IsZero()
}

const longestSleep = 100 * time.Millisecond

// Advance passes in the time, and how far the log's clock is ahead of it. It returns when to call it again.
func (s *Scheduler) Advance(now time.Time, skew time.Duration) time.Time {
	s.now, s.skew = now, skew
	s.pace.adjust(now, s.waiting.len, s.reader.at.Seq)
	for len(s.alarms) > 0 && !s.alarms[0].alarm.After(now) {
		s.ring(s.alarms[0])
	}
	s.unblockReader()
	s.freeMemory()
	if s.sleeping = s.waiting.len == 0; s.sleeping {
		return now.Add(longestSleep)
	}
	// All workers wake on the same grid, because commits that arrive together cost the server less.
	step := min(s.pace.interval, 4*baseInterval) / 8
	return now.Truncate(step).Add(step)
}

// Drain makes every commit due at once and stops the ticks. It reports whether all that was received is committed.
func (s *Scheduler) Drain() (done bool) {
	s.draining = true
	return s.memory.messages == 0
}

// Visit schedules a commit for sessions that may have no new message, which finds their deadlines. It takes only as
// many as will not slow the others down, and returns the rest. It skips those of other workers.
func (s *Scheduler) Visit(ids []string) (rest []string) {
	const waitingAtMost, atLeast = 200, 16
	n := min(max(waitingAtMost-s.waiting.len, atLeast), len(ids))
	for _, id := range ids[:n] {
		if e := s.sessionFor(id); e != nil && e.is(evicted|idle) {
			s.enter(e, waiting)
		}
	}
	return ids[n:]
}

// Quarantine has a session rebuilt because of damage, unless a repair is pending or it is another worker's.
func (s *Scheduler) Quarantine(id string, damage error) {
	if e := s.sessionFor(id); e != nil && !e.is(dropsMessages) {
		e.damage = damage
		s.quarantine(e)
	}
}

// Pending reports whether a commit or a repair of a session is on its way.
func (s *Scheduler) Pending(id string) (commit, repair bool) {
	e := s.sessions[s.log.Stored(id)]
	return e != nil && e.is(commitPending|rejoining), e != nil && e.is(dropsMessages)
}

// Stats is what a worker reports about itself.
type Stats struct {
	Resident, Quarantined int // sessions
	MemoryBytes           int64
	Evictions             int64         // since New
	Lag                   uint64        // messages that are not committed, read or not
	LagTime               time.Duration // about the age of the oldest of them
}

// Stats goes through all sessions. logEnd is the last sequence of the log.
func (s *Scheduler) Stats(logEnd uint64) Stats {
	stats := Stats{MemoryBytes: s.memory.states + s.memory.messages, Evictions: s.memory.evictions, Lag: s.reader.pending}
	at, now := s.reader.at, s.now.Add(s.skew)
	if s.reader.stalled() && logEnd > at.Seq {
		stats.Lag = logEnd - at.Seq // an upper bound, which includes other workers' partitions
	}
	if stats.Lag > 0 && !at.Time.IsZero() {
		stats.LagTime = max(now.Sub(at.Time), 0)
	}
	for _, e := range s.sessions {
		if len(e.messages) > 0 {
			stats.Lag += uint64(len(e.messages))
			stats.LagTime = max(stats.LagTime, now.Sub(e.messages[0].Time))
		}
		if e.value != nil {
			stats.Resident++
		}
		if e.is(inQuarantine) {
			stats.Quarantined++
		}
	}
	return stats
}
