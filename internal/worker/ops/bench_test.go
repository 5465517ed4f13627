package ops_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/storage/store"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/worker/ops"
)

// BenchmarkSweep reads a log of interleaved streaming sessions, with one event in a message.
func BenchmarkSweep(b *testing.B) {
	const sessions, events = 200, 2000
	bed := newBed(b)
	for n := 1; n <= events; n++ {
		for s := range sessions {
			event := fmt.Appendf(nil, `{"type":"model.delta","epoch":"kUbhTv0MDnw","runtimeId":"runtime-7T80BnGT","sequence":%d,`+
				`"timestamp":"2026-03-01T10:00:00.123Z","threadId":"main","turnId":"turn-1","messageId":"m%d","payload":{"delta":"some words "}}`, n, n/200)
			must(bed.st.JS.PublishAsync(bed.st.NS.Events(fmt.Sprint("s", s)), event, jetstream.WithStallWait(testbed.Patience)))(b)
		}
	}
	<-bed.st.JS.PublishAsyncComplete()
	run := func(name string, sweep func()) {
		b.Run(name, func(b *testing.B) {
			bed.t = b
			for b.Loop() {
				sweep()
			}
			b.ReportMetric(sessions*events*float64(b.N)/b.Elapsed().Seconds(), "events/s")
		})
	}
	run("discard", func() {
		testbed.Check(bed.t, eventlog.Scan(bed.ctx, bed.st, nil, store.Reader{Handle: func(*store.Record) error { return nil }}))
	})
	run("rebuild", func() { bed.clean(ops.Rebuild, ops.Options{}, sessions) })
	run("verify", func() { bed.clean(ops.Verify, ops.Options{}, sessions) })
}
