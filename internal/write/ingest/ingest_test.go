package ingest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/internal/write/ingest"
	"github.com/agentfold/agentfold/projection"
)

// samples are one turn in two formats, in which the agent says REPLY.
var samples = map[string]string{
	"claude": `{"type":"system","subtype":"init","model":"m"}
{"type":"stream_event","event":{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"REPLY <é>"}}}
{"type":"assistant","message":{"id":"m1","content":[{"type":"text","text":"REPLY <é>"}]}}
{"type":"result","subtype":"success","total_cost_usd":0.25}
`,
	"pi": `{"type":"agent_start"}
{"type":"turn_start"}
{"type":"message_update","assistantMessageEvent":{"type":"text_delta","contentIndex":0,"delta":"REPLY <é>"}}
{"type":"message_end","message":{"role":"assistant","content":[{"type":"text","text":"REPLY <é>"}],"stopReason":"stop","timestamp":1}}
{"type":"agent_end"}
`,
}

func lines(text string) []string { return slices.Collect(strings.Lines(text)) }

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func claudeOptions(lease time.Duration) ingest.Options {
	return ingest.Options{Options: adapter.Options{Format: "claude"}, Lease: lease}
}

func newEpoch(t *testing.T, log *ingesttest.Log, format, input string) {
	_, err := ingest.Run(t.Context(), strings.NewReader(input), log.Sink(), ingest.Options{Options: adapter.Options{Format: format}, NewEpoch: true})
	testbed.Check(t, err)
}

func TestANewEpoch(t *testing.T) {
	var log ingesttest.Log
	half := strings.Join(lines(samples["claude"])[:2], "")
	log.Add(t, adapter.Options{Format: "claude"}, half)
	same(t, "the epoch without the option", log.State().Runtime.Epoch, 0)
	newEpoch(t, &log, "pi", samples["pi"])
	ingesttest.Expect(t, log.State(), `
		turn interrupted
		assistant interrupted "REPLY <é>"
		turn completed
		assistant final "REPLY <é>"
		status completed`)
	first := log.Events[len(log.Events)-1].Epoch
	newEpoch(t, &log, "events", "")
	if state := log.State(); first.IsZero() || state.Runtime.Epoch != 2 || state.Runtime.EpochLabel == first {
		t.Errorf("after an empty input: %+v", state.Runtime)
	}

	log = ingesttest.Log{}
	newEpoch(t, &log, "events", `{"type":"model.completed","epoch":1,"sequence":1,"payload":{"text":"a"}}
{"type":"model.completed","epoch":2,"sequence":1,"payload":{"text":"b"}}
{"type":"model.completed","epoch":1,"sequence":2,"payload":{"text":"late"}}`)
	ingesttest.Expect(t, log.State(), "assistant final \"a\"\nassistant final \"b\"\nstatus completed")
}

func TestAnInputThatBreaksOffHasNoBadLastLine(t *testing.T) {
	var log ingesttest.Log
	input := io.MultiReader(strings.NewReader(samples["claude"][:len(samples["claude"])-10]), iotest.ErrReader(context.Canceled))
	result, err := ingest.Run(t.Context(), input, log.Sink(), claudeOptions(projection.DefaultLease))
	if !errors.Is(err, context.Canceled) || result.BadLines > 0 || log.State().Runtime.Status != projection.Stale {
		t.Errorf("%+v, %v:\n%s", result, err, ingesttest.Outline(log.State()))
	}
}

func TestTheWrongFormatOpensNoEpochAndTakesNoLease(t *testing.T) {
	var log ingesttest.Log
	options := claudeOptions(projection.DefaultLease)
	options.NewEpoch = true
	if _, err := ingest.Run(t.Context(), strings.NewReader(samples["pi"]), log.Sink(), options); err == nil || len(log.Events) > 0 {
		t.Errorf("%v, and %d events", err, len(log.Events))
	}
}

func TestARefusedEventsReplacementIsInTheSameNewEpoch(t *testing.T) {
	var log ingesttest.Log
	sink := adapter.SinkFunc(func(e *envelope.Event) error {
		if e.EventID == "large" {
			return fmt.Errorf("%w: too large", envelope.ErrInvalidEvent)
		}
		return log.Sink().Publish(t.Context(), e)
	})
	input := strings.NewReader(`{"type":"turn.started","eventId":"large","epoch":1}`)
	result, err := ingest.Run(t.Context(), input, sink, ingest.Options{NewEpoch: true})
	testbed.Check(t, err)
	same(t, "bad lines", result.BadLines, 1)
	same(t, "the epoch", log.State().Runtime.Epoch, 1)
}
