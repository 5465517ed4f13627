package projection_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

func latest(s projection.State, role string) *projection.Part {
	for _, part := range slices.Backward(s.Messages) {
		if part.Type == projection.PartText && part.Role == role && part.SubagentID == "" && part.State != projection.Retracted &&
			(role == "user" || part.Text != "" || part.TextFrom > 0) {
			return &part
		}
	}
	return nil
}

// checkScreen holds what a head promises to a reader who has nothing else.
func checkScreen(t testing.TB, head, whole projection.State) {
	t.Helper()
	for role, least := range map[string]int{"user": 16 << 10, "assistant": 8 << 10} {
		got, want := latest(head, role), latest(whole, role)
		switch {
		case want == nil && got == nil:
		case want == nil || got == nil || got.Order != want.Order:
			t.Fatalf("after event %d the latest %s message is %.200s in the head, want %.200s", whole.Hydration.EventCount, role, jsonx.Must(got), jsonx.Must(want))
		case got.Text != want.Text[got.TextFrom:] || len(got.Text) < min(least, len(want.Text)):
			t.Fatalf("after event %d the head has %d bytes from %d of the latest %s message, of %d", whole.Hydration.EventCount, len(got.Text), got.TextFrom, role, len(want.Text))
		}
	}
	for _, part := range head.Messages {
		if part.Type == projection.PartTool && !slices.ContainsFunc(head.Tools, func(tool projection.Tool) bool { return tool.Order == part.Order }) {
			t.Fatalf("the tool part %d has no row in the head", part.Order)
		}
	}
}

// checkFull holds that a head has the newest messages with no gap, and either all of them or no room to speak of.
func checkFull(t testing.TB, stored *archive, whole projection.State) {
	t.Helper()
	head := stored.headState(t)
	for _, part := range slices.Backward(whole.Messages) {
		if !slices.ContainsFunc(head.Messages, func(p projection.Part) bool { return p.Order == part.Order }) {
			if size := len(stored.head.State) + len(stored.head.Fold); size+len(part.Text) < 42<<10 {
				t.Fatalf("a head of %d bytes has %d of %d messages, and lacks number %d", size, len(head.Messages), len(whole.Messages), part.Order)
			}
			return
		}
	}
}

func TestTheHeadOfEveryRecordingDrawsAScreen(t *testing.T) {
	for pattern, format := range map[string]string{"claude/*": "claude", "pi/*": "pi", "ag-ui/*": "agui", "runtime-event/*": "events"} {
		for _, file := range testbed.Recordings(t, pattern) {
			t.Run(format+"/"+filepath.Base(file), func(t *testing.T) {
				data, err := os.ReadFile(file)
				testbed.Check(t, err)
				var events []envelope.Event
				_, err = adapter.Convert(t.Context(), bytes.NewReader(data), adapter.SinkFunc(func(e *envelope.Event) error {
					events = append(events, e.Clone())
					return nil
				}), adapter.Options{Format: format})
				testbed.Check(t, err)
				// One fold commits often and restarts in mid-turn. The other takes the file in bulk.
				direct, often, bulk := projection.New(projection.Options{}), new(archive), new(archive)
				p, q := projection.NewArchived(often, projection.Options{}), projection.NewArchived(bulk, projection.Options{})
				for i := range events {
					for _, fold := range []*projection.Projector{direct, p, q} {
						testbed.Check(t, fold.Apply(&events[i]))
					}
					if i%100 == 99 {
						p = often.restart(t, p)
						checkScreen(t, often.headState(t), direct.State())
					}
				}
				whole := direct.State()
				for stored, fold := range map[*archive]*projection.Projector{often: p, bulk: q} {
					sameState(t, "joined", stored.state(t, fold), whole)
					if checkScreen(t, stored.headState(t), whole); whole.Runtime.Status != projection.Running {
						checkFull(t, stored, whole)
					}
				}
			})
		}
	}
}

