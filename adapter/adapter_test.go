package adapter_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// samples are one turn in each format, in which the agent says REPLY. Each starts as any other run could.
var samples = map[string]string{
	"events": `{"eventId":"1","type":"turn.started","sessionId":"elsewhere"}
{"eventId":"2","type":"model.delta","payload":{"delta":"REPLY <é>"}}
{"seq":1,"transient":true,"instanceId":"i","type":"status_line","payload":{"n":1.5e-7}}
{"eventId":"3","type":"turn.completed"}
`,
	"claude": `{"type":"system","subtype":"init","model":"m"}
{"type":"stream_event","event":{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"REPLY <é>"}}}
{"type":"assistant","message":{"id":"m1","content":[{"type":"text","text":"REPLY <é>"}]}}
{"type":"result","subtype":"success","total_cost_usd":0.25}
`,
	"agui": `{"type":"RUN_STARTED","threadId":"t","runId":"r"}
{"type":"TEXT_MESSAGE_START","messageId":"m"}
{"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":"REPLY <é>"}
{"type":"TEXT_MESSAGE_END","messageId":"m"}
{"type":"RUN_FINISHED","threadId":"t","runId":"r"}
`,
	"aisdk": `{"type":"start"}
{"type":"text-start","id":"0"}
{"type":"text-delta","id":"0","delta":"REPLY <é>"}
{"type":"text-end","id":"0"}
{"type":"finish"}
`,
	"pi": `{"type":"agent_start"}
{"type":"turn_start"}
{"type":"message_update","assistantMessageEvent":{"type":"text_delta","contentIndex":0,"delta":"REPLY <é>"}}
{"type":"message_end","message":{"role":"assistant","content":[{"type":"text","text":"REPLY <é>"}],"stopReason":"stop","timestamp":1}}
{"type":"agent_end"}
`,
}

var adapters = []string{"claude", "agui", "pi", "aisdk"}

func lines(text string) []string { return slices.Collect(strings.Lines(text)) }

// sameState compares everything but the count of duplicates.
func sameState(t *testing.T, what string, got, want projection.State) {
	t.Helper()
	got.Hydration.Duplicates, want.Hydration.Duplicates = 0, 0
	a, _ := json.Marshal(got)
	b, _ := json.Marshal(want)
	if !bytes.Equal(a, b) {
		t.Fatalf("%s gives another state:\n%.3000s\nwant:\n%.3000s", what, a, b)
	}
}

func TestHowAFileWasSavedChangesNothing(t *testing.T) {
	for format, clean := range samples {
		values := decodeAll[any](t, clean) // encoding them again sorts members, escapes "<" and respells numbers
		array, _ := json.Marshal(values)
		prettyArray, _ := json.MarshalIndent(values, "", "\t")
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
		var pretty, sse, longSSE string
		for i, value := range values {
			object, _ := json.MarshalIndent(value, "", "  ")
			pretty += string(object) + "\n"
			sse += fmt.Sprintf(": ping\n\nid: %d\nevent: message\ndata: %s\n", i, lines(clean)[i])
			longSSE += "data:" + strings.ReplaceAll(string(object), "\n", "\r\ndata:") + "\r\n\r\n"
		}
		for name, saved := range map[string]string{
			"a byte-order mark": "\uFEFF" + clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "UTF-16": utf16,
			"SSE with CR and unknown fields": strings.ReplaceAll("x-trace: 1\n"+longSSE+"event: ping\r\ndata: 1\r\n", "\r\n", "\r"),
			"blank lines":                    "\n \n" + strings.ReplaceAll(clean, "\n", "\n\n"), "no final newline": strings.TrimSpace(clean),
			"escapes": strings.ReplaceAll(clean, "é", `\u00e9`), "pretty objects": pretty, "an array": string(array),
			"a pretty array": string(prettyArray), "SSE": sse + "data: [DONE]\n\n", "SSE with several data lines": longSSE,
		} {
			var log ingesttest.Log
			result, err := adapter.Convert(t.Context(), iotest.OneByteReader(strings.NewReader(saved)), log.Sink(), adapter.Options{Format: format})
			if err != nil || result.BadLines > 0 {
				t.Fatalf("%s with %s: %+v, %v", format, name, result, err)
			}
			got, want := log.State(), ingesttest.Fold(t, format, clean)
			delete(got.Session, "metrics") // a payload keeps the spelling of its numbers
			delete(want.Session, "metrics")
			sameState(t, format+" with "+name, got, want)
		}
	}
}

