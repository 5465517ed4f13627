package adapter_test

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// These inputs show what real producers do beyond their protocols. Each folder's name starts with its format.

func input(t *testing.T, name string) string { return readFile(t, testbed.Inputs(t, name)[0]) }

func formatOf(name string) string {
	format, _, _ := strings.Cut(name, "-")
	return strings.Replace(format, "sse", "agui", 1)
}

// foldInputs publishes the files that the globs match, in order.
func foldInputs(t *testing.T, globs ...string) projection.State {
	t.Helper()
	var texts []string
	for _, glob := range globs {
		for _, path := range testbed.Inputs(t, glob) {
			texts = append(texts, readFile(t, path))
		}
	}
	return ingesttest.Fold(t, formatOf(globs[0]), texts...)
}

var derivedID = regexp.MustCompile(`\w+\+\d+`)

func TestProducersQuirks(t *testing.T) {
	for _, scenario := range strings.Split("\n"+readFile(t, "testdata/producers.txt"), "\n# ")[1:] {
		globs, want, _ := strings.Cut(scenario, "\n")
		t.Run(globs, func(t *testing.T) {
			got := derivedID.ReplaceAllString(ingesttest.Outline(foldInputs(t, strings.Fields(globs)...)), "ID")
			same(t, "the outline", got, strings.TrimSpace(want))
		})
	}
}

func TestTheirInputsCanGrow(t *testing.T) {
	for _, glob := range []string{"agui-*/*", "claude-*/*.jsonl", "pi-*/*"} {
		for _, path := range testbed.Inputs(t, glob) {
			t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
				text := readFile(t, path)
				checkGrowth(t, adapter.Options{Format: formatOf(glob)}, text, strings.Count(text, "\n")/8+1)
			})
		}
	}
}

func TestSpendIsCountedOnce(t *testing.T) {
	for globs, want := range map[string]struct {
		cost          float64
		input, output int64
	}{
		"claude-resume-cost/run*":                                    {1.5, 30, 15},
		"claude-resume-cost/captured/*":                              {0.00243, 300, 60},
		"claude-subagent-usage/main* claude-subagent-usage/agent*":   {0, 1030, 310},
		"claude-subagent-usage/agent* claude-subagent-usage/*.jsonl": {0, 1030, 310},
		"pi-usage-entry/*":                                           {0.81, 9001, 1},
	} {
		session := foldInputs(t, strings.Fields(globs)...).Session
		same(t, globs, []any{session.CostUSD(), session.Usage().InputTokens, session.Usage().OutputTokens}, []any{want.cost, want.input, want.output})
	}
	var older, withoutShares []string
	for _, run := range []string{"1", "2", "3"} {
		older = append(older, strings.ReplaceAll(input(t, "claude-resume-cost/run"+run+"*"), "2.1.300", "2.1.276"))
		withoutShares = append(withoutShares, strings.ReplaceAll(input(t, "claude-resume-cost/captured/*"+run+"*"), "since_last_result", "x"))
	}
	same(t, "a version that starts at zero", ingesttest.Fold(t, "claude", older...).Session.CostUSD(), 3.75)
	session := ingesttest.Fold(t, "claude", withoutShares...).Session
	same(t, "running totals alone", []any{session.CostUSD(), session.Usage().InputTokens}, []any{0.00243, int64(300)})
	roster := foldInputs(t, "claude-subagent-usage/main*", "claude-subagent-usage/agent*").TeamWorkbench.RosterNodes
	same(t, "the subagent's usage", roster[0].Usage, projection.Usage{InputTokens: 1000, OutputTokens: 300})
	same(t, "the AI SDK's usage", ingesttest.Fold(t, "aisdk",
		`{"type":"finish","messageMetadata":{"totalUsage":{"inputTokens":9,"inputTokenDetails":{"cacheReadTokens":4},"outputTokens":2}}}`,
	).Session.Usage(), projection.Usage{InputTokens: 5, CacheReadTokens: 4, OutputTokens: 2})
}

func TestFactsOfTheSession(t *testing.T) {
	same(t, "Claude Code's title", foldInputs(t, "claude-renamed-title/*").Session.Text("title"), "shed-plan")
	same(t, "pi's title", foldInputs(t, "pi-usage-entry/*").Session.Text("title"), "My title")
	state := ingesttest.Fold(t, "claude", `{"type":"result","subtype":"success","structured_output":{"n":4}}`)
	same(t, "the structured output", string(state.Session["structuredOutput"]), `{"n":4}`)
	state = foldInputs(t, "agui-history-roles/*")
	same(t, "the subagent's prompt", state.TeamWorkbench.RosterNodes[0].Prompt, "subagent prompt")
	same(t, "the image", strings.Contains(string(state.Messages[0].Attachments), "https://example.com/a.png"), true)
	same(t, "background work", foldInputs(t, "claude-background-shell/running*").Runtime.BackgroundWork, 1)
	same(t, "the question", foldInputs(t, "agui-legacy-interrupt/*").Actions[0].Title, "Send the letter?")
}

