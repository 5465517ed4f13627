package projection

import (
	"time"

	"github.com/agentfold/agentfold/envelope"
)

// DefaultLease is how long a runtime may be silent if its lease.renewed does not say.
const DefaultLease = 15 * time.Second

const longestLease = 30 * 24 * time.Hour

// Lease describes a runtime that holds a lease and has work open, or that is lost.
type Lease struct {
	RuntimeID string    `json:"runtimeId"`
	Expires   time.Time `json:"expires"`
	Lost      bool      `json:"lost"`
}

// Leases lists the leases that matter now.
func (p *Projector) Leases() (leases []Lease, err error) {
	p.loadTracked()
	for _, s := range p.watchedStreams() {
		if s.Working || s.Lost {
			leases = append(leases, Lease{s.RuntimeID, s.expires(), s.Lost})
		}
	}
	return leases, p.err
}

// HasOpenWork reports whether a runtime has work that the end of its lease would interrupt. Only then does it need to
// renew the lease. Queued prompts and durable requests do not count, since they outlive their runtime.
func (p *Projector) HasOpenWork(runtimeID string) bool {
	p.loadTracked()
	return p.size(group{kind: byRuntime, name: runtimeID}) > 0
}

// Deadline returns the log time from which a clock.tick would change something, or the zero time.
func (p *Projector) Deadline() (deadline time.Time) {
	if !p.trackedLoaded {
		return p.core.Deadline
	}
	earliest := func(t time.Time) {
		if deadline.IsZero() || t.Before(deadline) {
			deadline = t
		}
	}
	if watched := p.sets[group{kind: watchedStreams}]; watched != nil {
		for _, r := range watched.records {
			s := r.(*streamRow)
			if s.Working {
				earliest(s.expires())
			}
			if s.Waiting > 0 {
				for _, h := range p.sets[group{kind: heldByStream, name: s.RuntimeID}].records {
					earliest(h.(*heldRow).LoggedAt.Add(holeWait))
				}
			}
		}
	}
	return deadline
}

func (s *stream) expires() time.Time {
	return s.LastSeen.Add(time.Duration(s.LeaseMs) * time.Millisecond)
}

// renew notes a sign of life.
func (p *Projector) renew(s *streamRow, at time.Time) {
	if at.After(s.LastSeen) {
		s.LastSeen = at
	}
}

// tick fires the deadlines that are due at a log time.
func (p *Projector) tick(now time.Time) {
	for _, s := range p.watchedStreams() {
		through := int64(0)
		for _, h := range p.heldIn(group{kind: heldByStream, name: s.RuntimeID}) {
			if !now.Before(h.LoggedAt.Add(holeWait)) {
				through = h.Sequence
			}
		}
		if through > 0 {
			p.giveUp(s, through)
		}
		if s.Working && !now.Before(s.expires()) {
			p.lose(s, now)
		}
	}
}

func (p *Projector) applyLease(s *streamRow) {
	c := &p.cur
	if c.event.Type == envelope.LeaseReleased {
		s.LeaseMs = 0
		return
	}
	ttl, given := c.payload.Get("ttlMs").Float()
	switch {
	case !given:
		s.LeaseMs = DefaultLease.Milliseconds()
	case ttl >= 1:
		s.LeaseMs = int64(min(ttl, float64(longestLease.Milliseconds())))
	default:
		p.lose(s, c.at)
	}
}

// watch sets the lease's deadline after an event. A runtime with nothing open has none: it need not renew.
func (p *Projector) watch(s *streamRow) {
	if working := s.LeaseMs > 0 && p.HasOpenWork(s.RuntimeID); working != s.Working {
		s.Working = working
		p.file(s)
	}
}
