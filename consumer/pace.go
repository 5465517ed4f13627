package consumer

import (
	"cmp"
	"time"
)

const (
	commitEvery = 50 * time.Millisecond
	// A commit costs as much as folding some hundred events, so the interval stretches under load, up to this.
	slowestCommit = time.Second
	// Up to this many events a second in the worker, and this many sessions with something to commit in the whole fleet, it
	// does not stretch.
	easyRate     = 40_000
	easySessions = 100
	// With more sessions it grows to busyCommit, and beyond that so that a worker makes at most mostCommits a second.
	busyCommit  = 75 * time.Millisecond
	mostCommits = 6000
	// From this interval on, even a change of status waits for it.
	rushFrom = 400 * time.Millisecond

	evictAfter = 5 * time.Minute
)

// pace is how long a session's events may wait for a commit.
type pace struct {
	interval time.Duration
	share    float64 // of the partitions; 0 counts as all
	events   int     // folded since measured
	rate     float64
	measured time.Time
	read     uint64 // where the reader was then
}

// adjust follows the load within some tens of milliseconds, so that the last events of a flood do not wait long. Commits
// go on folding what has waited, which is no load if the reader has stayed where it was.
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
	// Counting the others' sessions too keeps more workers from making more commits.
	inFleet := time.Duration(float64(sessions) / cmp.Or(p.share, 1))
	bySessions := max(min(commitEvery*inFleet/easySessions, busyCommit), time.Second*time.Duration(sessions)/mostCommits)
	p.interval = min(max(time.Duration(float64(commitEvery)*max(1, load*load)), bySessions), slowestCommit)
}

// squeezed reports whether commits are needed to free memory.
func (t *term) squeezed() bool {
	return t.mailBytes > t.mailLimit()/2 || t.resting.Len() == 0 && t.overBudget()
}

// nextCommit returns the slot that should be committed now, or nil.
func (t *term) nextCommit() *slot {
	var oldest *slot
	var waited time.Duration
	if e := t.waiting.Front(); e != nil {
		oldest = e.Value.(*slot)
		waited = time.Since(oldest.listedAt)
	}
	switch {
	case waited >= slowestCommit: // a flood of urgent commits must not starve the others
		return oldest
	case t.urgent.Len() > 0:
		return t.urgent.Front().Value.(*slot)
	case t.closing || t.squeezed() || waited >= t.pace.interval && !t.reader.behind():
		return oldest
	}
	return nil
}

// keepPace is the worker's one timer: it wakes committers, rings alarms and evicts idle sessions.
func (t *term) keepPace() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-t.stirred:
		case <-t.ctx.Done():
		}
		if t.intact() != nil {
			t.wakeRunners()
			return
		}
		now, pause := time.Now(), 100*time.Millisecond
		t.mu.Lock()
		t.pace.adjust(now, t.waiting.Len(), t.reader.at.seq)
		for len(t.alarms) > 0 && !t.alarms[0].alarm.After(now) {
			t.ring(t.alarms[0], now)
		}
		t.evict(now.Add(-evictAfter))
		if t.waiting.Len() > 0 { // on a grid that all workers share, since the server takes commits in batches for less
			step := min(t.pace.interval, 4*commitEvery) / 8
			pause = time.Until(now.Truncate(step).Add(step))
		}
		if t.nextCommit() != nil {
			t.committable.Signal()
		}
		t.mu.Unlock()
		timer.Reset(pause)
	}
}
