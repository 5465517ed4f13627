package publisher

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestOnlyABusyClientWhoseMessagesQueueIsThrottled(t *testing.T) {
	const ms = time.Millisecond
	var th throttle
	now := time.Now()
	gapAfter := func(rate int, took time.Duration) time.Duration {
		for range 2 * rate {
			now = now.Add(time.Second / time.Duration(rate))
			th.observe(now.Add(-took), now)
		}
		return time.Duration(th.gap.Load())
	}
	for _, c := range []struct {
		what           string
		rate           int
		took, from, to time.Duration
	}{
		{"a distant server", 5000, 30 * ms, 0, throttleGrid},
		{"a quick server", 50_000, ms, 0, throttleGrid},
		{"a slow server and few messages", 500, 100 * ms, 0, throttleGrid},
		{"a quick server again", 5000, ms, 0, throttleGrid},
		{"a short queue", 5000, 13 * ms, 50 * ms, 130 * ms},
		{"a long queue", 5000, 200 * ms, 240 * ms, longestGap},
		{"the end of the queue", 5000, ms, 0, throttleGrid},
	} {
		if gap := gapAfter(c.rate, c.took); gap < c.from || gap > c.to {
			t.Errorf("%s: the gap is %v", c.what, gap)
		}
	}
}

// throttled returns a publisher whose deltas would wait for an hour, and a count of its messages.
func throttled(t *testing.T) (*Publisher, *atomic.Int64) {
	g, sent := NewGroup(t.Context(), 0, 0), new(atomic.Int64)
	p := g.New("s", Transport{Limit: 1 << 20, Send: func(context.Context, string, []byte, time.Time) (uint64, bool, error) {
		g.throttle.since = time.Now().Add(time.Hour) // keeps the gap from being measured again
		return uint64(sent.Add(1)), false, nil
	}})
	g.throttle.gap.Store(int64(time.Hour))
	p.lastSent = time.Now()
	return p, sent
}

var delta = &envelope.Event{Type: envelope.ModelDelta, EventID: "1", Payload: []byte(`{"delta":"a"}`)}

func TestThrottledTextLeavesWithAChangeOfStatusOrAFlushOrAtTheLimit(t *testing.T) {
	for name, release := range map[string]func(*testing.T, *Publisher){
		"a change of status": func(t *testing.T, p *Publisher) {
			testbed.Check(t, p.Publish(t.Context(), &envelope.Event{Type: envelope.TurnCompleted, EventID: "2"}))
		},
		"a flush": func(t *testing.T, p *Publisher) {
			_, err := p.Flush(t.Context())
			testbed.Check(t, err)
		},
		"the limit": func(_ *testing.T, p *Publisher) { time.Sleep(p.MaxLinger) },
	} {
		synctest.Test(t, func(t *testing.T) {
			p, sent := throttled(t)
			p.MaxLinger = time.Second
			for range 20 {
				testbed.Check(t, p.Publish(t.Context(), delta))
				synctest.Wait()
			}
			before := sent.Load()
			release(t, p)
			if synctest.Wait(); before != 0 || sent.Load() != 1 {
				t.Errorf("%s: %d messages before it, and %d after", name, before, sent.Load())
			}
		})
	}
}
