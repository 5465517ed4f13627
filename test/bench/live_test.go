package bench

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentfold/agentfold/internal/testkit/testbed"
)

// The live load: each session streams 50 tokens a second, of 7 bytes each, to one SSE viewer.
const (
	tokensPerTool = 200
	tokensPerTurn = 1000
	warmUp        = 2 * time.Second
	// A load is carried if every token arrives, and 99% of them within these times, in milliseconds.
	viewerLimit, headLimit = 250, 1000
	// watchedHeads is a sample, because a reader of all heads would be a load of its own.
	watchedHeads = 40
)

var sessionsFlag = flag.Int("sessions", 0, "makes BenchmarkCapacity try only this many sessions")

// liveRun is one load, and what came of it.
type liveRun struct {
	sessions, tokens int
	start            atomic.Pointer[time.Time]
	received         atomic.Int64 // bytes, by all viewers
	overdue          atomic.Int64 // tokens that reached their viewer after viewerLimit
	offered          int          // tokens, of each session

	mu                  sync.Mutex
	viewer, head, first []float64 // delays in milliseconds, of every token; first has those that begin a reply
	lost                bool
	cpu, logBytes       float64 // for a token
}

// due spreads the sessions' tokens evenly over time.
func (r *liveRun) due(session, token int) time.Duration {
	return time.Duration(token)*eventGap + time.Duration(session)*eventGap/time.Duration(r.sessions)
}

// place is a token's number in its turn. The sessions are at different places, so that their turns do not end together.
func place(session, token int) int { return (token + session*37) % tokensPerTurn }

// reader returns a function that notes the tokens in what a viewer or a watcher has read, and reports whether all have come.
// A token is "~" and its number. A viewer must get each; a head may have dropped earlier ones.
func (r *liveRun) reader(session int, into *[]float64) (saw func([]byte) bool) {
	var first []float64
	delays := make([]float64, 0, r.tokens)
	next := 0
	return func(data []byte) bool {
		had := next
		for _, rest, found := bytes.Cut(data, []byte("~")); found && len(rest) >= 6; _, rest, found = bytes.Cut(rest, []byte("~")) {
			if n, err := strconv.Atoi(string(rest[:6])); err == nil && (n == next || n > next && into == &r.head) {
				next = n + 1
			}
		}
		if had == next {
			return next == r.tokens
		}
		now := time.Since(*r.start.Load())
		for token := max(had, int(warmUp/eventGap)); token < next; token++ {
			delay := milliseconds(now - r.due(session, token))
			if delays = append(delays, delay); into != &r.viewer {
				continue
			}
			if delay > viewerLimit {
				r.overdue.Add(1)
			}
			if place(session, token) == 0 {
				first = append(first, delay)
			}
		}
		if next == r.tokens {
			r.mu.Lock()
			defer r.mu.Unlock()
			*into, r.first = append(*into, delays...), append(r.first, first...)
		}
		return next == r.tokens
	}
}

// runLive offers the live load for some time. A token's delay counts from when it was due, so a stalled publisher shows.
func runLive(b *testing.B, name string, start newSystem, sessions int, length time.Duration) *liveRun {
	r := &liveRun{sessions: sessions, tokens: int((warmUp + length) / eventGap)}
	r.viewer = make([]float64, 0, sessions*r.tokens)  // growing it at the end of a long run would look like late tokens
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the pauses of this process would count against every system
	system := start(b, sessions)
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	var readers sync.WaitGroup
	for i := range sessions {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, system.streamURL(i), nil)
		testbed.Check(b, err)
		body, saw := openStream(b, request, &r.received), r.reader(i, &r.viewer)
		readers.Go(func() {
			defer body.Close()
			lines := bufio.NewScanner(body)
			for lines.Buffer(nil, 1<<20); lines.Scan() && !saw(lines.Bytes()); {
			}
		})
		system.turn(i)
		if system.watchHead != nil && i%max(sessions/watchedHeads, 1) == 0 {
			watch, done := context.WithCancel(ctx)
			saw := r.reader(i, &r.head)
			readers.Go(func() {
				defer done()
				system.watchHead(watch, i, func(head []byte) {
					if saw(head) {
						done()
					}
				})
			})
		}
	}
	before := cpuTimes(b, system.processes)
	if r.offer(system); r.offered < r.tokens {
		cancel()
		readers.Wait()
		system.stop()
		fmt.Printf("%s, %d sessions: too late after %v\n", name, sessions, time.Duration(r.offered)*eventGap)
		return &liveRun{lost: true}
	}
	late := time.AfterFunc(3*time.Second, cancel)
	readers.Wait()
	r.lost = !late.Stop() || len(r.viewer) != sessions*int(length/eventGap)

	if system.logBytes != nil {
		r.logBytes = float64(system.logBytes()) / float64(sessions*r.tokens)
	}
	var cpu []string
	for i, used := range cpuTimes(b, system.processes) {
		each := float64((used - before[i]).Microseconds()) / float64(sessions*r.tokens)
		r.cpu, cpu = r.cpu+each, append(cpu, fmt.Sprintf("%.1f", each))
	}
	system.stop()
	fmt.Printf("%s, %d sessions, %v: p99 %.0f ms to a viewer, %.0f ms to the head, %.0f ms for a first token; %v µs and %.0f B a token; all arrived: %v\n",
		name, sessions, length, p99(r.viewer), p99(r.head), p99(r.first), cpu, r.logBytes, !r.lost)
	return r
}

