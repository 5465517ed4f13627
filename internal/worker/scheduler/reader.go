package scheduler

import (
	"bytes"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

// reader is what the scheduler knows of the one reader that brings the messages of all its partitions.
type reader struct {
	at          envelope.Position // every message through here has been received
	pending     uint64            // how many follow, as the server last said
	interrupted bool              // it is waiting for the server
	pausedAt    time.Time         // since when it has been waiting for room, if it is
	caughtUpAt  time.Time         // when the server last said that nothing follows
}

// stalled reports whether pending may be out of date.
func (r *reader) stalled() bool { return r.interrupted || !r.pausedAt.IsZero() }

// inBacklog reports whether so much is unread that throughput matters more than delay.
func (r *reader) inBacklog() bool { return r.pending > 1024 }

// later compares by sequence alone: a scheduler never outlives the log that it reads.
func later(a, b envelope.Position) envelope.Position {
	if b.Seq > a.Seq {
		return b
	}
	return a
}

// Receive takes the log's next message, the subject under which it is stored, and how many messages follow it. It sets
// m.Session. If the subject names no session, it skips the message and says why. For a session that it holds, it
// allocates only to grow the array of messages.
func (s *Scheduler) Receive(subject string, m envelope.Message, pending uint64) error {
	s.reader.at, s.reader.pending, s.reader.interrupted = m.Position(), pending, false
	e := s.sessions[subject]
	if e == nil {
		number, id, canonical, err := s.log.ParseStored(subject)
		p := s.partitions[number]
		if p == nil || m.Seq <= p.start.Seq {
			return nil
		}
		if err != nil {
			return err
		}
		e = s.newSession(p, id, subject)
		e.stray = !canonical
	}
	if m.Seq <= e.partition.start.Seq || e.is(dropsMessages) {
		return nil
	}
	m.Session = e.id
	e.messages = append(e.messages, m)
	e.messageBytes += messageBytes(m)
	s.memory.messages += messageBytes(m)
	e.notable = e.notable || !e.streaming || !onlyDeltas(m.Data)
	if e.is(evicted|idle) && s.pace.tooSlowToBatch(m.Time.Sub(e.committed.Time)) && !s.reader.inBacklog() {
		s.enter(e, urgent)
	} else if e.is(evicted | idle) {
		s.wait(e)
		// s.now can be as old as the last Advance. The message's own time makes up for that, without a look at the clock.
		e.since = s.now.Add(min(max(m.Time.Sub(s.now)-s.skew, 0), longestSleep))
	} else if e.is(waiting) {
		s.wait(e)
	}
	if s.memory.messages > s.messageLimit() {
		s.reader.pausedAt = s.now
	}
	return nil
}

// onlyDeltas guesses, without parsing, that a message has nothing but text. A wrong guess delays one commit by an interval.
func onlyDeltas(data []byte) bool {
	for line := range bytes.Lines(data) {
		if !bytes.HasPrefix(line, []byte(`{"type":"model.delta"`)) {
			return false
		}
	}
	return true
}

// Progress says that no more messages will come through a position, which may be the zero one. If caughtUp is set, none
// follow it for now; otherwise the reader does not know how many do.
func (s *Scheduler) Progress(through envelope.Position, caughtUp bool) {
	r := &s.reader
	if through.Time.IsZero() { // the message there has been purged
		through.Time = r.at.Time
	}
	if r.at, r.interrupted = later(r.at, through), !caughtUp; caughtUp {
		r.pending, r.caughtUpAt = 0, s.now
	}
}

// Unread returns the range that each partition has missed, if any, now that the log is trimmed through a sequence.
func (s *Scheduler) Unread(through uint64) map[int]fleet.Trimmed {
	// A reader that is level with the log gets its messages as they are stored, so what it did not get was other workers'.
	r := &s.reader
	if !r.stalled() && r.pending == 0 && (s.now.Sub(r.caughtUpAt) < time.Second || s.now.Add(s.skew).Sub(r.at.Time) < time.Second) {
		return nil
	}
	unread := map[int]fleet.Trimmed{}
	for number, p := range s.partitions {
		if read := later(p.start, r.at).Seq; read < through {
			unread[number] = fleet.Trimmed{From: read + 1, Through: through}
		}
	}
	return unread
}