func TestFilesBecomeAttachments(t *testing.T) {
	const image, url = `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"AAEC"}}`, `"url":"data:image/png;base64,AAEC"`
	state := ingesttest.Fold(t, "claude",
		`{"type":"user","uuid":"u","message":{"role":"user","content":[`+image+`]}}`+"\n"+
			`{"type":"assistant","message":{"id":"m","content":[{"type":"tool_use","id":"c","name":"Read","input":{}}]}}`+"\n"+
			`{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"c","content":[{"type":"text","text":"read"},`+image+`]}]}}`)
	same(t, "the prompt's", strings.Contains(string(state.Messages[0].Attachments), url), true)
	same(t, "the result's", strings.Contains(string(state.Tools[0].Attachments), url), true)
	same(t, "the rest of the result", string(state.Tools[0].Output), `"read"`)
	state = ingesttest.Fold(t, "aisdk", `{"type":"start"}`+"\n"+`{"type":"file","mediaType":"image/png",`+url+"}\n"+`{"type":"finish"}`)
	same(t, "the reply's", strings.Contains(string(state.Messages[0].Attachments), url), true)
}

// control appends an event of a person or a worker.
func control(log *ingesttest.Log, eventType, actionID, payload string) {
	log.Events = append(log.Events, envelope.Event{
		EventID: eventType, Type: eventType, ActionID: actionID, Payload: []byte(payload), LoggedAt: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
	})
}

func TestLangGraphsApprovalIsResolved(t *testing.T) {
	var log ingesttest.Log
	control(&log, envelope.PromptSent, "", `{"text":"DO:deploy"}`)
	log.Add(t, adapter.Options{Format: "agui"}, input(t, "agui-langgraph/*run1*"))
	action := log.State().Actions[0]
	same(t, "the title", action.Title, "Run deploy?")
	control(&log, envelope.ActionAnswered, action.ActionID, `{"decision":"allow"}`)
	log.Add(t, adapter.Options{Format: "agui"}, input(t, "agui-langgraph/*run2*"))
	ingesttest.Expect(t, log.State(), `
		turn completed
		user final "DO:deploy"
		assistant final "Deploying."
		tool deploy completed {"env":"prod"} "deployed prod"
		action `+action.ActionID+` tool_confirmation resolved allow
		turn completed
		assistant final "Done. Tool said: deployed prod"
		status completed`)
}

func TestASnapshotDoesNotRepeatTheGivenPrompt(t *testing.T) {
	for name, prompt := range map[string]string{"agui-snapshot-order/*": "Two and two?", "agui-langgraph/*on-interrupt*": "DO:deploy"} {
		var log ingesttest.Log
		log.Add(t, adapter.Options{Format: "agui", Prompt: prompt}, input(t, name))
		ingesttest.Expect(t, log.State(), derivedID.ReplaceAllStringFunc(ingesttest.Outline(foldInputs(t, name)), func(string) string {
			return log.State().Actions[0].ActionID
		}))
	}
}

func TestAConfirmationExpires(t *testing.T) {
	var log ingesttest.Log
	log.Add(t, adapter.Options{Format: "agui"}, input(t, "agui-confirmation/*"))
	control(&log, envelope.ClockTick, "", "{}")
	ingesttest.Expect(t, log.State(), "turn completed\naction i1 tool_confirmation expired\nstatus completed")
}

func TestAnEditedCallShowsWhatRan(t *testing.T) {
	all := lines(input(t, "claude-edited-approval/*"))
	asked := slices.IndexFunc(all, func(line string) bool { return strings.Contains(line, "can_use_tool") })
	var log ingesttest.Log
	log.Add(t, adapter.Options{Format: "claude"}, strings.Join(all[:asked+1], ""))
	control(&log, envelope.ActionAnswered, log.State().Actions[0].ActionID, `{"decision":"allow","value":{"updatedInput":{"command":"true"}}}`)
	log.Add(t, adapter.Options{Format: "claude"}, strings.Join(all, ""))
	tool := log.State().Tools[0]
	same(t, "the call", []any{tool.Status, string(tool.Input)}, []any{projection.Completed, `{"command":"true"}`})
}

