package bench

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/subjects"
)

const eventGap = 20 * time.Millisecond // 50 events a second in each session

// load is sessions that stream at a steady pace, and the times at which their events were published.
type load struct {
	*workload
	start    time.Time
	sent     [][]atomic.Int64
	received atomic.Int64 // bytes, by all viewers

	mu           sync.Mutex
	text, status []float64 // delays in milliseconds
}

// seen notes that a reader of a session, who had got to the event numbered from, now has those through count.
func (l *load) seen(session, from, count int) {
	now := time.Since(l.start)
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := max(from, len(l.events)/10); i < count; i++ { // the first tenth warms up
		delay := milliseconds(now - time.Duration(l.sent[session][i].Load()))
		switch l.events[i].Type {
		case envelope.ModelDelta:
			l.text = append(l.text, delay)
		case envelope.TurnStarted, envelope.TurnCompleted:
			l.status = append(l.status, delay)
		}
	}
}

// steadily publishes token streams at 50 events a second each. ready runs once the sessions are open.
func (d *deployment) steadily(sessions, events int, ready func(*load)) *load {
	l := &load{workload: newWorkload(sessions, tokenStream(events)), start: time.Now()}
	for range sessions {
		l.sent = append(l.sent, make([]atomic.Int64, events))
	}
	open := d.open(l.workload)
	if ready != nil {
		ready(l)
	}
	// Sessions start over three seconds, the length of a turn, so that their turns do not all end together.
	const stagger = 150
	ctx, start := d.Context(), time.Now()
	for round := range events + stagger {
		for session := range sessions {
			i := round - session*7%stagger
			if i < 0 || i >= events {
				continue
			}
			if due := time.Duration(round)*eventGap + time.Duration(session)*eventGap/time.Duration(sessions); due > time.Since(start) {
				time.Sleep(due - time.Since(start))
			}
			e := l.event(session, i)
			l.sent[session][i].Store(int64(time.Since(l.start)))
			if err := open[session].Publish(ctx, &e); err != nil {
				d.Fatal(err)
			}
		}
	}
	for _, s := range open {
		d.check(s.Flush(ctx))
	}
	return l
}

// numberAfter reads the digits that follow the last marker.
func numberAfter(data []byte, marker string) (int, bool) {
	at := bytes.LastIndex(data, []byte(marker))
	if at < 0 {
		return 0, false
	}
	rest := data[at+len(marker):]
	n, err := strconv.Atoi(string(rest[:max(bytes.IndexAny(rest, ",]}"), 0)]))
	return n, err == nil
}

// countIn says how many of the session's events a frame of either stream brings its viewer to. The first sequence is
// the lease's.
func countIn(frame []byte) (int, bool) {
	for _, marker := range []string{`"latestSequence":`, `"sequence":`} {
		if n, ok := numberAfter(frame, marker); ok {
			return n - 1, true
		}
	}
	n, ok := numberAfter(frame, ",")
	return n - 1, ok && bytes.HasSuffix(frame, []byte("]\n"))
}

// view runs a load with SSE viewers on each session.
func (d *deployment) view(base string, sessions, viewers, events int) *load {
	defer d.stop()
	ctx, cancel := context.WithTimeout(d.Context(), 5*time.Minute)
	defer cancel()
	var done sync.WaitGroup
	l := d.steadily(sessions, events, func(l *load) {
		for i := range sessions * viewers {
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+"/v1/sessions/"+sessionName(i%sessions)+"/stream", nil)
			d.check(err)
			body := openStream(d.B, request, &l.received)
			done.Go(func() {
				defer body.Close()
				frames := bufio.NewReaderSize(body, 64<<10)
				for had := 0; had < events; {
					frame, err := frames.ReadSlice('\n')
					if err != nil && len(frame) == 0 {
						d.Errorf("a viewer got %d of %d events: %v", had, events, err)
						return
					}
					if count, ok := countIn(frame); ok && count > had {
						l.seen(i%sessions, had, count)
						had = count
					}
				}
			})
		}
	})
	done.Wait()
	return l
}

// trials are several runs of one load. A single run's delays say more of the machine's moment than of the program.
type trials []*load

// alternate runs each of some loads three times, in turns.
func alternate(loads ...func() *load) []trials {
	all := make([]trials, len(loads))
	for range 3 {
		for i, run := range loads {
			all[i] = append(all[i], run())
		}
	}
	return all
}

// delay returns the median over the runs of a percentile.
func (t trials) delay(of func(*load) []float64, p int) float64 {
	var each []float64
	for _, l := range t {
		each = append(each, percentile(of(l), p))
	}
	return percentile(each, 50)
}

func ofText(l *load) []float64   { return l.text }
func ofStatus(l *load) []float64 { return l.status }

