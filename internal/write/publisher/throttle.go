package publisher

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A group is throttled only while it sends this many messages a second, and they queue for longer than this.
	throttleRate  = 2000
	throttleDelay = 8 * time.Millisecond
	// throttleGain turns the rest of that delay into the gap between a session's messages, up to longestGap.
	throttleGain = 32
	longestGap   = 250 * time.Millisecond
	// Messages that have waited leave together, on a grid: waking the server costs more than one message does. They then
	// queue behind one another, which must stay well under throttleDelay, or the throttle would keep itself going.
	throttleGrid = 5 * time.Millisecond
)

// throttle packs more text into each message while the server is slow to acknowledge them. The cap on messages in flight
// alone would keep the server as busy as it can be, and a change of status or a commit would queue behind that text.
type throttle struct {
	gap atomic.Int64

	mu           sync.Mutex
	since        time.Time // when the sums began
	count        int
	total, least time.Duration
	roundTrip    time.Duration // with nothing queued, as far as is known
}

// observe notes that a message which was ready at one time was acknowledged at another.
func (t *throttle) observe(ready, acked time.Time) {
	took := acked.Sub(ready)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.count++; t.count == 1 || took < t.least {
		t.least = took
	}
	t.total += took
	elapsed := acked.Sub(t.since)
	if elapsed < 50*time.Millisecond {
		return
	}
	if t.roundTrip += t.roundTrip / 64; t.roundTrip == 0 || t.least < t.roundTrip { // it creeps up, since routes change
		t.roundTrip = t.least
	}
	var target time.Duration
	if float64(t.count) >= throttleRate*elapsed.Seconds() {
		target = min(throttleGain*max(t.total/time.Duration(t.count)-t.roundTrip-throttleDelay, 0), longestGap)
	}
	gap := time.Duration(t.gap.Load())
	t.gap.Store(int64(gap) + int64(float64(target-gap)*min(elapsed.Seconds()/0.4, 1)))
	t.since, t.count, t.total = acked, 0, 0
}

// wait returns how long the text of a session that last sent at some time should wait.
func (t *throttle) wait(last time.Time) time.Duration {
	gap := time.Duration(t.gap.Load())
	if gap < throttleGrid {
		return 0
	}
	return min(time.Until(last.Add(gap).Truncate(throttleGrid)), gap) // the grid is on the wall clock, which may be set
}
