package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/state/sessions"
	"github.com/agentfold/agentfold/internal/storage/eventlog"
	"github.com/agentfold/agentfold/projection"
)

// plainEvent is what a program without agentfold would decode an event into.
type plainEvent struct {
	Type       string    `json:"type"`
	EventID    string    `json:"eventId"`
	RuntimeID  string    `json:"runtimeId"`
	TurnID     string    `json:"turnId"`
	ToolCallID string    `json:"toolCallId"`
	Epoch      string    `json:"epoch"`
	Sequence   int64     `json:"sequence"`
	Timestamp  time.Time `json:"timestamp"`
	Payload    struct {
		MessageID string          `json:"messageId"`
		Delta     string          `json:"delta"`
		Text      string          `json:"text"`
		Name      string          `json:"name"`
		Input     json.RawMessage `json:"input"`
		Output    json.RawMessage `json:"output"`
	} `json:"payload"`
}

// foldRate folds each kind of session of a workload some times over.
func foldRate(b *testing.B, w *workload, rounds int) float64 {
	lines := w.lines()
	return rate(2*rounds*len(w.events), func() {
		for i := range 2 * rounds {
			p := projection.New(projection.Options{})
			for seq, line := range lines[i%2] {
				_ = p.ApplyMessage(envelope.Message{Seq: uint64(seq + 1), Data: line}) // the count below would show it
			}
			if got := p.Hydration(); got.EventCount != int64(len(w.events)) {
				b.Fatalf("%+v", got)
			}
		}
	})
}

func BenchmarkFold(b *testing.B) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for _, c := range []struct {
		name, target string
		events       []envelope.Event
		rounds       int
	}{
		{"token streams", ">= 3x", tokenStream(2000), 50},
		{"Claude Code recordings", "", claudeRecordings(b), 5},
		{"16 KB tool results", "", toolHeavy(1000), 5},
	} {
		w := newWorkload(2, c.events)
		lines := w.lines()
		all := slices.Concat(lines[:]...)
		decode := func() float64 {
			return rate(c.rounds*len(all), func() {
				for range c.rounds {
					for _, line := range all {
						if err := json.Unmarshal(line, new(plainEvent)); err != nil {
							b.Fatal(err)
						}
					}
				}
			})
		}
		var ours, theirs []float64
		for range 9 { // in turns, so that a slow second of the machine falls on both
			ours, theirs = append(ours, foldRate(b, w, c.rounds)), append(theirs, decode())
		}
		report("Decode and fold, one core, "+c.name, percentile(ours, 50), "/s", "encoding/json, decoding only", percentile(theirs, 50), c.target)
	}
}

func BenchmarkLongSession(b *testing.B) {
	const (
		pack     = 100
		measured = 1000 // events, of each of several sessions' worth
		rounds   = 40
	)
	long := scaled(1_000_000)
	d := deploy(b, "")
	defer d.stop()
	lines := newWorkload(2, tokenStream(long+rounds*measured)).lines()[1] // UUIDs, which cost most
	// advance folds and commits some events as a worker does, and returns the time that each of the two took.
	advance := func(s *sessions.Writer, lines [][]byte, commitEvery int) (fold, commit time.Duration) {
		id := s.Head().SessionID
		for chunk := range slices.Chunk(lines, pack) {
			_, err := d.st.Append(b.Context(), id, "", bytes.Join(chunk, []byte("\n")))
			d.check(err)
		}
		messages := 0
		d.check(eventlog.Read(b.Context(), d.st, id, s.Coverage().Seq, func(m envelope.Message) (err error) {
			fold += timed(func() { err = s.Apply(b.Context(), m) })
			if messages++; err == nil && messages%commitEvery == 0 {
				commit += timed(func() { err = s.Commit(b.Context()) })
			}
			return err
		}))
		d.check(s.Commit(b.Context()))
		return fold, commit
	}
	grown := func(id string, events int) *sessions.Writer {
		s, err := sessions.Resume(b.Context(), d.st, id, sessions.Hooks{})
		d.check(err)
		advance(s, lines[:events], 5)
		return s
	}
	big := grown("long", long)
	var folds, commits [2][]float64
	for round := range rounds {
		for i, run := range []struct {
			s    *sessions.Writer
			from int
		}{{big, long + round*measured}, {grown(sessionName(round), 1000), 1000}} {
			fold, commit := advance(run.s, lines[run.from:run.from+measured], 1)
			folds[i], commits[i] = append(folds[i], fold.Seconds()*1e6/measured), append(commits[i], commit.Seconds()*1e6/(measured/pack))
		}
	}
	report("Fold, per event, after 1,000,000", percentile(folds[0], 50), "µs", "after 1,000", percentile(folds[1], 50), "<= 1.5x")
	report("Commit, after 1,000,000 events", percentile(commits[0], 50), "µs", "after 1,000", percentile(commits[1], 50), "<= 1.5x")

	grown("short", 1000)
	lines = nil
	runtime.GC()
	_, gateway := d.start("gateway")
	firstScreen := func(id string) float64 {
		return median(41, func() float64 {
			request, err := http.NewRequest(http.MethodGet, gateway+"/v1/sessions/"+id+"/stream", nil)
			d.check(err)
			start := time.Now()
			body := openStream(b, request, new(atomic.Int64))
			defer body.Close()
			for frames := bufio.NewReader(body); ; {
				line, err := frames.ReadString('\n')
				if d.check(err); strings.Contains(line, `"messages":[{`) {
					return milliseconds(time.Since(start))
				}
			}
		})
	}
	report("First screen, 1,000,000 events", firstScreen("long"), "ms", "1,000 events", firstScreen("short"), "<= 2x")
}