func BenchmarkViewers(b *testing.B) {
	events := scaled(600)
	viaRelay := func(sessions int) func() *load {
		return func() *load {
			d := deploy(b, "")
			return d.view(d.startRelay("sse"), sessions, 1, events)
		}
	}
	viaGateway := func(sessions int, worker bool) func() *load {
		return func() *load {
			d := deploy(b, "")
			if worker {
				d.start("worker")
			}
			_, gateway := d.start("gateway")
			return d.view(gateway, sessions, 1, events)
		}
	}
	compare := func(what string, ours, bare trials, p50, p99 string) {
		report(what+", p50", ours.delay(ofText, 50), "ms", "JetStream-to-SSE relay", bare.delay(ofText, 50), p50)
		report(what+", p99", ours.delay(ofText, 99), "ms", "JetStream-to-SSE relay", bare.delay(ofText, 99), p99)
	}
	full := alternate(viaRelay(200), viaGateway(200, true), viaGateway(200, false))
	compare("Publish to SSE viewer, 200 sessions", full[1], full[0], "<= 1.5x", "<= 2x")
	compare("  with no worker on these cores", full[2], full[0], "", "")
	half := alternate(viaRelay(100), viaGateway(100, true))
	compare("Publish to SSE viewer, 100 sessions", half[1], half[0], "", "")

	l := full[2][0] // with a worker, more deltas would share a frame
	lines := l.lines()
	raw := len(bytes.Join(append(lines[0], lines[1]...), nil))
	report("Bytes to a viewer, per event", float64(l.received.Load())/float64(l.total()), "B", "the raw events", float64(raw)/float64(2*events), "<= 0.33x")
}

func BenchmarkCrowd(b *testing.B) {
	d := withWorker(deploy(b, ""))
	_, gateway := d.start("gateway")
	crowd := d.view(gateway, 1, 1000, scaled(400))
	report("One session with 1,000 viewers, p50", percentile(crowd.text, 50), "ms", "", 0, "")
	report("One session with 1,000 viewers, p99", percentile(crowd.text, 99), "ms", "", 0, "")
}

func BenchmarkEmbeddedLatency(b *testing.B) {
	d, gateway := embedded(b)
	l := d.view(gateway, 200, 1, scaled(400))
	report("Embedded server, publish to SSE viewer, p50", percentile(l.text, 50), "ms", "", 0, "")
	report("Embedded server, publish to SSE viewer, p99", percentile(l.text, 99), "ms", "", 0, "")
	d, _ = embedded(b)
	l = d.watchHeads(200, scaled(400))
	report("Embedded server, text to head, p99", percentile(l.text, 99), "ms", "", 0, "")
	report("Embedded server, status to head, p99", percentile(l.status, 99), "ms", "", 0, "")
}

// watchHeads runs a load with a KV watcher on all heads.
func (d *deployment) watchHeads(sessions, events int) *load {
	defer d.stop()
	ctx, cancel := context.WithCancel(d.Context())
	defer cancel()
	var finished atomic.Int64
	watching := testbed.StoreAt(d, d.url)
	defer watching.Conn.Close()
	l := d.steadily(sessions, events, func(l *load) {
		had := make([]int, sessions)
		go func() {
			_ = watching.Snapshots.Watch(ctx, subjects.AllSessionKeys, func(key string, head []byte, _ uint64) error {
				session, _ := strconv.Atoi(strings.TrimPrefix(key, "session.s"))
				count, _ := numberAfter(head[:max(bytes.Index(head, []byte(`"duplicates"`)), 0)], `"eventCount":`)
				if count > had[session] {
					l.seen(session, had[session], count)
					if had[session] = count; count == events {
						finished.Add(1)
					}
				}
				return nil
			}, nil)
		}()
	})
	testbed.Eventually(d, func() bool { return finished.Load() == int64(sessions) }, "every head has all events")
	return l
}

func BenchmarkHeads(b *testing.B) {
	for _, sessions := range []int{200, 1000, 2000} {
		runs := alternate(func() *load {
			d := deploy(b, "")
			d.startRelay("kv")
			return d.watchHeads(sessions, scaled(600))
		}, func() *load { return withWorker(deploy(b, "")).watchHeads(sessions, scaled(600)) })
		bare, ours := runs[0], runs[1]
		report(fmt.Sprint("Text to head, p99, ", sessions, " sessions"), ours.delay(ofText, 99), "ms", "relay with no fold", bare.delay(ofText, 99), "<= 2x")
		report(fmt.Sprint("Status to head, p99, ", sessions, " sessions"), ours.delay(ofStatus, 99), "ms", "relay with no fold", bare.delay(ofStatus, 99), "<= 2x")
	}
}
