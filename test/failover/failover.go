//go:build linux

package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/snapshot"
)

// delays knows when each event was handed to its publisher, and how long it then took to be in a stored head.
type delays struct {
	mu      sync.Mutex
	waiting [][]time.Time // by session
	done    []int64
	samples []time.Duration
}

func (d *delays) sent(session int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting[session] = append(d.waiting[session], time.Now())
}

func (d *delays) stored(msg *nats.Msg) {
	session, _ := strconv.Atoi(strings.TrimPrefix(msg.Subject, "heads."))
	cursor, _ := snapshot.ParseCursor(jsonx.Value(msg.Data).Object().Text("cursor"))
	d.mu.Lock()
	defer d.mu.Unlock()
	for ; d.done[session] < cursor.Count; d.done[session]++ {
		d.samples = append(d.samples, time.Since(d.waiting[session][0]))
		d.waiting[session] = d.waiting[session][1:]
	}
}

// during returns the sorted delays of the events that are stored from now until all that were sent during do are.
func (d *delays) during(t testing.TB, do func()) []time.Duration {
	d.mu.Lock()
	d.samples = nil
	d.mu.Unlock()
	do()
	end := time.Now()
	var samples []time.Duration
	testbed.Eventually(t, func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		samples = d.samples
		return len(samples) > 0 && !slices.ContainsFunc(d.waiting, func(sent []time.Time) bool { return len(sent) > 0 && sent[0].Before(end) })
	}, "every session to go on")
	return slices.Sorted(slices.Values(samples))
}

// publish sends each session's events at an even pace, with the sessions out of step, until ctx ends.
func publish(ctx context.Context, c *client.Client, d *delays) (err error) {
	publishers := make([]*client.Publisher, *active)
	for i := range publishers {
		if publishers[i], err = c.Publisher(strconv.Itoa(i)); err != nil {
			return err
		}
	}
	start := time.Now()
	for n := 0; retry.Sleep(ctx, time.Millisecond) == nil; {
		for due := int(time.Since(start).Seconds() * *rate * float64(*active)); n < due; n++ {
			d.sent(n % *active)
			event := envelope.Event{Type: envelope.ModelDelta, Sequence: int64(n / *active + 1), Payload: []byte(`{"delta":"a token "}`)}
			if err := publishers[n%*active].Publish(ctx, &event); err != nil {
				return err
			}
		}
	}
	return nil
}

func failover(t testing.TB) {
	cluster := testbed.Cluster(t, 3)
	st := cluster.Store()
	info, err := st.Info(t.Context(), st.Snapshots.Stream)
	testbed.Check(t, err)
	// Unlike a watcher, a republish has no recovery of its own that would count towards the result.
	info.Config.RePublish = &jetstream.RePublish{Source: "$KV." + st.Snapshots.Name + ".session.>", Destination: "heads.>"}
	_, err = st.JS.UpdateStream(t.Context(), info.Config)
	testbed.Check(t, err)
	d := &delays{waiting: make([][]time.Time, *active), done: make([]int64, *active)}
	_, err = testbed.Connect(t, cluster.URL).Subscribe("heads.>", d.stored)
	testbed.Check(t, err)

	startWorker := func() *testbed.Process {
		w := testbed.Start(t, cluster.Env(), "worker")
		w.Await("took its share")
		return w
	}
	workers := []*testbed.Process{startWorker(), startWorker(), startWorker()}
	c, err := client.New(testbed.Connect(t, cluster.URL), client.Config{})
	testbed.Check(t, err)
	go func() {
		if err := publish(t.Context(), c, d); t.Context().Err() == nil {
			t.Logf("publishing: %v", err)
		}
	}()

	fmt.Printf("\nFrom publishing to the stored head: 3 servers, 3 workers, %d sessions at %g events/s, %d trials\n", *active, *rate, *trials)
	fmt.Printf("%-36s %-8s %-8s %s\n", "", "median", "target", "longest, by trial")
	try := func(name, target string, window time.Duration, fail func(trial int) (mend func())) {
		var all []time.Duration
		var longest []string
		for trial := range *trials {
			d.during(t, func() { time.Sleep(3 * time.Second) })
			var mend func()
			samples := d.during(t, func() {
				mend = fail(trial)
				time.Sleep(window)
			})
			mend()
			all, longest = append(all, samples...), append(longest, samples[len(samples)-1].Round(10*time.Millisecond).String())
		}
		slices.Sort(all)
		fmt.Printf("%-36s %-8s %-8s %s\n", name, all[len(all)/2].Round(time.Millisecond), target, strings.Join(longest, "  "))
	}
	try("nothing fails", "", 3*time.Second, func(int) func() { return func() {} })
	try("a worker gets SIGTERM", "0.5s", 3*time.Second, func(trial int) func() {
		workers[trial%3].Stop()
		return func() { workers[trial%3] = startWorker() }
	})
	try("a worker gets kill -9", "3s", 4*time.Second, func(trial int) func() {
		workers[trial%3].Kill()
		return func() { workers[trial%3] = startWorker() }
	})
	try("the log's leader dies and stays dead", "10s", 12*time.Second, func(int) func() {
		node := cluster.Leader(st, st.NS.LogStream())
		node.Kill()
		return func() {
			node.Start()
			cluster.Settle(st)
		}
	})
}
