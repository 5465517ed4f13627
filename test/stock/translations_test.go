package stock_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/web/chat"
	"github.com/agentfold/agentfold/projection"
)

// bench joins a projector to a translation, with no server between them.
type bench struct {
	t         *testing.T
	projector *projection.Projector
	feed      *projection.Feed
	chat      *chat.Conversation
	writer    interface{ Write() (bool, error) }
	events    int
	frames    []string
	stored    map[string]json.RawMessage // by ref
}

func newBench(t *testing.T) *bench {
	return &bench{t: t, projector: projection.New(projection.Options{})}
}

func (b *bench) fold(eventType, toolCallID, payload string) {
	b.events++
	e := envelope.Event{EventID: fmt.Sprint(b.events), Type: eventType, ToolCallID: toolCallID, Payload: json.RawMessage(payload)}
	testbed.Check(b.t, b.projector.Apply(&e))
}

func (b *bench) attach(protocol string) {
	b.chat, b.feed = chat.New(new(b.projector.State())), b.projector.Feed()
	out := &chat.Output{
		Fetch: func(ref string) (json.RawMessage, error) { return b.stored[ref], nil },
		Send:  func(frame []byte) error { b.frames = append(b.frames, string(frame)); return nil },
	}
	if b.writer = chat.NewAISDKWriter(b.chat, new(chat.Plan), true, out); protocol == "agui" {
		b.writer = chat.NewAGUIWriter(b.chat, new(chat.Plan), out)
	}
}

// write returns the frames for what was folded since the last call.
func (b *bench) write() string {
	if patch := b.feed.Next(); patch != nil {
		b.chat.Apply(patch)
	}
	b.frames = b.frames[:0]
	_, err := b.writer.Write()
	testbed.Check(b.t, err)
	return strings.Join(b.frames, "\n")
}

func TestDeltaCostsTheSameInALongSession(t *testing.T) {
	for _, protocol := range protocols {
		cost := func(turns int) (allocations float64, sent string) {
			b := newBench(t)
			for range turns {
				b.fold(envelope.TurnStarted, "", `{}`)
				b.fold(envelope.ToolStarted, "t", `{"name":"ls","input":{}}`)
				b.fold(envelope.ToolResult, "t", `{"output":"a"}`)
				b.fold(envelope.TurnCompleted, "", `{}`)
			}
			b.fold(envelope.TurnStarted, "", `{}`)
			b.fold(envelope.ModelDelta, "", `{"delta":"`+strings.Repeat("x", 100*turns)+`"}`)
			b.attach(protocol)
			b.write()
			b.events = 1e6 // ids of one length
			allocations = testing.AllocsPerRun(200, func() {
				b.fold(envelope.ModelDelta, "", `{"delta":"word"}`)
				sent = b.write()
			})
			return allocations, sent
		}
		short, _ := cost(1)
		if long, sent := cost(1000); long > short+5 || len(sent) > 80 || !strings.Contains(sent, `"word"`) {
			t.Errorf("%s: %v allocations after one turn, and %v after a thousand, to send %.200s", protocol, short, long, sent)
		}
	}
}

// A rebuild, or a log that was restored, gives a watcher a new snapshot in mid-reply.
func TestStartingOverRepeatsNothing(t *testing.T) {
	for protocol, want := range map[string]string{
		"agui": `{"type":"TEXT_MESSAGE_END","messageId":"ID"}
{"type":"MESSAGES_SNAPSHOT","messages":[{"id":"ID","role":"assistant","content":"Hello"}],"metadata":{"@ag-ui/client":{"authoritativeActivityTypes":null}}}
{"type":"TEXT_MESSAGE_START","messageId":"ID","role":"assistant"}`,
		"aisdk": `{"type":"reset-step"}
{"type":"text-start","id":"ID"}
{"type":"text-delta","id":"ID","delta":"Hello"}`,
	} {
		b := newBench(t)
		b.fold(envelope.TurnStarted, "", `{}`)
		b.fold(envelope.ModelDelta, "", `{"delta":"Hel"}`)
		b.attach(protocol)
		b.write()
		b.fold(envelope.ModelDelta, "", `{"delta":"lo"}`)
		b.feed.Next()
		b.chat.Reset(new(b.projector.State()))
		if got := regexp.MustCompile(`part~\d+`).ReplaceAllString(b.write(), "ID"); got != want {
			t.Errorf("%s sent\n%s\nand not\n%s", protocol, got, want)
		}
		if b.fold(envelope.TurnCompleted, "", `{}`); !strings.Contains(strings.ToLower(b.write()), "finish") {
			t.Errorf("%s no longer follows its turn: %q", protocol, b.frames)
		}
	}
}

func TestValueThatIsGoneOrTooLargeIsAPreview(t *testing.T) {
	for _, protocol := range protocols {
		for _, stored := range []string{"", `"` + strings.Repeat("x", 1<<20) + `"`} {
			b := newBench(t)
			b.fold(envelope.TurnStarted, "", `{}`)
			b.fold(envelope.ToolResult, "t", `{"output":"`+strings.Repeat("x", 3000)+`"}`)
			ref := b.projector.State().Tools[0].OutputRef
			b.stored = map[string]json.RawMessage{ref: json.RawMessage(stored)}
			b.attach(protocol)
			if sent := b.write(); len(sent) > 2000 || !strings.Contains(sent, "preview") || !strings.Contains(sent, ref) {
				t.Errorf("%s sent %d bytes: %.300s", protocol, len(sent), sent)
			}
		}
	}
}
