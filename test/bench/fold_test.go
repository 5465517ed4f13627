package bench

import (
	"encoding/json"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/agentfold/agentfold/envelope"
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
