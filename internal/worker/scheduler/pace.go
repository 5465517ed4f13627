package scheduler

import (
	"cmp"
	"time"
)

// A commit costs as much as folding some hundred events, so the interval between commits grows under load.
const (
	baseInterval    = 50 * time.Millisecond
	longestInterval = time.Second
	// It does not grow up to this many events a second in the worker, and this many commits a second in the whole fleet.
	easyRate       = 40_000
	easyCommitRate = 1200
	// With more sessions it grows to busyInterval, and beyond that only to keep the worker within maxCommitRate.
	busyInterval  = 650 * time.Millisecond
	maxCommitRate = 6000
	// If the worker's own load calls for this interval, even an urgent change waits for it.
	floodInterval = 400 * time.Millisecond
)

// pace works out how long a session's events may wait for a commit.
type pace struct {
	interval time.Duration
	flooded  bool
	share    float64 // of the partitions; 0 counts as all
	events   int     // folded since measured
	rate     float64 // events a second
	measured time.Time
	read     uint64 // where the reader was then
}

// adjust follows the load within some tens of milliseconds, so that the last events of a flood do not wait long. Events
// that are folded while the reader stands still are left over from earlier, and do not count as load.
func (p *pace) adjust(now time.Time, sessions int, read uint64) {
	if elapsed := now.Sub(p.measured); elapsed >= 20*time.Millisecond {
		if read == p.read {
			p.events = 0
		}
		weight := min(elapsed.Seconds()/0.1, 1)
		p.rate += weight * (float64(p.events)/elapsed.Seconds() - p.rate)
		p.events, p.measured, p.read = 0, now, read
	}
	load := p.rate / easyRate
	own := max(time.Duration(float64(baseInterval)*max(1, load*load)), time.Second*time.Duration(sessions)/maxCommitRate)
	// Estimating the whole fleet's sessions keeps more workers from making more commits for the same load.
	crowd := float64(sessions) / cmp.Or(p.share, 1)
	byCrowd := min(time.Duration(float64(time.Second)*crowd/easyCommitRate), busyInterval)
	p.interval, p.flooded = min(max(own, byCrowd), longestInterval), own >= floodInterval
}

func (p *pace) allowsUrgent() bool { return !p.flooded }

// tooSlowToBatch reports whether a session whose last two messages are so far apart should skip a stretched interval,
// in which it would gather nothing more.
func (p *pace) tooSlowToBatch(apart time.Duration) bool {
	return apart >= busyInterval && p.interval > baseInterval && !p.flooded
}

// nextCommit returns the session that should be committed now, or nil.
func (s *Scheduler) nextCommit() *session {
	l := s.waiting.first
	for l != nil && l.session.is(folding) {
		l = l.next
	}
	if l == nil {
		return s.urgent.front()
	}
	switch waited := s.now.Sub(l.session.since); {
	case waited >= longestInterval: // a flood of urgent commits must not starve the others
		return l.session
	case s.urgent.len > 0:
		return s.urgent.front()
	case waited >= s.pace.interval && !s.reader.inBacklog() || s.draining || s.underMemoryPressure():
		return l.session
	}
	return nil
}
