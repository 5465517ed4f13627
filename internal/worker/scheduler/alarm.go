package scheduler

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	"github.com/agentfold/agentfold/internal/base/retry"
)

// A tick that comes early on the log's clock does nothing, so ticks are repeated until the deadline is gone.
var tickBackoff = retry.Backoff{Min: 500 * time.Millisecond, Max: time.Minute}

// setAlarm wakes a session when it needs a tick or has asked for another commit, whichever is first.
func (s *Scheduler) setAlarm(e *session) {
	at := e.revisitAt
	if !e.deadline.IsZero() {
		if tick := s.tickTime(e); at.IsZero() || tick.Before(at) {
			at = tick
		}
	}
	s.alarms.set(e, at)
}

// tickTime is when, on this machine's clock, a session that has a deadline needs its next tick.
func (s *Scheduler) tickTime(e *session) time.Time {
	return slices.MaxFunc([]time.Time{e.deadline.Add(-s.skew), e.nextTick, s.ticksFrom}, time.Time.Compare)
}

// tickThrough returns the latest deadline for which a session may get a tick now, or the zero time.
func (s *Scheduler) tickThrough(e *session) time.Time {
	now := s.now.Add(s.skew)
	switch r := &s.reader; {
	case s.draining || s.now.Before(s.ticksFrom) || s.now.Before(e.nextTick):
		return time.Time{}
	case (r.stalled() || r.pending > 0) && r.at.Time.Before(now):
		return r.at.Time // a renewal that moves a later deadline may be in the log already
	}
	return now
}

func (s *Scheduler) ring(e *session) {
	s.alarms.set(e, time.Time{})
	switch {
	case e.is(backingOff):
		s.enter(e, urgent)
	case e.is(parked):
		s.enter(e, quarantined)
	case !e.is(evicted | idle | waiting): // a job is running or about to, and its result sets the alarm again
	case e.deadline.IsZero() || s.tickTime(e).After(s.now):
		s.wait(e)
	case s.tickThrough(e).Before(e.deadline):
		s.alarms.set(e, s.now.Add(longestSleep))
	default:
		s.enter(e, urgent)
	}
}

// alarms is a heap of the sessions that wait for a time on this machine's clock.
type alarms []*session

func (a alarms) Len() int { return len(a) }

func (a alarms) Less(i, j int) bool {
	return cmp.Or(a[i].alarm.Compare(a[j].alarm), cmp.Compare(a[i].subject, a[j].subject)) < 0
}

func (a alarms) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].alarmIndex, a[j].alarmIndex = i+1, j+1
}

func (a *alarms) Push(x any) {
	*a = append(*a, x.(*session))
	x.(*session).alarmIndex = len(*a)
}

func (a *alarms) Pop() any {
	e := (*a)[len(*a)-1]
	*a, e.alarmIndex = slices.Delete(*a, len(*a)-1, len(*a)), 0
	return e
}

// set replaces a session's alarm. The zero time clears it.
func (a *alarms) set(e *session, at time.Time) {
	switch e.alarm = at; {
	case at.IsZero() && e.alarmIndex > 0:
		heap.Remove(a, e.alarmIndex-1)
	case e.alarmIndex > 0:
		heap.Fix(a, e.alarmIndex-1)
	case !at.IsZero():
		heap.Push(a, e)
	}
}