// Sessions hold ids that earlier versions derived, so a change here would publish every followed file a second time.
func TestDerivedIDsNeverChange(t *testing.T) {
	var got []string
	for _, format := range adapters {
		var log ingesttest.Log
		log.Add(t, adapter.Options{Format: format, Prompt: "Hi"}, samples[format])
		got = append(got, log.Events[len(log.Events)-1].EventID)
	}
	same(t, "the last ids", got, []string{"3l34op8xs6q9x", "2piycppdh6u5a", "qbvxg0m16oop", "teua5zvekm43"})
}

func TestALongLine(t *testing.T) {
	long := strings.Repeat("long ", 1<<18)
	for format, sample := range samples {
		if state := ingesttest.Fold(t, format, strings.ReplaceAll(sample, "REPLY", long)); state.Messages[0].Text != long+" <é>" {
			t.Errorf("%s: %d bytes of text", format, len(state.Messages[0].Text))
		}
	}
}

func checkGrowth(t *testing.T, options adapter.Options, text string, step int) {
	options.Growing = true
	var once, grown ingesttest.Log
	once.Add(t, options, text)
	all := lines(text)
	for n := 0; n < len(all); n += step {
		grown.Add(t, options, strings.Join(all[:n], ""))
	}
	grown.Add(t, options, text)
	grown.Add(t, options, text)
	sameState(t, "publishing it as it grows", grown.State(), once.State())
}

func TestAGrownInputAddsOnlyWhatIsNew(t *testing.T) {
	checkGrowth(t, adapter.Options{}, samples["events"], 1)
	for _, format := range adapters {
		checkGrowth(t, adapter.Options{Format: format, Prompt: "Hi"}, samples[format]+samples[format], 1)
	}
	var transcript string
	for i := range 3 {
		transcript += fmt.Sprintf(`{"type":"user","sessionId":"s","message":{"content":"Prompt %d"}}
{"type":"assistant","sessionId":"s","message":{"id":"m%[1]d","content":[{"type":"text","text":"Reply"}],"usage":{"output_tokens":7}}}
`, i)
	}
	checkGrowth(t, adapter.Options{Format: "claude"}, transcript, 1)
	same(t, "a transcript's tokens", ingesttest.Fold(t, "claude", transcript).Session.Usage().OutputTokens, 21)
}

func TestAGrownRecordingAddsOnlyWhatIsNew(t *testing.T) {
	for format, glob := range map[string]string{"claude": "claude/*", "pi": "pi/*", "agui": "ag-ui/*.jsonl"} {
		eachRecording(t, glob, func(t *testing.T, text string) {
			checkGrowth(t, adapter.Options{Format: format}, text, strings.Count(text, "\n")/3+1)
		})
	}
}

func TestAnotherInputIsNewEvenIfItStartsTheSame(t *testing.T) {
	check := func(format string, prompts [2]string, inputs ...string) {
		var log ingesttest.Log
		for i, input := range inputs {
			log.Add(t, adapter.Options{Format: format, Prompt: prompts[i]}, input)
		}
		state := log.State()
		same(t, format+" duplicates", state.Hydration.Duplicates, 0)
		same(t, format+" runtimes", state.ReadModel.SourceCount, 2)
		same(t, format+" turns", nodes(state, projection.NodeTurn), []projection.Status{projection.Completed, projection.Completed})
		if prompts[0] != "" {
			same(t, format+" prompts", strings.Count(ingesttest.Outline(state), "user final"), 2)
		}
	}
	for _, format := range adapters {
		check(format, [2]string{"Hi", "Hi"}, samples[format], strings.ReplaceAll(samples[format], "REPLY", "OTHER"))
		check(format, [2]string{"Hi", "Ho"}, samples[format], samples[format])
	}
	hello, other := lines(recording(t, "claude/genai-hello*")), lines(recording(t, "claude/gleam*"))
	check("claude", [2]string{}, strings.Join(hello, ""), hello[0]+strings.Join(other[1:], ""))
	check("agui", [2]string{}, recording(t, "ag-ui/*Step01*turn1*"), recording(t, "ag-ui/*Step08*"))
}

func TestARunWithARandomIDShowsAtOnce(t *testing.T) {
	for format, first := range map[string]string{
		"claude": `{"type":"system","subtype":"init","uuid":"728c0059-6a6d-48e0-bcfa-f8d551e686d7"}`,
		"agui":   `{"type":"RUN_STARTED","runId":"728c0059-6a6d-48e0-bcfa-f8d551e686d7"}`,
	} {
		var log ingesttest.Log
		log.Add(t, adapter.Options{Format: format, Prompt: "Hi", Growing: true}, first)
		ingesttest.Expect(t, log.State(), "turn running\nuser final \"Hi\"\nstatus running")
	}
}