func TestANotificationTakesNoPrompt(t *testing.T) {
	text := input(t, "claude-notification-turn/*")
	for _, saidSomething := range []bool{false, true} {
		var log ingesttest.Log
		control(&log, envelope.PromptSent, "", `{"text":"Hi"}`)
		if saidSomething {
			text = regexp.MustCompile(`"result": ?""`).ReplaceAllString(text, `"result":"It stopped."`)
		}
		log.Add(t, adapter.Options{Format: "claude"}, text)
		state := log.State()
		prompt, reply := state.Messages[0], state.Messages[len(state.Messages)-1]
		same(t, "the reply", []string{reply.Text, reply.TurnID}, []string{"Hello from the mock, reply 113.", prompt.TurnID})
		same(t, "a turn of its own", len(nodes(state, projection.NodeTurn)) == 2, saidSomething)
	}
}

func TestAWholeRecordAfterHalfOfOneIsRead(t *testing.T) {
	var log ingesttest.Log
	same(t, "bad lines", log.Add(t, adapter.Options{Format: "claude"}, input(t, "claude-torn-line/*")).BadLines, 1)
	checkText(t, log.State(), []said{{"text", "user", "", "First"}, {"text", "assistant", "", "One"}, {"text", "user", "", "Second"}, {"text", "assistant", "", "Two"}})
	for format, sample := range samples {
		all := lines(sample)
		log = ingesttest.Log{}
		log.Add(t, adapter.Options{Format: format}, strings.Join(all[:len(all)-1], "")+`{"type":"x","n":1`+all[len(all)-1])
		same(t, format, log.State().Runtime.Status, projection.Completed)
	}
}

func TestARecordingShowsItsOwnTimesOrNone(t *testing.T) {
	imported := func(glob string) projection.State {
		var log ingesttest.Log
		log.Add(t, adapter.Options{Format: "claude", Recorded: true}, recording(t, glob))
		p := projection.New(projection.Options{})
		for i := range log.Events {
			m := envelope.Message{Seq: uint64(i + 1), Time: time.Unix(2e9+int64(i), 0), Data: log.Events[i].AppendJSON(nil)}
			testbed.Check(t, p.ApplyMessage(m))
		}
		return p.State()
	}
	turn := imported("claude/bb-code-review*").Graph[0]
	same(t, "the turn", []any{turn.DurationMs, turn.CompletedAt.Sub(turn.CreatedAt), turn.CreatedAt.Year()}, []any{int64(599642), 599642 * time.Millisecond, 2026})
	state := imported("claude/bb-search*")
	same(t, "a turn without times", state.Graph[0].DurationMs, 218672)
	same(t, "a call without times", []time.Time{state.Tools[0].CreatedAt, state.Tools[0].CompletedAt}, make([]time.Time, 2))
}

func TestAFormatThatNobodyReadsPublishesNothing(t *testing.T) {
	for name, text := range map[string]string{
		"Codex": `{"type":"thread.started","thread_id":"t"}
{"type":"turn.started"}
{"type":"item.completed","item":{"id":"item_0","type":"agent_message","text":"Hi"}}
{"type":"error","message":"Reconnecting"}
{"type":"turn.completed","usage":{"input_tokens":1}}`,
		"a Messages response": `{"id":"msg_1","type":"message","role":"assistant","content":[]}`,
		"Chat Completions":    "data: {\"id\":\"c\",\"object\":\"chat.completion.chunk\",\"choices\":[]}\n\ndata: [DONE]\n\n",
		"plain text":          strings.Repeat("Hello there\n", 300),
	} {
		for _, format := range adapter.Formats() {
			var log ingesttest.Log
			_, err := adapter.Convert(t.Context(), strings.NewReader(text), log.Sink(), adapter.Options{Format: format})
			if _, ok := errors.AsType[*adapter.FormatError](err); !ok || len(log.Events) > 0 {
				t.Errorf("%s read as %s: %v, and %d events", name, format, err, len(log.Events))
			}
		}
	}
	checkWrongFormats(t, "aisdk", input(t, "aisdk-stream/*"))
}

// 0.1.0 published every branch and no rewind.
func TestPublishingABranchedFileAgainHidesNothing(t *testing.T) {
	var log ingesttest.Log
	log.Add(t, adapter.Options{Format: "claude"}, input(t, "claude-rewind/*"))
	log.Events = slices.DeleteFunc(log.Events, func(e envelope.Event) bool { return e.Type == envelope.HistoryRewound })
	before := ingesttest.Outline(log.State())
	log.Add(t, adapter.Options{Format: "claude"}, input(t, "claude-rewind/*"))
	ingesttest.Expect(t, log.State(), before)
}