func apply(t *testing.T, p *projection.Projector, lines ...string) {
	t.Helper()
	for _, line := range lines {
		testbed.Check(t, p.ApplyMessage(envelope.Message{Data: eventOf(t, line, uint64(p.Hydration().EventCount))}))
	}
}

func TestAHeadIsSmallWhileTextStreamsAndFullAfterwards(t *testing.T) {
	written, read := map[int]int{}, map[int]int{}
	for _, turns := range []int{100, 1500} {
		p, stored := flood(t, chatTurn, turns)
		apply(t, p, "turn.submitted turnId=last text=More status=running")
		p = stored.restart(t, p)
		stored.read, stored.written = 0, 0
		for range 300 {
			apply(t, p, "model.delta delta="+strings.Repeat("字", 30))
			if stored.save(t, p); len(stored.head.State)+len(stored.head.Fold) > 18<<10 {
				t.Fatalf("the head has %d bytes while text streams", len(stored.head.State)+len(stored.head.Fold))
			}
		}
		if written[turns] = stored.written; stored.read > 0 {
			t.Errorf("the commits read %d pages", stored.read)
		}
		apply(t, p, "turn.completed")
		stored.save(t, p)
		read[turns] = stored.read
		whole := stored.state(t, p)
		checkScreen(t, stored.headState(t), whole)
		checkFull(t, stored, whole)
		if reply := latest(stored.headState(t), "assistant"); reply.TextFrom != 0 {
			t.Errorf("a full head has the reply only from byte %d", reply.TextFrom)
		}
	}
	if written[1500] > written[100]*11/10 || read[1500] > read[100]+1 {
		t.Errorf("the same reply wrote %v bytes and read %v pages, by the length of the session", written, read)
	}
}

func TestAHeadKeepsOpenWorkAndTheLatestMessagesThroughALongTurn(t *testing.T) {
	stored := new(archive)
	p := projection.NewArchived(stored, projection.Options{})
	apply(t, p, "turn.submitted text=Go status=running", "model.completed text=Starting continues=true")
	for i := range 4 {
		input := strings.Repeat("x", 2000)
		apply(t, p, fmt.Sprintf("tool.started toolCallId=open%d input=%s", i, input), fmt.Sprintf("action.required actionId=q%d toolCallId=open%[1]d input=%s", i, input[:1000]))
	}
	apply(t, p, "action.required actionId=large input="+strings.Repeat("y", 9000))
	for i := range 4 {
		apply(t, p, fmt.Sprint("action.resolved actionId=q", i))
	}
	for i := range 300 {
		apply(t, p, fmt.Sprint("tool.started toolCallId=c", i), fmt.Sprint("tool.result output=ok toolCallId=c", i))
		if i%7 == 0 {
			p = stored.restart(t, p)
		}
	}
	whole := stored.state(t, p)
	head := stored.headState(t)
	checkScreen(t, head, whole)
	if got, want := jsonx.Must(head.ReadModel), jsonx.Must(whole.ReadModel); !bytes.Equal(got, want) {
		t.Errorf("the head has %d open calls and %d pending actions", len(head.ReadModel.Threads[0].ToolCalls), len(head.ReadModel.PendingActions))
	}
}

func TestAfterARewindTheHeadHasTheMessagesBeforeIt(t *testing.T) {
	p, stored := flood(t, chatTurn, 400)
	p = stored.restart(t, p)
	rewindTo(t, p, "p200", "")
	whole := stored.state(t, p)
	checkScreen(t, stored.headState(t), whole)
	checkFull(t, stored, whole)
	rewindTo(t, p, "p100", "Again")
	apply(t, p, "turn.started")
	whole = stored.state(t, p)
	checkScreen(t, stored.headState(t), whole)
}

func TestAReplyOfEscapesStillFitsAHead(t *testing.T) {
	stored := new(archive)
	p := projection.NewArchived(stored, projection.Options{})
	apply(t, p, "turn.submitted text=Go status=running", `model.delta delta="`+strings.Repeat(`\u0001`, 20_000)+`"`)
	whole := stored.state(t, p)
	checkScreen(t, stored.headState(t), whole)
}
