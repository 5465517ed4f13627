package bench

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/agentfold/agentfold/consumer"
	"github.com/agentfold/agentfold/internal/state/projections"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/subjects"
)

// BenchmarkProjection works off the same backlog with the built-in worker, and then with a projection that adds up the
// payloads' sizes. Both run in this process, so that they have the same settings of the garbage collector.
func BenchmarkProjection(b *testing.B) {
	projectionBacklog(b, "token streams", newWorkload(500, tokenStream(scaled(3000))))
	projectionBacklog(b, "Claude Code recordings", newWorkload(2*scaled(25), claudeRecordings(b)))
}

func projectionBacklog(b *testing.B, name string, w *workload) {
	d, config := deploy(b, ""), consumer.Config{Logger: slog.New(slog.DiscardHandler)}
	defer d.stop()
	d.store(w, d.events, 1)
	run := func(worker *consumer.Worker, err error) (stop func()) {
		d.check(err)
		ctx, cancel := context.WithCancel(b.Context())
		done := make(chan error)
		go func() { done <- worker.Run(ctx) }()
		return func() {
			cancel()
			d.check(<-done)
		}
	}
	var stop func()
	builtin := d.toCommit(w, func() { stop = run(consumer.New(b.Context(), testbed.Connect(b, d.url), config)) })
	stop()
	d.verify(w)

	start, last := time.Now(), time.Time{}
	defer run(consumer.NewProjection(b.Context(), testbed.Connect(b, d.url), config, consumer.Projection[int]{
		Name: "bytes", Version: 1, Apply: func(n *int, e consumer.Event) error { *n += len(e.Payload); return nil },
	}))()
	var want [2]int // sessions alternate between two kinds
	for i := range w.events {
		want[0], want[1] = want[0]+len(w.event(0, i).Payload), want[1]+len(w.event(1, i).Payload)
	}
	for i := range w.sessions {
		var v projections.Value
		testbed.Eventually(b, func() (done bool) {
			v, _, _ = projections.Read(b.Context(), d.st.Projection(subjects.Projection{Name: "bytes", Version: 1}), sessionName(i))
			return v.EventCount >= int64(len(w.events))
		}, sessionName(i), "to be projected")
		if string(v.State) != strconv.Itoa(want[i%2]) {
			b.Fatalf("%s has the state %s, want %d", v.SessionID, v.State, want[i%2])
		}
		if v.UpdatedAt.After(last) {
			last = v.UpdatedAt
		}
	}
	report("A projection's backlog, "+name, float64(w.total())/last.Sub(start).Seconds(), "/s", "the built-in worker", builtin, ">= 1x")
}
