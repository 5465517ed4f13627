package publisher

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

func TestTheGapFollowsTheRateAndTheServersQueue(t *testing.T) {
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
		{"a distant server", 5000, 30 * ms, 52 * ms, 58 * ms},
		{"very many messages", 50_000, ms, 170 * ms, longestGap},
		{"a slow server and few messages", 500, 100 * ms, 0, 8 * ms},
		{"a quick server again", 5000, ms, 52 * ms, 58 * ms},
		{"a short queue", 5000, 13 * ms, 60 * ms, 130 * ms},
		{"a long queue", 5000, 200 * ms, 170 * ms, longestGap},
		{"a lone session", 50, ms, 0, throttleGrid},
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
	p.lastSent, p.started = time.Now(), true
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

func TestTheFirstTokenOfAReplyDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, sent := throttled(t)
		for i, e := range []*envelope.Event{{Type: envelope.TurnStarted, EventID: "0"}, delta, delta} {
			testbed.Check(t, p.Publish(t.Context(), e))
			if synctest.Wait(); sent.Load() != int64(min(i+1, 2)) {
				t.Errorf("%d messages after %d events", sent.Load(), i+1)
			}
		}
		testbed.Check(t, p.Close(t.Context()))
	})
}

func TestTextJoinsOnlyADeltaThatStillWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := throttled(t)
		var sent []byte
		p.Send = func(_ context.Context, _ string, lines []byte, _ time.Time) (uint64, bool, error) {
			sent = append(sent, lines...)
			return 1, false, nil
		}
		testbed.Check(t, p.Publish(t.Context(), delta))
		if !p.Extend(`"b"`) || !p.Extend("\n") || p.Extend(strings.Repeat("c", packBytes)) {
			t.Error("short texts must join it, and a long one must not")
		}
		testbed.Check(t, p.Publish(t.Context(), &envelope.Event{Type: envelope.ToolStarted, EventID: "2", ToolCallID: "t"}))
		afterTool := p.Extend("d")
		testbed.Check(t, p.Publish(t.Context(), delta))
		_, err := p.Flush(t.Context())
		if err != nil || afterTool || p.Extend("e") || !strings.Contains(string(sent), `{"delta":"a\"b\"\n"}}`+"\n") || p.accepted != p.acked {
			t.Errorf("%v: %s", err, sent)
		}
	})
}
