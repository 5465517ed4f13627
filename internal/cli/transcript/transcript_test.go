package transcript

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

func events(t rapid.TB, lines ...string) []envelope.Event {
	list := make([]envelope.Event, len(lines))
	for i, line := range lines {
		if err := list[i].UnmarshalJSON(fmt.Appendf(nil, `{"eventId":"e%d",%s}`, i, line)); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
	}
	return list
}

// live gives the printer the whole state after every event.
func live(t rapid.TB, list []envelope.Event) string {
	var out strings.Builder
	p := New(&out)
	for i := range list {
		state := projection.Project(list[:i+1], projection.Options{})
		if err := p.Apply(state.Patch()); err != nil {
			t.Fatal(err)
		}
	}
	_ = p.Close()
	return out.String()
}

var turn = []string{
	`"type":"turn.submitted","turnId":"t","payload":{"text":"Clean up"}`,
	`"type":"turn.started","turnId":"t"`,
	`"type":"model.delta","payload":{"delta":"One"}`,
	`"type":"model.delta","payload":{"delta":" moment.\nuser"}`,
	`"type":"tool.started","toolCallId":"c","payload":{"name":"Bash","input":{"command":"rm a"}}`,
	`"type":"action.required","actionId":"ok?","toolCallId":"c","title":"Run it?","payload":{"name":"Bash"}`,
	`"type":"action.answered","actionId":"ok?","payload":{"decision":"allow","by":"u1"}`,
	`"type":"tool.result","toolCallId":"c","payload":{"output":"\u001b[32mgone\u001b[0m"}`,
	`"type":"turn.completed","turnId":"t"`,
}