// cpuTimes returns the time that each process has run so far, in user and kernel mode.
func cpuTimes(b *testing.B, processes []*testbed.Process) (times []time.Duration) {
	const tick, userField = 10 * time.Millisecond, 13 // see proc(5)
	for _, p := range processes {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Cmd.Process.Pid))
		testbed.Check(b, err)
		var user, system time.Duration
		testbed.Check(b, errorOf(fmt.Sscan(string(bytes.Join(bytes.Fields(stat)[userField:], []byte(" "))), &user, &system)))
		times = append(times, (user+system)*tick)
	}
	return times
}

// offer gives up once it is so far behind, or so many tokens were late, that the load cannot count as carried.
func (r *liveRun) offer(system *liveSystem) {
	start := time.Now()
	r.start.Store(&start)
	for ; r.offered < r.tokens && r.overdue.Load() <= int64(r.sessions*r.tokens/100); r.offered++ {
		token := r.offered
		text := fmt.Sprintf("~%06d", token)
		for i := range r.sessions {
			if early := r.due(i, token) - time.Since(start); early > 0 {
				time.Sleep(early)
			} else if early < -3*time.Second {
				return
			}
			if at := place(i, token); at == 0 {
				system.turn(i)
			} else if at%tokensPerTool == 0 {
				system.tool(i)
			}
			system.token(i, text)
		}
	}
}

func p99(delays []float64) float64 {
	if len(delays) == 0 {
		return math.NaN()
	}
	return percentile(slices.Clone(delays), 99)
}

func (r *liveRun) carried() bool {
	return !r.lost && p99(r.viewer) <= viewerLimit && (len(r.head) == 0 || p99(r.head) <= headLimit)
}

// capacity returns the most sessions, in steps of 100, that a system carries for a minute. Short runs find where to look.
func capacity(b *testing.B, name string, start newSystem) float64 {
	const step = 100
	carries := func(sessions, seconds int) bool {
		return runLive(b, name, start, sessions, time.Duration(scaled(seconds))*time.Second).carried()
	}
	if *sessionsFlag > 0 {
		return map[bool]float64{true: float64(*sessionsFlag)}[carries(*sessionsFlag, 60)]
	}
	low, high := 0, 4*step
	for carries(high, 4) {
		high *= 2
	}
	for high += high / 2; high-low > step; {
		if middle := (low + high) / 2 / step * step; carries(middle, 60) {
			low = middle
		} else {
			high = middle
		}
	}
	return float64(low)
}

func hasCentrifugo() bool {
	_, err := exec.LookPath("centrifugo")
	return err == nil
}

func BenchmarkCapacity(b *testing.B) {
	var baseline float64
	b.Run("Centrifugo", func(b *testing.B) {
		if !hasCentrifugo() {
			b.Skip("centrifugo is not on the PATH")
		}
		baseline = capacity(b, "Centrifugo", centrifugoSystem)
	})
	b.Run("stock", func(b *testing.B) {
		report("Live sessions, stock nats-server", capacity(b, "stock", stock(goText)), "sessions", "Centrifugo", baseline, ">= 2x")
	})
	b.Run("serve", func(b *testing.B) {
		report("Live sessions, serve with an fsync for every write", capacity(b, "serve", serveSystem), "sessions", "Centrifugo", baseline, ">= 1x")
	})
	b.Run("unpacked", func(b *testing.B) {
		report("Live sessions, one token a message", capacity(b, "one token a message", stock(tokenPerMessage)), "sessions", "Centrifugo", baseline, "")
	})
	b.Run("HTTP", func(b *testing.B) {
		report("Live sessions, an event for each token over HTTP", capacity(b, "HTTP", stock(overHTTP)), "sessions", "Centrifugo", baseline, "")
	})
}

func BenchmarkLive(b *testing.B) {
	const sessions = 200
	length, baseline := time.Duration(scaled(30))*time.Second, new(liveRun)
	if hasCentrifugo() {
		baseline = runLive(b, "Centrifugo", centrifugoSystem, sessions, length)
	}
	r := runLive(b, "stock", stock(goText), sessions, length)
	if r.lost || baseline.lost {
		b.Fatal("not every token arrived")
	}
	report("200 live sessions: CPU for a token", r.cpu, "µs", "Centrifugo", baseline.cpu, "<= 2x")
	report("  p99 to a viewer", p99(r.viewer), "ms", "", 0, "<= 50 ms")
	report("  p99 to the head", p99(r.head), "ms", "", 0, "<= 250 ms")
	report("  p99 for a reply's first token", p99(r.first), "ms", "", 0, "<= 25 ms")
	report("  bytes to a viewer for a token", float64(r.received.Load())/float64(sessions*r.tokens), "B", "Centrifugo", float64(baseline.received.Load())/float64(sessions*r.tokens), "")
	report("  log for a token", r.logBytes, "B", "", 0, "<= 75 B")
	for name, drive := range map[string]driver{"reasoning": goReasoning, "one token a message": tokenPerMessage, "HTTP": overHTTP} {
		other := runLive(b, name, stock(drive), sessions, length)
		if other.lost {
			b.Fatalf("%s: not every token arrived", name)
		}
		report("200 live sessions, "+name+": CPU for a token", other.cpu, "µs", "Centrifugo", baseline.cpu, "")
	}
}
