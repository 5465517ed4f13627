package sequencer

import (
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// DefaultLease is how long a runtime may be silent if its lease.renewed does not say.
const DefaultLease = 15 * time.Second

const longestLease = 30 * 24 * time.Hour

// Leases calls visit for each runtime that holds a lease and has work open, or that is lost.
func (s *Sequencer) Leases(visit func(runtimeID string, expires time.Time, lost bool)) {
	for _, st := range s.watchedStreams() {
		if st.Working || st.Lost {
			visit(st.RuntimeID, st.expires(), st.Lost)
		}
	}
}

// Deadline returns the log time from which a clock.tick would change something, or the zero time. It reads no page.
func (s *Sequencer) Deadline() (deadline time.Time) {
	if !s.started {
		return s.SavedDeadline
	}
	earliest := func(t time.Time) {
		if deadline.IsZero() || t.Before(deadline) {
			deadline = t
		}
	}
	for _, r := range s.rows.Peek(rowstore.Group{Kind: watched}) {
		st := r.(*stream)
		if st.Working {
			earliest(st.expires())
		}
		for _, h := range s.rows.Peek(heldOf(st.RuntimeID)) {
			earliest(h.(*held).LoggedAt.Add(holeWait))
		}
	}
	return deadline
}

func (r *stream) expires() time.Time {
	return r.LastSeen.Add(time.Duration(r.LeaseMs) * time.Millisecond)
}

// tick fires the deadlines that are due at a log time.
func (s *Sequencer) tick(now time.Time) {
	if s.reducer.Tick != nil {
		defer s.reducer.Tick(now)
	}
	for _, st := range s.watchedStreams() {
		through := int64(0)
		for _, h := range s.heldEvents(st) {
			if !now.Before(h.LoggedAt.Add(holeWait)) {
				through = h.Sequence
			}
		}
		if through > 0 {
			s.giveUp(st, through)
		}
		if st.Working && !now.Before(st.expires()) {
			s.expire(st, now)
		}
	}
}

func (s *Sequencer) applyLease(st *stream, a *Arrival) {
	st.Idle = a.Payload.Get("idle").True() && !s.runsClaimedTurn(st)
	switch ttl, given := a.Payload.Get("ttlMs").Float(); {
	case a.Event.Type == envelope.LeaseReleased && s.runsClaimedTurn(st): // nothing else would ever end that turn
		s.expire(st, a.At)
	case a.Event.Type == envelope.LeaseReleased:
		st.LeaseMs = 0
	case !given:
		st.LeaseMs = DefaultLease.Milliseconds()
	case ttl >= 1:
		st.LeaseMs = int64(min(ttl, float64(longestLease.Milliseconds())))
	default:
		s.expire(st, a.At)
	}
	s.updateWorking(st)
}

// updateWorking decides after an event whether the lease can run out. A runtime with nothing open need not renew.
func (s *Sequencer) updateWorking(st *stream) {
	working := st.LeaseMs > 0 && !st.Idle && s.reducer.HasOpenWork != nil && s.reducer.HasOpenWork(st.RuntimeID)
	if working != st.Working {
		st.Working = working
		s.rows.Put(st)
	}
}

func (s *Sequencer) expire(st *stream, at time.Time) {
	if s.reducer.RuntimeLost != nil && s.reducer.RuntimeLost(st.RuntimeID, at) {
		s.Lost++
		st.Lost = true
	}
	st.Working, st.Expired = false, true
	s.rows.Put(st)
}

// revive undoes the expiry of a runtime that has published again.
func (s *Sequencer) revive(st *stream) {
	if st.Expired = false; st.Lost {
		st.Lost = false
		s.Lost--
		s.rows.Put(st)
	}
	if s.reducer.RuntimeReturned != nil {
		s.reducer.RuntimeReturned(st.RuntimeID)
	}
}

// ForgetLosses stops reporting the lost runtimes, because another has taken over. RuntimeReturned is still called.
func (s *Sequencer) ForgetLosses() {
	if s.Lost == 0 {
		return
	}
	for _, st := range s.watchedStreams() {
		if st.Lost {
			st.Lost = false
			s.rows.Put(st)
		}
	}
	s.Lost = 0
}