func TestAPromptThatTheInputRepeatsIsShownOnce(t *testing.T) {
	const echo = `{"type":"user","isReplay":true,"message":{"content":"Hi"}}` + "\n"
	sample := lines(samples["claude"])
	var log ingesttest.Log
	log.Add(t, adapter.Options{Format: "claude", Prompt: "Hi"}, sample[0]+echo+strings.Join(sample[1:], ""))
	ingesttest.Expect(t, log.State(), "turn completed\nuser final \"Hi\"\nassistant final \"REPLY <é>\"\nstatus completed")
}

func TestBadLinesAreNamedAndTheirNeighboursKept(t *testing.T) {
	deep := strings.Repeat("[", 200) + strings.Repeat("]", 200)
	bad := map[string]string{
		`Warning: no terminal`: "not a JSON object", `{"type":"user","message":{"content":"cut`: "not valid JSON",
		`{"type":"x",}`: "not valid JSON", "{\"type\":\"\xff\"}": "not valid UTF-8", `{"other":1}`: `"type"`,
	}
	own := map[string]map[string]string{
		"events": {`{"type":"model.delta"}`: "identity", `{"type":"RUN_STARTED"}`: "format agui", `{"type":"x","eventId":"d","payload":` + deep + `}`: "128"},
		"claude": {
			`{"type":"assistant"}`: "message.content", `{"type":"agent_start"}`: "format pi",
			`{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"a\nb"}]}}`: "control character",
		},
		"agui": {`{"type":"TEXT_MESSAGE_CONTENT","messageId":"m"}`: `"delta"`, `{"type":"STATE_SNAPSHOT","snapshot":` + deep + `}`: "128"},
		"pi":   {`{"type":"tool_execution_end"}`: `"toolCallId"`},
	}
	for format, sample := range samples {
		want := strings.Replace(ingesttest.Outline(ingesttest.Fold(t, format, sample)), "status", "diagnostic invalid_event\nstatus", 1)
		check := func(line, cause string, at int) {
			input := strings.Join(slices.Insert(lines(sample), at, line+"\n"), "")
			var log ingesttest.Log
			result := log.Add(t, adapter.Options{Format: format}, input)
			if result.BadLines != 1 || !strings.HasPrefix(log.BadLines[0], fmt.Sprintf("line %d: ", at+1)) || !strings.Contains(log.BadLines[0], cause) {
				t.Fatalf("%s with %.60q at line %d: %q", format, line, at+1, log.BadLines)
			}
			log.Add(t, adapter.Options{Format: format}, input)
			ingesttest.Expect(t, log.State(), want)
			same(t, "invalid events", log.State().Hydration.Invalid, 1)
		}
		for line, cause := range bad {
			for at := range len(lines(sample)) + 1 {
				check(line, cause, at)
			}
		}
		for line, cause := range own[format] {
			check(line, cause, 3)
		}
	}
}

func TestRemovingABrokenLineAddsNothing(t *testing.T) {
	var log ingesttest.Log
	log.Add(t, adapter.Options{Format: "pi"}, "noise\n"+samples["pi"])
	before := log.State()
	log.Add(t, adapter.Options{Format: "pi"}, samples["pi"])
	sameState(t, "the mended file", log.State(), before)
}

func TestABadLineFillsItsSequenceAndAnExportedOneIsNoError(t *testing.T) {
	var log ingesttest.Log
	result := log.Add(t, adapter.Options{}, `{"type":"model.delta","epoch":2,"runtimeId":"r","sequence":1,"payload":{"delta":"a"}}
{"type":"model.delta","epoch":2,"runtimeId":"r","sequence":2,"timestamp":"noon"}
{"type":"event.invalid","epoch":2,"runtimeId":"r","sequence":3,"detail":"from another log"}
{"type":"model.delta","epoch":2,"runtimeId":"r","sequence":4,"payload":{"delta":"b"}}`)
	same(t, "result", result, adapter.Result{Events: 3, BadLines: 1})
	ingesttest.Expect(t, log.State(), "assistant streaming \"ab\"\ndiagnostic invalid_event\ndiagnostic invalid_event\nstatus running")
}

