package consumer

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
)

// setDeadline sets a slot's alarm for the time at which its fold needs a tick, or its summary a write.
func (t *term) setDeadline(s *slot, deadline time.Time) {
	if !deadline.Equal(s.deadline) {
		s.deadline, s.ticks, s.nextTick = deadline, 0, time.Time{}
	}
	at := s.summaryDue
	if !deadline.IsZero() {
		if tick := t.tickTime(s); at.IsZero() || tick.Before(at) {
			at = tick
		}
	}
	t.alarms.set(s, at)
}

// tickTime is when, on this machine's clock, a slot that has a deadline gets its next tick.
func (t *term) tickTime(s *slot) time.Time {
	return slices.MaxFunc([]time.Time{s.deadline.Add(-time.Duration(t.skew.Load())), s.nextTick, t.ticksFrom}, time.Time.Compare)
}

// ring handles an alarm: the end of a pause, a summary, or a deadline.
func (t *term) ring(s *slot, now time.Time) {
	t.alarms.set(s, time.Time{})
	r := &t.reader
	switch {
	case !s.pausedTo.IsZero():
		s.pausedTo, s.visit, s.hurry = time.Time{}, !s.stray, true
	case s.deadline.IsZero() || t.tickTime(s).After(now):
		s.visit = true
	case (r.stalled || r.pending > 0) && r.at.time.Before(s.deadline):
		// What moves the deadline may be in the log already.
		t.alarms.set(s, now.Add(100*time.Millisecond))
	default:
		s.visit, s.hurry = true, true
	}
	t.place(s)
}

// tick appends a clock.tick if a committed state's deadline has passed. The fold compares log times, so a tick that
// comes early does nothing; it is repeated, ever more slowly, until the deadline is gone.
func (t *term) tick(s *slot) error {
	now := time.Now()
	if s.deadline.IsZero() || t.tickTime(s).After(now) {
		return nil
	}
	s.nextTick = now.Add(min(500*time.Millisecond<<min(s.ticks, 10), time.Minute))
	s.ticks++
	t.setDeadline(s, s.deadline)

	s.running = true
	t.mu.Unlock()
	event := envelope.Event{Type: envelope.ClockTick, EventID: "tick:" + rand.Text()}
	_, err := t.st.Append(t.ctx, s.id, event.EventID, event.AppendJSON(nil))
	if err == nil {
		t.metrics.ticks.Inc()
	}
	t.mu.Lock()
	s.running = false
	return err
}
