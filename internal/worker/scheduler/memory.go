package scheduler

import (
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
)

const (
	sessionBytes = 512 // what a session costs without its state and messages
	evictAfter   = 5 * time.Minute
	// readerPatience is how long the reader waits for room before the sessions that take most of it are quarantined.
	readerPatience = time.Second
)

// memory counts bytes.
type memory struct {
	budget, states, messages int64
	evictions                int64
}

// messageBytes is what holding a message costs.
func messageBytes(m envelope.Message) int64 { return int64(len(m.Data)) + 192 }

// messageLimit lends messages the room that the states do not use: in a backlog, the more waits, the fewer commits it takes.
func (s *Scheduler) messageLimit() int64 {
	return s.memory.budget/4 + max(s.memory.budget-s.memory.states-int64(len(s.sessions))*sessionBytes, 0)
}

// overBudget also counts evicted sessions. Nothing more can be freed of those, so they count for at most half the budget.
func (s *Scheduler) overBudget() bool {
	return s.memory.states+min(int64(len(s.sessions))*sessionBytes, s.memory.budget/2) > s.memory.budget
}

// underMemoryPressure reports whether commits are needed to free memory.
func (s *Scheduler) underMemoryPressure() bool {
	return s.memory.messages > s.messageLimit()/2 || s.idle.len == 0 && s.overBudget()
}

// freeMemory evicts the sessions that have been idle for long, and more while memory is short. It then lets a paused
// reader go on if there is room.
func (s *Scheduler) freeMemory() {
	for e := s.idle.front(); e != nil && (s.overBudget() || s.now.Sub(e.since) >= evictAfter); e = s.idle.front() {
		s.memory.evictions++
		s.evict(e)
	}
	if s.memory.messages <= s.messageLimit() {
		s.reader.pausedAt = time.Time{}
	}
}

// evict frees the state of an idle session.
func (s *Scheduler) evict(e *session) {
	s.setValue(e, nil, 0)
	s.dropAllMessages(e) // there are none, but this frees their array
	s.rest(e)
}

// unblockReader quarantines each session that takes a third of the room while the reader has been waiting for some.
func (s *Scheduler) unblockReader() {
	if s.reader.pausedAt.IsZero() || s.now.Sub(s.reader.pausedAt) < readerPatience {
		return
	}
	s.reader.pausedAt = s.now
	var large []string
	for subject, e := range s.sessions {
		if e.messageBytes > s.messageLimit()/3 && !e.stray {
			large = append(large, subject)
		}
	}
	slices.Sort(large) // the order of a map must not decide anything
	for _, subject := range large {
		s.quarantine(s.sessions[subject])
	}
}

func (s *Scheduler) setValue(e *session, value any, bytes int64) {
	s.memory.states += bytes - e.valueBytes
	if e.value, e.valueBytes = value, bytes; value == nil {
		e.folded, e.streaming = 0, false
	}
}

// dropCommitted forgets a session's first n messages. It reuses their array, so no job may be running.
func (s *Scheduler) dropCommitted(e *session, n int) {
	for _, m := range e.messages[:n] {
		e.messageBytes -= messageBytes(m)
		s.memory.messages -= messageBytes(m)
	}
	if e.folded = 0; cap(e.messages) > max(16, 2*(len(e.messages)-n)) {
		e.messages = append([]envelope.Message(nil), e.messages[n:]...)
	} else {
		e.messages = slices.Delete(e.messages, 0, n)
	}
}

func (s *Scheduler) dropAllMessages(e *session) {
	s.memory.messages -= e.messageBytes
	e.messages, e.messageBytes, e.folded, e.notable = nil, 0, 0, false
}
