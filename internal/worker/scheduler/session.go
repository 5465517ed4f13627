package scheduler

import (
	"time"

	"github.com/agentfold/agentfold/envelope"
)

// A state is one bit, so that a set of states is a state too.
type state uint16

const (
	evicted     state = 1 << iota // not in memory; kept for a deadline or a purge
	idle                          // in memory, with everything committed
	waiting                       // waits for the commit interval
	folding                       // a Fold job is looking for an urgent change
	urgent                        // to be committed at once
	committing                    // a Commit job is running
	backingOff                    // a job failed; its messages are kept
	quarantined                   // its messages are dropped; waits for a repair
	repairing                     // a Repair job is reading its log
	repaired                      // lacks only what was dropped during that job
	rejoining                     // a second Repair job is running; messages are kept again
	parked                        // to be quarantined after a pause
	abandoned                     // to be quarantined when its running job ends
	released                      // forgotten, or another worker's

	commitPending = waiting | folding | urgent | committing | backingOff
	dropsMessages = quarantined | repairing | repaired | parked | abandoned
	inQuarantine  = dropsMessages | rejoining
)

// session is all that the scheduler holds of one session.
type session struct {
	id, subject string
	partition   *partition
	stray       bool // the subject spells the id in another way than Namespace.Events does

	state state
	since time.Time // when it joined the queue of its state

	// messages are kept until they are committed, so that they can be applied again after a conflict. A running job reads
	// the start of the array while Receive appends to it.
	messages     []envelope.Message
	messageBytes int64
	folded       int  // how many of them are in value
	streaming    bool // as the last Result said
	notable      bool // a message that no job has seen may be urgent

	value      any // Result.State; nil until it is loaded, and after an eviction or an error
	valueBytes int64
	committed  envelope.Position

	failures int       // in a row, not counting conflicts
	failedAt time.Time // of the last failure or conflict since the last commit
	damage   error     // why it must be rebuilt, even if it loads

	deadline  time.Time // on the log's clock
	ticks     int       // appended for that deadline
	nextTick  time.Time
	revisitAt time.Time

	// The log sequences of its last deletion, and of the last one whose purge was started.
	deleted, purged uint64

	stateLink, foldLink, purgeLink link
	alarm                          time.Time
	alarmIndex                     int // in the heap, from 1; 0 without an alarm
}

func (e *session) is(states state) bool { return e.state&states != 0 }

func (s *Scheduler) newSession(p *partition, id, subject string) *session {
	e := &session{id: id, subject: subject, partition: p, state: evicted}
	e.stateLink.session, e.foldLink.session, e.purgeLink.session = e, e, e
	s.sessions[subject] = e
	return e
}

// sessionFor finds or adds a session. It returns nil if the session is another worker's.
func (s *Scheduler) sessionFor(id string) *session {
	subject := s.log.Stored(id)
	if e := s.sessions[subject]; e != nil {
		return e
	}
	if p := s.partitions[s.log.Partition(id)]; p != nil {
		return s.newSession(p, id, subject)
	}
	return nil
}

// enter is the only place where a session changes state.
func (s *Scheduler) enter(e *session, next state) {
	e.state = next
	e.foldLink.leave()
	var q *queue
	switch next {
	case idle:
		q = &s.idle
	case waiting, folding:
		q = &s.waiting
	case urgent:
		q = &s.urgent
	case quarantined:
		q = &s.quarantined
	case repaired:
		q = &s.repaired
	default:
		e.stateLink.leave()
		return
	}
	if e.stateLink.queue != q {
		e.stateLink.join(q)
		e.since = s.now
	}
}

// wait makes a session wait for its commit. It is folded before that only to find out whether the commit is urgent.
// Under load nothing is urgent, and a session's messages are cheaper to fold all at once.
func (s *Scheduler) wait(e *session) {
	if e.state != waiting {
		s.enter(e, waiting)
	}
	switch {
	case !e.notable || e.stray || e.foldLink.queue != nil || !s.pace.allowsUrgent() || s.reader.inBacklog():
	case e.value == nil:
		e.foldLink.join(&s.toLoad)
	default:
		e.foldLink.join(&s.toFold)
	}
}

// rest finds the state for a session that has no job and no trouble, and forgets it if nothing is left to do for it.
func (s *Scheduler) rest(e *session) {
	switch {
	case len(e.messages) > 0:
		s.wait(e)
	case e.value != nil:
		s.enter(e, idle)
	case e.alarmIndex > 0 || s.needsPurge(e):
		s.enter(e, evicted)
	default:
		s.release(e)
	}
}

// quarantine drops a session's messages, so that it holds up neither the reader nor the checkpoint. A Repair job will
// read them from the log.
func (s *Scheduler) quarantine(e *session) {
	s.dropAllMessages(e)
	s.setValue(e, nil, 0)
	switch {
	case e.is(folding | committing | rejoining):
		s.enter(e, abandoned)
	case e.is(backingOff):
		s.enter(e, parked)
	default:
		s.enter(e, quarantined)
	}
}

func (s *Scheduler) release(e *session) {
	s.enter(e, released)
	e.purgeLink.leave()
	s.alarms.set(e, time.Time{})
	s.dropAllMessages(e)
	s.setValue(e, nil, 0)
	delete(s.sessions, e.subject)
}

func (s *Scheduler) needsPurge(e *session) bool { return e.purgeLink.queue != nil || s.purging == e }
