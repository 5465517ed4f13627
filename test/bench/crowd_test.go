package bench

import (
	"bufio"
	"bytes"
	"context"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
)

const eventGap = 20 * time.Millisecond // 50 events a second in each session

// load is sessions that stream at a steady pace, and the times at which their events were published.
type load struct {
	*workload
	start time.Time
	sent  [][]atomic.Int64

	mu   sync.Mutex
	text []float64 // delays in milliseconds
}

// seen notes that a reader of a session, who had got to the event numbered from, now has those through count.
func (l *load) seen(session, from, count int) {
	now := time.Since(l.start)
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := max(from, len(l.events)/10); i < count; i++ { // the first tenth warms up
		if l.events[i].Type == envelope.ModelDelta {
			l.text = append(l.text, milliseconds(now-time.Duration(l.sent[session][i].Load())))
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

// countIn says how many of the session's events a frame brings its viewer to.
func countIn(frame []byte) (int, bool) {
	if n, ok := numberAfter(frame, `"latestSequence":`); ok {
		return n, true
	}
	n, ok := numberAfter(frame, ",")
	return n, ok && bytes.HasSuffix(frame, []byte("]\n"))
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
			body := openStream(d.B, request, new(atomic.Int64))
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

func BenchmarkCrowd(b *testing.B) {
	d := withWorker(deploy(b, ""))
	_, gateway := d.start("gateway")
	crowd := d.view(gateway, 1, 1000, scaled(400))
	report("One session with 1,000 viewers, p50", percentile(crowd.text, 50), "ms", "", 0, "")
	report("One session with 1,000 viewers, p99", percentile(crowd.text, 99), "ms", "", 0, "")
}
