package bench

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/subjects"
)

const promptsPerSecond = 200

// replica starts a replica on a connection of its own, and returns the function that stops it.
func (d *deployment) replica(handle func(prompt string)) (stop func()) {
	c, err := client.New(testbed.Connect(d, d.url), client.Config{})
	d.check(err)
	ctx, cancel := context.WithCancel(d.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		err := c.Serve(ctx, client.Pool{}, func(_ context.Context, turn *client.Turn) error {
			handle(turn.Prompt)
			return nil
		})
		if ctx.Err() == nil {
			d.Error(err)
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

// toHandler sends numbered prompts at a steady rate, and returns the p50 and p99 from the send to a handler, in ms.
func (d *deployment) toHandler(send func(number int) error, serve func(handle func(prompt string)) (stop func())) (p50, p99 float64) {
	n := scaled(10 * promptsPerSecond)
	var mu sync.Mutex
	sent, delays := make([]time.Time, n), map[int]float64{}
	for range 3 {
		defer serve(func(prompt string) {
			number, _ := strconv.Atoi(prompt)
			mu.Lock()
			defer mu.Unlock()
			if _, again := delays[number]; again {
				d.Errorf("prompt %d ran twice", number)
			}
			delays[number] = milliseconds(time.Since(sent[number]))
		})()
	}
	start := time.Now().Add(200 * time.Millisecond)
	var wg sync.WaitGroup
	for number := range n {
		time.Sleep(time.Until(start.Add(time.Duration(number) * time.Second / promptsPerSecond)))
		mu.Lock()
		sent[number] = time.Now()
		mu.Unlock()
		wg.Go(func() {
			if err := send(number); err != nil {
				d.Error(err)
			}
		})
	}
	wg.Wait()
	var all []float64
	testbed.Eventually(d, func() bool {
		mu.Lock()
		defer mu.Unlock()
		all = all[:0]
		for _, delay := range delays {
			all = append(all, delay)
		}
		return len(all) == n
	}, "every prompt to run")
	return percentile(all, 50), percentile(all, 99)
}

// BenchmarkPool measures the time from a prompt to its handler, beside a JetStream work queue. The queue runs a message
// at most once, as a pool does, only if it has its acknowledgement confirmed first.
func BenchmarkPool(b *testing.B) {
	d := deploy(b, "")
	defer d.stop()
	worker, _ := d.start("worker")
	worker.Await("took its share")
	ctx := b.Context()
	p50, p99 := d.toHandler(func(number int) error {
		_, err := d.client.Prompt(ctx, fmt.Sprint("s", number%promptsPerSecond), client.Prompt{Text: strconv.Itoa(number)})
		return err
	}, d.replica)

	_, err := d.st.JS.CreateStream(ctx, jetstream.StreamConfig{Name: "bare", Subjects: []string{"bare"}, Retention: jetstream.WorkQueuePolicy})
	d.check(err)
	for _, confirm := range []bool{false, true} {
		bare50, bare99 := d.toHandler(func(number int) error {
			_, err := d.st.JS.Publish(ctx, "bare", []byte(strconv.Itoa(number)))
			return err
		}, func(handle func(string)) func() {
			js, err := jetstream.New(testbed.Connect(d, d.url))
			d.check(err)
			queue, err := js.CreateOrUpdateConsumer(ctx, "bare", jetstream.ConsumerConfig{Durable: "pool"})
			d.check(err)
			consuming, err := queue.Consume(func(m jetstream.Msg) {
				if confirm && m.DoubleAck(ctx) != nil {
					return
				}
				handle(string(m.Data()))
				_ = m.Ack() // it fails if the message has been acknowledged
			})
			d.check(err)
			return func() {
				consuming.Drain()
				<-consuming.Closed()
			}
		})
		if confirm {
			report("Prompt to handler, p50", p50, "ms", "work queue, acknowledged first", bare50, "")
			continue
		}
		report("Prompt to handler, p50", p50, "ms", "work queue", bare50, "<= 3x")
		report("Prompt to handler, p99", p99, "ms", "work queue", bare99, "50 ms")
	}
}

// BenchmarkNewReplica measures how soon a new replica runs a prompt, with no history and after many finished sessions,
// and counts the consumers that those leave.
func BenchmarkNewReplica(b *testing.B) {
	d := deploy(b, "")
	defer d.stop()
	worker, _ := d.start("worker")
	worker.Await("took its share")
	ctx := b.Context()
	firstPrompt := func() float64 {
		_, err := d.client.Prompt(ctx, "waits", client.Prompt{Text: "go"})
		d.check(err)
		d.check(d.client.Await(ctx, "waits"))
		ran, start := make(chan time.Duration, 1), time.Now()
		defer d.replica(func(string) { ran <- time.Since(start) })()
		return milliseconds(<-ran)
	}
	consumers := func() (n int) {
		for _, stream := range d.st.Streams() {
			info, err := d.st.Info(ctx, stream)
			d.check(err)
			n += info.State.Consumers
		}
		return n
	}
	empty, before := median(5, firstPrompt), consumers()

	const turn = `{"type":"prompt.sent","eventId":"p","turnId":"p","payload":{"text":"go"}}
{"type":"turn.claimed","eventId":"c","turnId":"p","epoch":"e"}
{"type":"turn.completed","eventId":"end","turnId":"p","epoch":"e"}`
	finished := scaled(100_000)
	for i := range finished {
		_, err := d.st.Append(ctx, fmt.Sprint("s", i), "", []byte(turn))
		d.check(err)
		if i%5000 == 4999 { // so that the last wait is short
			d.check(d.client.Await(ctx, fmt.Sprint("s", i-2500)))
		}
	}
	testbed.Eventually(b, func() bool {
		info, err := d.st.Info(ctx, d.st.Sessions.Stream)
		return err == nil && info.State.Msgs > uint64(finished)
	}, "the sessions to be listed")
	report(fmt.Sprintf("A new replica's first prompt, after %d finished sessions", finished), median(5, firstPrompt), "ms", "with none", empty, "200 ms")
	report("Consumers that those idle sessions add", float64(consumers()-before), "", "", 0, "0")
}

// BenchmarkDeadReplica measures how long after the end of a dead replica's lease its session's next prompt runs.
func BenchmarkDeadReplica(b *testing.B) {
	const lease = time.Second
	d := deploy(b, "")
	defer d.stop()
	worker, _ := d.start("worker")
	worker.Await("took its share")
	ctx, runs := b.Context(), 0
	delay := median(5, func() float64 {
		runs++
		session := fmt.Sprint("s", runs)
		for range 2 {
			_, err := d.client.Prompt(ctx, session, client.Prompt{Text: "go"})
			d.check(err)
		}
		claim, err := pool.Take(ctx, d.st, pool.Options{Scope: subjects.Scope{Sessions: []string{session}}, Lease: lease}) // and says no more
		d.check(err)
		logged, err := eventlog.At(ctx, d.st, claim.Seq)
		d.check(err)
		ran := make(chan time.Duration, 1)
		defer d.replica(func(string) { ran <- time.Since(logged.Time) - lease })()
		return milliseconds(<-ran)
	})
	report("From the end of a dead replica's lease to the next prompt", delay, "ms", "", 0, "1 s")
}
