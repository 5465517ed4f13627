package projection_test

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/eventgen"
	"github.com/agentfold/agentfold/projection"
)

// floods are sessions that grow in one way only. Each gives the events of its step i.
var floods = []struct {
	name  string
	steps int
	step  func(i int) string
}{
	{"tool calls", 100_000, func(i int) string {
		return fmt.Sprintf(`{"eventId":"s%d","type":"tool.started","toolCallId":"t%[1]d","payload":{"name":"Read"}}
{"eventId":"r%[1]d","type":"tool.result","toolCallId":"t%[1]d","payload":{"output":"ok"}}`, i)
	}},
	{"open tool calls", 10_000, func(i int) string {
		return fmt.Sprintf(`{"eventId":"s%d","type":"tool.started","toolCallId":"t%[1]d"}
{"eventId":"m%[1]d","type":"model.completed","payload":{"text":"a"}}`, i)
	}},
	{"pending actions", 10_000, func(i int) string {
		return fmt.Sprintf(`{"eventId":"a%d","epoch":%[1]d,"type":"action.required","actionId":"q%[1]d","payload":{"durable":true}}
{"eventId":"c%[1]d","type":"turn.completed"}`, i)
	}},
	{"epochs", 10_000, func(i int) string {
		return fmt.Sprintf(`{"epoch":"e%d","sequence":1,"type":"model.delta","payload":{"delta":"a"}}`, i)
	}},
	{"invalid events", 100_000, func(i int) string { return fmt.Sprintf(`{"eventId":"i%d","timestamp":"%[1]d"}`, i) }},
	{"runtimes", 10_000, func(i int) string {
		return fmt.Sprintf(`{"runtimeId":"r%d","sequence":1,"type":"lease.renewed"}
{"runtimeId":"r%[1]d","sequence":2,"type":"model.completed","payload":{"text":"a"}}`, i)
	}},
	{"holes", 40_000, func(i int) string { // the last 1,000 only wait, and must not be half of the smaller run
		return fmt.Sprintf(`{"sequence":%d,"type":"model.delta","payload":{"delta":"a few more words "}}`, 2*i+2)
	}},
	{"deltas", 1_000_000, func(i int) string {
		return fmt.Sprintf(`{"sequence":%d,"type":"model.delta","payload":{"delta":"abcd"}}`, i+1)
	}},
}

// flood folds some steps, with a save after every hundred, and returns the bytes that it stored.
func flood(t testing.TB, step func(int) string, steps int) (*projection.Projector, *archive) {
	stored := new(archive)
	p := projection.NewArchived(stored, projection.Options{})
	for i := range steps {
		if err := p.ApplyMessage(envelope.Message{Seq: uint64(i + 1), Time: eventgen.Start, Data: []byte(step(i))}); err != nil {
			t.Fatal(err)
		}
		if i%100 == 99 {
			stored.save(t, p) // which also holds the head to its limit
		}
	}
	return p, stored
}

// The counts here do not depend on the machine. BenchmarkFlood has the times.
func TestTenTimesTheEventsCostTenTimesAsMuch(t *testing.T) {
	for _, f := range floods {
		t.Run(f.name, func(t *testing.T) {
			cost := func(steps int) (allocated, written float64) {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				_, stored := flood(t, f.step, steps)
				runtime.ReadMemStats(&after)
				return float64(after.TotalAlloc - before.TotalAlloc), float64(stored.written)
			}
			allocated, written := cost(f.steps / 10)
			moreAllocated, moreWritten := cost(f.steps)
			if moreAllocated > 13*allocated || moreWritten > 12*written {
				t.Errorf("it allocated %.1f times and wrote %.1f times as much", moreAllocated/allocated, moreWritten/written)
			}
		})
	}
}

func BenchmarkFlood(b *testing.B) {
	for _, f := range floods {
		for _, steps := range []int{f.steps / 10, f.steps} {
			b.Run(fmt.Sprint(f.name, "/", steps), func(b *testing.B) {
				for b.Loop() {
					flood(b, f.step, steps)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*steps), "ns/step")
			})
		}
	}
}

func TestAThousandWaitingEventsGiveTheirHoleUp(t *testing.T) {
	step := func(i int) string {
		return fmt.Sprintf(`{"sequence":%d,"type":"model.delta","payload":{"delta":"a"}}`, i+2)
	}
	if p, _ := flood(t, step, 999); p.Hydration().Status != projection.Repairing {
		t.Errorf("after 999: %+v", p.Hydration())
	}
	p, stored := flood(t, step, 1000)
	if s := stored.state(t, p); s.Hydration.Status != projection.Degraded || len(s.Messages[0].Text) != 1000 || s.Diagnostics[0].Code != "sequence_gap" {
		t.Errorf("after 1,000: %+v", s.Hydration)
	}
}