func TestEventsThatTheCallerOrTheSinkRefusesAreBadLines(t *testing.T) {
	refusal := fmt.Errorf("%w: too long", envelope.ErrInvalidEvent)
	var log ingesttest.Log
	sink := adapter.SinkFunc(func(e *envelope.Event) error {
		if e.EventID == "3" {
			return refusal
		}
		return log.Sink().Publish(t.Context(), e)
	})
	var bad []string
	_, err := adapter.Convert(t.Context(), strings.NewReader(samples["events"]), sink, adapter.Options{
		OnBadLine: func(b adapter.BadLine) { bad = append(bad, b.Error()) },
		Validate: func(e *envelope.Event) error {
			if e.SessionID != "" {
				return errors.New("another session")
			}
			return nil
		},
	})
	testbed.Check(t, err)
	same(t, "bad lines", bad, []string{"line 1: another session", "line 4: invalid event: too long"})
	same(t, "invalid events", log.State().Hydration.Invalid, 2)
}

func checkWrongFormats(t *testing.T, right, text string) {
	for _, asked := range adapter.Formats() {
		if asked == right {
			continue
		}
		var log ingesttest.Log
		_, err := adapter.Convert(t.Context(), strings.NewReader(text), log.Sink(), adapter.Options{Format: asked})
		if err == nil || !strings.HasSuffix(err.Error(), "use --format "+right) || len(log.Events) > 0 {
			t.Errorf("%s read as %s: %v, and %d events", right, asked, err, len(log.Events))
		}
	}
}

func TestTheWrongFormatNamesTheRightOneAndPublishesNothing(t *testing.T) {
	for format, sample := range samples {
		checkWrongFormats(t, format, "a banner\n"+sample)
	}
	checkWrongFormats(t, "agui", "data: "+samples["agui"])
	checkWrongFormats(t, "events", `{"type":"result","seq":1,"payload":{}}`)
	checkWrongFormats(t, "pi", `{"type":"session","id":"1","cwd":"/"}`)
	checkWrongFormats(t, "claude", `{"type":"mode","sessionId":"s"}`+"\n"+`{"type":"summary","leafUuid":"u"}`)
	var log ingesttest.Log
	_, err := adapter.Convert(t.Context(), strings.NewReader(`{"type":"thread.started"}`), log.Sink(), adapter.Options{Format: "claude", Prompt: "Hi"})
	if wrong, ok := errors.AsType[*adapter.FormatError](err); !ok || wrong.Found != "" || len(log.Events) > 0 {
		t.Errorf("an unknown format: %v, and %d events", err, len(log.Events))
	}
	for format, glob := range map[string]string{"claude": "claude/*", "pi": "pi/*", "agui": "ag-ui/*", "events": "runtime-event/*"} {
		eachRecording(t, glob, func(t *testing.T, text string) { checkWrongFormats(t, format, text) })
	}
}

func TestAdaptersWriteOnlyKnownTypesWithNoSequenceOrStatus(t *testing.T) {
	for format, glob := range map[string]string{"claude": "claude/*", "pi": "pi/*", "agui": "ag-ui/*"} {
		eachRecording(t, glob, func(t *testing.T, text string) {
			var log ingesttest.Log
			log.Add(t, adapter.Options{Format: format}, text)
			known, projector := envelope.Types(), projection.New(projection.Options{})
			inTurn := false
			for _, e := range log.Events {
				if !slices.Contains(known, e.Type) || e.Sequenced() || e.Status != "" || e.RuntimeID != log.Events[0].RuntimeID {
					t.Fatalf("%s", e.AppendJSON(nil))
				}
				testbed.Check(t, projector.Apply(&e))
				if strings.HasPrefix(e.Type, "turn.") {
					inTurn = e.Type == envelope.TurnStarted || inTurn && e.Type == envelope.TurnSubmitted
				}
				if status := projector.Runtime().Status; inTurn && status != projection.Running && status != projection.Waiting {
					t.Fatalf("%s in mid-turn, after %s", status, e.Type)
				}
			}
		})
	}
}

func BenchmarkRun(b *testing.B) {
	for format, glob := range map[string]string{"claude": "claude/bb-search*", "pi": "pi/bb-*", "agui": "ag-ui/*Step03*turn2*"} {
		b.Run(format, func(b *testing.B) {
			text := recording(b, glob)
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				_, err := adapter.Convert(b.Context(), strings.NewReader(text), adapter.SinkFunc(func(*envelope.Event) error { return nil }), adapter.Options{Format: format})
				testbed.Check(b, err)
			}
		})
	}
}
