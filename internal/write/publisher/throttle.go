package publisher

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Text waits for gapPerRate for each message that the group sends in a second. The gap thus settles near the square root
	// of the streaming sessions: 40 ms for 200 of them, and 140 ms for 2,000.
	gapPerRate = 11 * time.Microsecond
	longestGap = 180 * time.Millisecond
	// It is longer while the group sends throttleRate messages a second, and they queue for more than throttleDelay.
	// throttleGain turns the rest of that delay into the gap.
	throttleRate  = 2000
	throttleDelay = 8 * time.Millisecond
	throttleGain  = 32
	// Messages that have waited leave together, on a grid: waking the server costs more than one message does. They then
	// queue behind one another, which must stay well under throttleDelay, or the throttle would keep itself going.
	throttleGrid = 5 * time.Millisecond
)

// throttle packs more text into each message as a group gets busy, since the cost of every later step is by the message
// and hardly by the token. It also keeps a slow server's queue short, or a change of status would wait behind that text.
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
	rate := float64(t.count) / elapsed.Seconds()
	target := time.Duration(float64(gapPerRate) * rate)
	if rate >= throttleRate {
		target = max(target, throttleGain*(t.total/time.Duration(t.count)-t.roundTrip-throttleDelay))
	}
	target = min(target, longestGap)
	gap := time.Duration(t.gap.Load())
	t.gap.Store(int64(gap) + int64(float64(target-gap)*min(elapsed.Seconds()/0.4, 1)))
	t.since, t.count, t.total = acked, 0, 0
}

// wait returns how much longer the text of a session should wait. The session last sent at one time, and has had text
// since another, which is zero if it has none. A limit other than 0 bounds the gap.
func (t *throttle) wait(sent, queued time.Time, limit time.Duration) time.Duration {
	gap := min(time.Duration(t.gap.Load()), cmp.Or(limit, math.MaxInt64))
	if queued.IsZero() {
		queued = sent
	}
	if gap < throttleGrid || queued.Sub(sent) >= gap { // text that comes this slowly would have nothing to wait for
		return 0
	}
	due := queued.Add(gap)
	return time.Until(due) - due.Round(0).Sub(due.Truncate(throttleGrid))
}