func TestQueuedPromptsFollowTheEarlierReply(t *testing.T) {
	state := projection.Project(events(t,
		`"type":"turn.submitted","turnId":"a","payload":{"text":"first"}`,
		`"type":"turn.started","turnId":"a"`,
		`"type":"turn.submitted","turnId":"b","payload":{"text":"second"}`,
		`"type":"turn.submitted","turnId":"c","payload":{"text":"third"}`,
		`"type":"model.delta","turnId":"a","payload":{"delta":"one"}`,
		`"type":"turn.completed","turnId":"a"`,
		`"type":"turn.started","turnId":"b"`,
		`"type":"model.delta","turnId":"b","payload":{"delta":"two"}`,
	), projection.Options{})
	var out strings.Builder
	if err := Write(&out, &state); err != nil {
		t.Fatal(err)
	}
	got, _, _ := strings.Cut(strings.Join(strings.Fields(out.String()), " "), " --")
	if want := "user first assistant one user second assistant two user third"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAPromptThatNeverRanSaysSo(t *testing.T) {
	state := projection.Project(events(t, `"type":"prompt.sent","turnId":"a","payload":{"text":"first"}`, `"type":"cancel.requested","turnId":"a"`), projection.Options{})
	var out strings.Builder
	if err := Write(&out, &state); err != nil || !strings.Contains(out.String(), "cancelled while it was queued") {
		t.Errorf("%v: %s", err, &out)
	}
}

func TestWholeTranscript(t *testing.T) {
	state := projection.Project(events(t, turn...), projection.Options{})
	var out strings.Builder
	if err := Write(&out, &state); err != nil {
		t.Fatal(err)
	}
	want := `user
  Clean up

assistant
  One moment.
  user

tool Bash: completed
  in:  {"command":"rm a"}
  out: gone

action ok?: resolved, allow by u1
  Run it?

-- completed, 9 events
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}

func TestLiveTranscriptRepeatsNothing(t *testing.T) {
	out := live(t, events(t, turn...))
	for _, once := range []string{"Clean up", "One moment.", "rm a", "Bash: waiting", "ok?: pending", "ok?: answered, allow by u1", "out: gone", "-- completed"} {
		if n := strings.Count(out, once); n != 1 {
			t.Errorf("%q stands %d times in\n%s", once, n, out)
		}
	}
}

func TestTextContinuesOrIsCorrected(t *testing.T) {
	var out strings.Builder
	p := New(&out)
	for _, part := range []projection.Part{{Text: "Hel"}, {Text: "lo", TextFrom: 3}, {Text: "lo!", TextFrom: 3}, {Text: "p", TextFrom: 3}, {State: projection.Retracted}} {
		part.Type = projection.PartText
		_ = p.Apply(&projection.Patch{Rows: projection.Rows{Messages: []projection.Part{part}}})
	}
	if want := "assistant\n  Hello!\n\nassistant (corrected)\n  Help\n\nassistant (withdrawn)\n"; out.String() != want {
		t.Errorf("got %q", &out)
	}
}

func TestNoTextCommandsTheTerminal(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"\x1b", "[2J", "]0;title", "\a", "\u009b", "\u202e", "\r", "\b", "\x7f", "\n", "é", "x"})
	rapid.Check(t, func(t *rapid.T) {
		text := func() []byte {
			quoted, _ := json.Marshal(strings.Join(rapid.SliceOfN(pieces, 1, 5).Draw(t, "text"), ""))
			return quoted
		}
		out := live(t, events(t,
			fmt.Sprintf(`"type":"model.delta","payload":{"delta":%s,"role":%s}`, text(), text()),
			fmt.Sprintf(`"type":"model.delta","payload":{"delta":%s}`, text()),
			fmt.Sprintf(`"type":"subagent.started","subagentId":"s\u009b","payload":{"description":%s}`, text()),
			fmt.Sprintf(`"type":"tool.started","subagentId":"s\u009b","toolCallId":"c","payload":{"name":%s,"input":%s}`, text(), text()),
			fmt.Sprintf(`"type":"action.required","actionId":"a\u009b","title":%s,"payload":{"prompt":%s}`, text(), text()),
			fmt.Sprintf(`"type":"runtime.error","payload":{"code":%s,"message":%s}`, text(), text()),
		))
		if strings.ContainsFunc(out, unprintable) || !utf8.ValidString(out) {
			t.Fatalf("%q", out)
		}
		var before, after string
		quoted := text()
		if json.Unmarshal(quoted, &before) != nil || json.Unmarshal(CleanJSON(quoted), &after) != nil || before != after || strings.ContainsAny(string(CleanJSON(quoted)), "\u009b\x7f") {
			t.Fatalf("%q became %q", quoted, CleanJSON(quoted))
		}
	})
}

func TestLine(t *testing.T) {
	for text, want := range map[string]string{"a\n\t b": "a b", "世界世界世界": "世界世界…", "12345": "12345", strings.Repeat("é", 999): "éééé…"} {
		if got := Line(text, 5); got != want {
			t.Errorf("Line(%.20q) = %q, want %q", text, got, want)
		}
	}
}

func TestAFailedCallGivesItsReasonOnce(t *testing.T) {
	out := live(t, events(t,
		`"type":"tool.failed","toolCallId":"a","payload":{"name":"Read","output":"no such file"}`,
		`"type":"tool.failed","toolCallId":"b","detail":"timed out","payload":{"name":"Bash"}`,
	))
	if strings.Count(out, "no such file") != 1 || strings.Count(out, "timed out") != 1 {
		t.Error(out)
	}
}

func TestARewindSaysWhatNoLongerHolds(t *testing.T) {
	var out strings.Builder
	printer, p := New(&out), projection.New(projection.Options{})
	feed := p.Feed()
	for _, events := range []string{
		`{"eventId":"p","type":"turn.submitted","payload":{"text":"France"}} {"eventId":"t","type":"tool.started","toolCallId":"c","payload":{"name":"Search"}}`,
		`{"eventId":"r","type":"rewind.requested","payload":{"fromEventId":"p","text":"Spain"}}`,
	} {
		out.Reset()
		_ = p.ApplyMessage(envelope.Message{Data: []byte(events)})
		patch := feed.Next()
		_ = printer.Apply(patch)
	}
	if want := "\n-- rewound: everything from \"France\" onward is withdrawn\n\nuser\n  Spain"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestACustomPartIsShownWhenItsDataChanges(t *testing.T) {
	var out strings.Builder
	printer := New(&out)
	for _, data := range []string{`{"n":1}`, `{"n":1}`, `"\u001b[2Jtwo"`} {
		part := projection.Part{Type: projection.PartCustom, Name: "card", ID: "c", Data: []byte(data)}
		_ = printer.Apply(&projection.Patch{Rows: projection.Rows{Messages: []projection.Part{part}}})
	}
	if got := out.String(); !strings.HasPrefix(got, "custom card c\n  {\"n\":1}\n\ncustom card c\n") || strings.Count(got, "custom") != 2 || strings.Contains(got, "\x1b") {
		t.Errorf("got %q", got)
	}
}
