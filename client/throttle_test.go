package client

import (
	"context"
	"testing"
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

func TestThrottledTextLeavesWithAChangeOfStatusOrAFlush(t *testing.T) {
	server := testbed.Server(t)
	st := server.Store()
	c, err := New(server.Connect(), Config{})
	testbed.Check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()
	s, err := c.Open(ctx, "s")
	testbed.Check(t, err)
	stored := func() uint64 {
		info, err := st.Info(ctx, st.NS.LogStream())
		testbed.Check(t, err)
		return info.State.Msgs
	}
	delta := &envelope.Event{Type: envelope.ModelDelta, Payload: []byte(`{"delta":"a"}`)}
	for i, press := range []func() error{
		func() error { return s.Publish(ctx, &envelope.Event{Type: envelope.TurnCompleted}) },
		func() error { return s.Flush(ctx) },
	} {
		c.throttle.gap.Store(int64(time.Hour))
		for range 20 {
			testbed.Check(t, s.Publish(ctx, delta))
			if n := stored(); n != uint64(1+i) {
				t.Fatalf("the log has %d messages", n)
			}
		}
		testbed.Check(t, press())
		testbed.Eventually(t, func() bool { return stored() == uint64(2+i) })
		testbed.Check(t, s.Flush(ctx))
	}
}

func TestThrottledTextLeavesInTimeToRenewTheLease(t *testing.T) {
	ctx, st := t.Context(), testbed.Store(t)
	c, err := New(st.Conn, Config{})
	testbed.Check(t, err)
	defer c.Close()
	s, err := c.Open(ctx, "s", SessionOptions{Lease: minLease})
	testbed.Check(t, err)
	c.throttle.gap.Store(int64(time.Hour))
	testbed.Check(t, s.Publish(ctx, &envelope.Event{Type: envelope.ModelDelta, Payload: []byte(`{"delta":"a"}`)}))
	testbed.Eventually(t, func() bool {
		info, err := st.Info(ctx, st.NS.LogStream())
		return err == nil && info.State.Msgs > 1
	}, "the delta to be stored")
}