func TestASmallStateIsWholeAndNoRowBreaksTheHead(t *testing.T) {
	fold := func(events ...string) (projection.State, *archive) {
		p, stored := flood(t, func(i int) string { return events[i] }, len(events))
		return stored.state(t, stored.restart(t, p)), stored
	}
	text := func(n int, unit string) string {
		return `{"eventId":"a","type":"model.delta","payload":{"delta":"` + strings.Repeat(unit, n) + `"}}`
	}
	if _, stored := fold(text(15_000, "a"), `{"sequence":9,"type":"runtime.notice","detail":"`+strings.Repeat("b", 90_000)+`"}`); !stored.head.Complete {
		t.Error("a state of 15,000 bytes is not whole in its head")
	}
	if s, _ := fold(text(14_000, `\u0001`)); len(s.Messages[0].Text) != 14_000 {
		t.Error("a text of escapes was cut")
	}
	request := `{"input":"` + strings.Repeat("字", 700_000) + `"}`
	s, _ := fold(`{"eventId":"a","type":"action.required","actionId":"q","payload":` + request + `}`)
	if string(s.ReadModel.PendingActions[0].Request) != request || s.Runtime.Status != projection.Waiting {
		t.Error("a large request is not kept whole")
	}
}

func TestALargeInputOrOutputIsAPreviewAndARef(t *testing.T) {
	fits, large := strings.Repeat("é", 1024), strings.Repeat("é", 1025)
	p, _ := flood(t, func(i int) string {
		return []string{
			`{"eventId":"a","type":"tool.started","toolCallId":"t","payload":{"input":"` + fits + `"}}`,
			`{"eventId":"b","type":"tool.result","toolCallId":"t","payload":{"output":"` + large + `"}}`,
		}[i]
	}, 2)
	tool := p.State().Tools[0]
	source, _ := p.Source(tool.OutputRef)
	if string(tool.Input) != `"`+fits+`"` || tool.InputRef != "" || tool.Output != nil || source == nil || source.Position.Seq != 2 ||
		!strings.HasPrefix(large, strings.TrimSuffix(tool.OutputPreview, "…")) || tool.OutputPreview == "" {
		t.Errorf("%+v from %+v", tool, source)
	}
}

func TestBytesCountsTextsOnlyWhenRowsAreSavedOrShed(t *testing.T) {
	const text = 1 << 20
	p := projection.NewArchived(new(archive), projection.Options{})
	apply(t, p, `{"eventId":"a","type":"model.delta","payload":{"delta":"a"}}`)
	before := p.Bytes()
	apply(t, p, `{"eventId":"b","type":"model.delta","payload":{"delta":"`+strings.Repeat("b", text/2)+`"}}`)
	if grown := p.Bytes() - before; grown > 4<<10 {
		t.Errorf("it grew by %d bytes, so it has looked into the rows", grown)
	}
	if p.Shed(text); p.Bytes() > text {
		t.Errorf("it counts %d bytes", p.Bytes())
	}
	apply(t, p, `{"eventId":"c","type":"action.required","actionId":"q","payload":{"input":"`+strings.Repeat("c", text/2)+`"}}`)
	if p.Shed(0); p.Bytes() < text/2 {
		t.Errorf("it counts %d bytes, although it keeps a larger request", p.Bytes())
	}
}

func TestAShedProjectorKeepsWhatAStreamingInputNeeds(t *testing.T) {
	p := projection.NewArchived(noPages{}, projection.Options{})
	long := strings.Repeat("x", 2*projection.PreviewBytes)
	for i := range 200 {
		apply(t, p, fmt.Sprintf(`{"eventId":"d%d","type":"tool.args","toolCallId":"t%[1]d","payload":{"delta":"{\"text\":\"%s"}}`, i, long))
		p.Shed(16 << 10)
		apply(t, p, fmt.Sprintf(`{"eventId":"w%d","type":"tool.args","toolCallId":"t%[1]d","payload":{"input":{"text":%q}}}`, i, long),
			fmt.Sprintf(`{"eventId":"r%d","type":"tool.result","toolCallId":"t%[1]d","payload":{"output":%q}}`, i, long))
		for n := range 40 { // small rows, which use the budget up
			apply(t, p, fmt.Sprintf(`{"eventId":"n%d.%d","type":"turn.completed","turnId":"n%[1]d.%[2]d"}`, i, n))
		}
	}
}

// noPages is the archive of a projector that is never saved.
type noPages struct{}

func (noPages) Page(int64) ([]byte, error) {
	return nil, errors.New("an event needs a row that was dropped")
}
func (noPages) Index(uint64) (map[int64][]byte, bool, error) { return nil, false, nil }
