package bench

import (
	"bytes"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// store publishes a workload with nats.go's asynchronous API, already encoded and pack events to a message, and
// returns events a second.
func (d *deployment) store(w *workload, subject func(session int) string, pack int) float64 {
	js, err := jetstream.New(d.conn, jetstream.WithPublishAsyncMaxPending(4096/pack), jetstream.WithPublishAsyncErrHandler(
		func(_ jetstream.JetStream, _ *nats.Msg, err error) { d.Error(err) }))
	d.check(err)
	lines, subjects := w.lines(), make([]string, w.sessions)
	for i := range subjects {
		subjects[i] = subject(i)
	}
	for kind := range lines {
		for i := 0; i < len(w.events) && pack > 1; i += pack {
			lines[kind][i] = bytes.Join(lines[kind][i:min(i+pack, len(w.events))], []byte("\n"))
		}
	}
	return rate(w.total(), func() {
		w.inTurn(func(session, i int) {
			if i%pack != 0 {
				return
			}
			if _, err := js.PublishAsync(subjects[session], lines[session%2][i], jetstream.WithStallWait(time.Minute)); err != nil {
				d.Error(err)
			}
		})
		<-js.PublishAsyncComplete()
	})
}

// bare stores a workload in a plain stream with no consumer, and stops the deployment.
func (d *deployment) bare(w *workload, pack int) float64 {
	defer d.stop()
	info, err := d.st.Info(d.Context(), d.st.NS.LogStream())
	d.check(err)
	_, err = d.st.JS.CreateStream(d.Context(), jetstream.StreamConfig{Name: "bare", Subjects: []string{"bare.>"}, Replicas: info.Config.Replicas})
	d.check(err)
	return d.store(w, func(i int) string { return "bare." + sessionName(i) }, pack)
}

// endToEnd is the rate from the first call of the Go publisher to the last commit. It stops the deployment.
func (d *deployment) endToEnd(w *workload) (perSecond float64, perMessage int) {
	defer d.stop()
	sessions := d.open(w)
	perSecond = d.toCommit(w, func() { d.publish(w, sessions) })
	d.verify(w)
	info, err := d.st.Info(d.Context(), d.st.NS.LogStream())
	d.check(err)
	return perSecond, max(w.total()/int(info.State.Msgs), 1)
}

func withWorker(d *deployment) *deployment {
	d.start("worker")
	return d
}

func BenchmarkPublishTokens(b *testing.B) {
	w := newWorkload(500, tokenStream(scaled(6000)))
	bare := deploy(b, "").bare(w, 1)
	ours, packed := withWorker(deploy(b, "")).endToEnd(w)
	report("Publish to snapshot, token streams", ours, "/s", "bare JetStream", bare, ">= 2.7x")
	report("  the same", ours, "/s", fmt.Sprint("bare, also ", packed, " events a message"), deploy(b, "").bare(w, min(packed, 1024)), "")
}

func BenchmarkPublishClaude(b *testing.B) {
	w := newWorkload(2*scaled(50), claudeRecordings(b))
	bare := deploy(b, "").bare(w, 1)
	ours, _ := withWorker(deploy(b, "")).endToEnd(w)
	report("Publish to snapshot, Claude Code recordings", ours, "/s", "bare JetStream", bare, ">= 2x")
}

func BenchmarkPublishTools(b *testing.B) {
	w := newWorkload(200, toolHeavy(scaled(1000)))
	bare := deploy(b, "").bare(w, 1)
	ours, _ := withWorker(deploy(b, "")).endToEnd(w)
	report("Publish to snapshot, 16 KB tool results", ours, "/s", "bare JetStream", bare, ">= 1x")
}

func embedded(b *testing.B) (*deployment, string) {
	served := testbed.Serve(b, nil)
	return connect(b, served.NATS, served.Process), served.HTTP
}

func BenchmarkPublishEmbedded(b *testing.B) {
	bare := deploy(b, syncAlways).bare(newWorkload(500, tokenStream(scaled(60))), 1)
	d, _ := embedded(b)
	ours, _ := d.endToEnd(newWorkload(500, tokenStream(scaled(4000))))
	report("Publish to snapshot, embedded server (fsync)", ours, "/s", "bare, sync always", bare, ">= 20x")
}

func BenchmarkPublishCluster(b *testing.B) {
	w := newWorkload(500, tokenStream(scaled(3000)))
	bare := deployCluster(b).bare(w, 1)
	ours, _ := withWorker(deployCluster(b)).endToEnd(w)
	report("Publish to snapshot, 3 replicas", ours, "/s", "bare, 3 replicas", bare, "")
}

func (d *deployment) events(session int) string { return d.st.NS.Events(sessionName(session)) }

func BenchmarkBacklog(b *testing.B) {
	w, d := newWorkload(500, tokenStream(scaled(4000))), deploy(b, "")
	defer d.stop()
	d.store(w, d.events, 1)
	discard := rate(w.total(), func() {
		consumer, err := d.st.JS.OrderedConsumer(b.Context(), d.st.NS.LogStream(), jetstream.OrderedConsumerConfig{})
		d.check(err)
		done, left := make(chan struct{}), w.total()
		reading, err := consumer.Consume(func(jetstream.Msg) {
			if left--; left == 0 {
				close(done)
			}
		}, jetstream.PullMaxMessages(5000))
		d.check(err)
		<-done
		reading.Stop()
	})
	var worker *testbed.Process
	testbed.Binary(b)
	backlog := d.toCommit(w, func() { worker = testbed.Start(b, d.env(), "worker") })
	worker.Stop()
	d.verify(w)
	rebuild := rate(w.total(), func() { testbed.Output(b, d.env(), "", "rebuild") })
	d.verify(w)
	report("Backlog of one-event messages", backlog, "/s", "a consumer that discards", discard, ">= 0.7x")
	report("Full rebuild", rebuild, "/s", "a consumer that discards", discard, ">= 0.6x")
}

// BenchmarkWorkers offers the same load to 1, 2 and 4 workers, and adds up the CPU time that they use and their writes.
func BenchmarkWorkers(b *testing.B) {
	flood := newWorkload(500, tokenStream(scaled(4000)))
	for _, load := range []struct {
		name  string
		offer func(*deployment) *workload
	}{
		{"at 10,000/s", func(d *deployment) *workload { return d.steadily(200, scaled(500), nil).workload }},
		{"in a flood", func(d *deployment) *workload { d.publish(flood, d.open(flood)); return flood }},
	} {
		var oneCPU, oneWrites float64
		for _, count := range []int{1, 2, 4} {
			cpu, writes := deploy(b, "").share(count, load.offer)
			against := map[bool]string{true: "one worker"}[count > 1]
			report(fmt.Sprintf("CPU per event %s, workers: %d", load.name, count), cpu, "µs", against, oneCPU, "")
			report("  snapshot writes per 1,000 events", writes, "", against, oneWrites, "")
			if count == 1 {
				oneCPU, oneWrites = cpu, writes
			}
		}
	}
}

// share has some workers fold a load. It returns their µs for each event, and their writes for 1,000.
func (d *deployment) share(count int, offer func(*deployment) *workload) (cpu, writes float64) {
	defer d.stop()
	var workers []*testbed.Process
	for range count {
		worker, _ := d.start("worker")
		workers = append(workers, worker)
	}
	w := offer(d)
	d.await(w)
	for _, worker := range workers {
		worker.Signal(syscall.SIGTERM)
	}
	for _, worker := range workers {
		worker.Wait()
		cpu += float64((worker.Cmd.ProcessState.UserTime() + worker.Cmd.ProcessState.SystemTime()).Microseconds())
	}
	d.verify(w)
	info, err := d.st.Info(d.Context(), d.st.Snapshots.Stream)
	d.check(err)
	return cpu / float64(w.total()), 1000 * float64(info.State.LastSeq) / float64(w.total())
}
