package scheduler

import (
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/worker/fleet"
)

type partition struct {
	number int
	// start is how far it had been read when the reader last started. The reader may start earlier, for another partition.
	start envelope.Position
}

// Assign makes share the scheduler's partitions. Those that it does not have yet go on from their checkpoints. The caller
// stops its reader first, and starts a new one after the position that Assign returns.
//
// The messages of a partition that is lost are dropped, not committed, because its new owner is reading them already.
func (s *Scheduler) Assign(share []int, checkpoints map[int]fleet.Checkpoint) (after envelope.Position) {
	for _, e := range s.sessions {
		if !slices.Contains(share, e.partition.number) {
			s.release(e)
		}
	}
	before := s.partitions
	s.partitions = map[int]*partition{}
	for i, number := range share {
		if p := before[number]; p != nil {
			p.start, s.partitions[number] = later(p.start, s.reader.at), p
		} else {
			s.inherit(number, checkpoints[number])
		}
		if start := s.partitions[number].start; i == 0 || start.Seq < after.Seq {
			after = start
		}
	}
	s.reader = reader{at: after, interrupted: len(share) > 0, pausedAt: s.reader.pausedAt}
	s.pace.share = float64(len(share)) / float64(s.log.Partitions)
	return after
}

// inherit takes over a partition, and the sessions that its checkpoint lists.
func (s *Scheduler) inherit(number int, c fleet.Checkpoint) {
	s.partitions[number] = &partition{number: number, start: envelope.Position{Seq: c.Seq, Time: c.Time}}
	for id, due := range c.Due {
		if e := s.sessionFor(id); e != nil {
			e.deadline = time.UnixMilli(due)
			s.setAlarm(e)
		}
	}
	for _, id := range c.Behind {
		s.Quarantine(id, nil)
	}
}

// Checkpoints returns Seq, Time, Due and Behind of each partition's checkpoint. A checkpoint never passes a message that
// is not committed, unless it lists the message's session in Behind.
func (s *Scheduler) Checkpoints() map[int]*fleet.Checkpoint {
	all := map[int]*fleet.Checkpoint{}
	for number, p := range s.partitions {
		at := later(p.start, s.reader.at)
		all[number] = &fleet.Checkpoint{Seq: at.Seq, Time: at.Time}
	}
	for _, e := range s.sessions {
		c := all[e.partition.number]
		if e.is(inQuarantine) {
			c.Behind = append(c.Behind, e.id)
			continue
		}
		if len(e.messages) > 0 && e.messages[0].Seq <= c.Seq {
			c.Seq, c.Time = e.messages[0].Seq-1, e.messages[0].Time
		}
		if due := s.due(e); !due.IsZero() {
			if c.Due == nil {
				c.Due = map[string]int64{}
			}
			c.Due[e.id] = due.UnixMilli()
		}
	}
	for _, c := range all {
		slices.Sort(c.Behind)
	}
	return all
}

// due returns when the next owner must look at a session even if no message comes, or the zero time.
func (s *Scheduler) due(e *session) time.Time {
	if e.is(commitPending) && len(e.messages) == 0 || s.needsPurge(e) || !e.revisitAt.IsZero() {
		return time.UnixMilli(1) // at once
	}
	return e.deadline
}
