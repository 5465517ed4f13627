package adapter_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/internal/testkit/ingesttest"
	"github.com/agentfold/agentfold/internal/testkit/testbed"
	"github.com/agentfold/agentfold/projection"
)

// The expectations in this file are read from each recording with encoding/json, and share no code with the adapters.

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testbed.Check(t, err)
	return string(data)
}

func recording(t testing.TB, glob string) string { return readFile(t, testbed.Recordings(t, glob)[0]) }

func eachRecording(t *testing.T, glob string, test func(t *testing.T, text string)) {
	for _, path := range testbed.Recordings(t, glob) {
		t.Run(filepath.Base(path), func(t *testing.T) { test(t, readFile(t, path)) })
	}
}

func decodeAll[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	text = strings.TrimPrefix(text, "\uFEFF")
	if text[0] == '[' {
		testbed.Check(t, json.Unmarshal([]byte(text), &values))
		return values
	}
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var value T
		testbed.Check(t, decoder.Decode(&value))
		values = append(values, value)
	}
	return values
}

type contentBlock struct {
	Type, Text, Thinking, ID, Name string
	Input, Arguments               any
	Content                        any
	ToolUseID                      string `json:"tool_use_id"`
	IsError                        bool   `json:"is_error"`
}

type said struct{ Type, Role, Subagent, Text string }

type called struct {
	ID, Name, Subagent string
	Status             projection.Status
	Input, Output      any
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %.2000v\nwant %.2000v", what, any(got), any(want))
	}
}

func checkText(t *testing.T, state projection.State, want []said) {
	t.Helper()
	var got []said
	for _, part := range state.Messages {
		if part.Type == projection.PartText || part.Type == projection.PartReasoning {
			got = append(got, said{part.Type, part.Role, part.SubagentID, part.Text})
			same(t, "the state of "+part.PartID, part.State, projection.Final)
		}
	}
	same(t, "text", got, want)
}

// checkValue accepts the value, or a ref and a preview for one that is too large for a row.
func checkValue(t *testing.T, what string, whole json.RawMessage, preview, ref string, want any) {
	t.Helper()
	if blocks, ok := want.([]any); ok && len(blocks) == 1 && blocks[0].(map[string]any)["type"] == "text" {
		want = blocks[0].(map[string]any)["text"]
	}
	if ref != "" {
		encoded, _ := json.Marshal(want)
		text, isText := want.(string)
		if len(encoded) <= projection.PreviewBytes || preview == "" || isText && !strings.HasPrefix(text, strings.TrimSuffix(preview, "…")) {
			t.Errorf("%s has the preview %.80q for %d bytes", what, preview, len(encoded))
		}
		return
	}
	var got any
	if whole != nil {
		testbed.Check(t, json.Unmarshal(whole, &got))
	}
	same(t, what, got, want)
}

func checkTools(t *testing.T, state projection.State, want []*called) {
	t.Helper()
	if len(state.Tools) != len(want) {
		t.Fatalf("%d tools, want %d", len(state.Tools), len(want))
	}
	for i, tool := range state.Tools {
		w := want[i]
		same(t, "call", called{ID: tool.ToolCallID, Name: tool.Name, Subagent: tool.SubagentID, Status: tool.Status},
			called{ID: w.ID, Name: w.Name, Subagent: w.Subagent, Status: w.Status})
		checkValue(t, "the input of "+w.ID, tool.Input, tool.InputPreview, tool.InputRef, w.Input)
		checkValue(t, "the output of "+w.ID, tool.Output, tool.OutputPreview, tool.OutputRef, w.Output)
	}
}

func endCall(calls []*called, id string, failed bool, output any) {
	for _, call := range calls {
		if call.ID == id && call.Output == nil {
			if call.Status, call.Output = projection.Completed, output; failed {
				call.Status = projection.Failed
			}
		}
	}
}

func nodes(state projection.State, nodeType string) (statuses []projection.Status) {
	for _, node := range state.Graph {
		if node.NodeType == nodeType {
			statuses = append(statuses, node.Status)
		}
	}
	return statuses
}

func checkSound(t *testing.T, state projection.State, allowed ...string) {
	t.Helper()
	same(t, "hydration", state.Hydration, projection.Hydration{Status: projection.Live, EventCount: state.Hydration.EventCount})
	same(t, "background work", state.Runtime.BackgroundWork, 0)
	for _, d := range state.Diagnostics {
		if !slices.Contains(allowed, d.Code) {
			t.Errorf("unexpected diagnostic %s: %s", d.Code, d.Detail)
		}
	}
}

func TestClaudeRecordings(t *testing.T) {
	type line struct {
		Type, Error string
		Parent      string `json:"parent_tool_use_id"`
		Message     struct{ Content []contentBlock }
		Event       struct{ Delta contentBlock }
		IsError     bool    `json:"is_error"`
		Cost        float64 `json:"total_cost_usd"`
		Usage       struct {
			Output int64 `json:"output_tokens"`
		}
		ModelUsage map[string]struct{ OutputTokens int64 }
	}
	eachRecording(t, "claude/*", func(t *testing.T, text string) {
		var (
			texts, finished   []said
			thought           string
			calls             []*called
			turns, actions    []projection.Status
			apiErrors         []string
			cost              float64
			tokens            int64
			subagents         = map[string]projection.Status{}
			withoutPartials   strings.Builder
			lines, rawOfLines = decodeAll[line](t, text), decodeAll[json.RawMessage](t, text)
		)
		for i, l := range lines {
			if l.Type != "stream_event" {
				withoutPartials.WriteString(string(rawOfLines[i]) + "\n")
			}
			if l.Parent != "" {
				subagents[l.Parent] = projection.Completed
			}
			switch thought += l.Event.Delta.Thinking; l.Type {
			case "control_request":
				actions = append(actions, projection.Resolved)
			case "result":
				turns = append(turns, map[bool]projection.Status{true: projection.Failed, false: projection.Completed}[l.IsError])
				if cost, tokens = l.Cost, tokens+l.Usage.Output; len(l.ModelUsage) > 0 { // a running total, with the subagents
					tokens = 0
					for _, model := range l.ModelUsage {
						tokens += model.OutputTokens
					}
				}
			}
			for _, b := range l.Message.Content {
				switch {
				case l.Error != "":
					apiErrors = append(apiErrors, b.Text)
				case b.Type == "text" && l.Type == "assistant":
					texts = append(texts, said{"text", "assistant", l.Parent, b.Text})
					finished = append(finished, texts[len(texts)-1])
				case b.Thinking != "":
					texts, thought = append(texts, said{"reasoning", "assistant", l.Parent, b.Thinking}), ""
					finished = append(finished, texts[len(texts)-1])
				case b.Type == "thinking" && thought != "": // only the deltas have it
					texts, thought = append(texts, said{"reasoning", "assistant", l.Parent, thought}), ""
				case b.Type == "tool_use":
					calls = append(calls, &called{ID: b.ID, Name: b.Name, Subagent: l.Parent, Input: b.Input})
				case b.Type == "tool_result":
					endCall(calls, b.ToolUseID, b.IsError, b.Content)
				}
			}
		}
		for input, texts := range map[string][]said{text: texts, withoutPartials.String(): finished} {
			state := ingesttest.Fold(t, "claude", input)
			checkText(t, state, texts)
			checkTools(t, state, calls)
			checkSound(t, state, "tool_failed", "model_failed", "turn_failed")
			same(t, "turns", nodes(state, projection.NodeTurn), turns)
			same(t, "actions", nodes(state, projection.NodeAction), actions)
			same(t, "status", state.Runtime.Status, turns[len(turns)-1])
			same(t, "output tokens", state.Session.Usage().OutputTokens, tokens)
			if math.Abs(state.Session.CostUSD()-cost) > 1e-6 {
				t.Errorf("cost %v, want %v", state.Session.CostUSD(), cost)
			}
			roster := map[string]projection.Status{}
			for _, node := range state.TeamWorkbench.RosterNodes {
				roster[node.ParentID] = node.Status
			}
			same(t, "subagents by call", roster, subagents)
			for _, fault := range apiErrors {
				if !slices.ContainsFunc(state.Diagnostics, func(d projection.Diagnostic) bool { return d.Code == "model_failed" && d.Detail == fault }) {
					t.Errorf("no diagnostic says %q", fault)
				}
			}
		}
	})
}

func TestPiRecordings(t *testing.T) {
	type line struct {
		Type     string
		Messages []struct { // agent_end lists the whole run; the adapter reads none of it
			Role, ToolCallID string
			IsError          bool
			Content          json.RawMessage
			Usage            struct {
				Output int64
				Cost   struct{ Total float64 }
			}
		}
	}
	eachRecording(t, "pi/*", func(t *testing.T, text string) {
		var texts []said
		var calls []*called
		var cost float64
		var tokens int64
		for _, l := range decodeAll[line](t, text) {
			for _, m := range l.Messages {
				cost, tokens = cost+m.Usage.Cost.Total, tokens+m.Usage.Output
				if m.Role == "toolResult" {
					endCall(calls, m.ToolCallID, m.IsError, decodeAll[any](t, string(m.Content)))
					continue
				}
				for _, b := range decodeAll[contentBlock](t, string(m.Content)) {
					switch {
					case b.Text != "":
						texts = append(texts, said{"text", m.Role, "", b.Text})
					case b.Thinking != "":
						texts = append(texts, said{"reasoning", m.Role, "", b.Thinking})
					case b.Type == "toolCall":
						calls = append(calls, &called{ID: b.ID, Name: b.Name, Input: b.Arguments})
					}
				}
			}
		}
		state := ingesttest.Fold(t, "pi", text)
		checkText(t, state, texts)
		checkTools(t, state, calls)
		checkSound(t, state, "tool_failed")
		same(t, "turns", nodes(state, projection.NodeTurn), slices.Repeat([]projection.Status{projection.Completed}, strings.Count(text, `"agent_end"`)))
		same(t, "status", state.Runtime.Status, projection.Completed)
		same(t, "output tokens", state.Session.Usage().OutputTokens, tokens)
		if math.Abs(state.Session.CostUSD()-cost) > 1e-6 {
			t.Errorf("cost %v, want %v", state.Session.CostUSD(), cost)
		}
	})
}

// stockFold is what the stock AG-UI client holds after an input.
type stockFold struct {
	State      any
	Interrupts []struct{ ID string }
	Messages   []struct {
		Role, ToolCallID, SubagentRunID string
		Content                         any
		ToolCalls                       []struct {
			ID       string
			Function struct{ Name, Arguments string }
		}
	}
}

func foldInStockClient(t *testing.T, paths []string) []stockFold {
	dir := filepath.Dir(testbed.NodeModules(t, "@ag-ui/client"))
	var stderr bytes.Buffer
	node := exec.CommandContext(t.Context(), testbed.Need(t, "node"), append([]string{filepath.Join(dir, "adapters", "agui-fold.js")}, paths...)...)
	node.Stderr = &stderr
	out, err := node.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	stock := decodeAll[stockFold](t, string(out))
	same(t, "files", len(stock), len(paths))
	return stock
}

func (f stockFold) contents(t *testing.T) (texts []said, calls []*called) {
	for _, m := range f.Messages {
		text, _ := m.Content.(string)
		blocks, _ := m.Content.([]any)
		for _, block := range blocks {
			if piece, ok := block.(map[string]any)["text"].(string); ok {
				text += piece
			}
		}
		switch {
		case m.Role == "tool":
			endCall(calls, m.ToolCallID, false, text)
		case m.Role == "reasoning":
			texts = append(texts, said{"reasoning", "assistant", m.SubagentRunID, text})
		case text != "" || blocks != nil:
			texts = append(texts, said{"text", m.Role, m.SubagentRunID, text})
		}
		for _, c := range m.ToolCalls {
			calls = append(calls, &called{ID: c.ID, Name: c.Function.Name, Status: projection.Waiting, Input: decodeAll[any](t, c.Function.Arguments)[0]})
		}
	}
	return texts, calls
}

// The order is left out, since the stock client appends a prompt that a snapshot brings after its answer. A subagent's
// prompt is on its node. The outlines in testdata hold both.
func TestAGUIProducersTextAndArgumentsAreTheStockClients(t *testing.T) {
	paths := testbed.Inputs(t, "agui-*/*")
	for i, stock := range foldInStockClient(t, paths) {
		texts, calls := stock.contents(t)
		state := ingesttest.Fold(t, "agui", readFile(t, paths[i]))
		got, want := map[any]int{}, map[any]int{}
		for _, text := range texts {
			want[text]++
		}
		for _, call := range calls {
			want[fmt.Sprint(call.ID, call.Name, call.Input)] = 1 // it holds a call twice if a later run lists it in another message
		}
		for _, part := range state.Messages {
			if part.Type == projection.PartText || part.Type == projection.PartReasoning {
				got[said{part.Type, part.Role, part.SubagentID, part.Text}]++
			}
		}
		for _, node := range state.TeamWorkbench.RosterNodes {
			if node.Prompt != "" {
				got[said{"text", "user", node.NodeID, node.Prompt}]++
			}
		}
		for _, tool := range state.Tools {
			got[fmt.Sprint(tool.ToolCallID, tool.Name, decodeAll[any](t, string(tool.Input))[0])]++
		}
		same(t, paths[i], got, want)
	}
}

func TestAGUIRecordingsFoldAsInTheStockClient(t *testing.T) {
	paths := testbed.Recordings(t, "ag-ui/*")
	for i, want := range foldInStockClient(t, paths) {
		t.Run(filepath.Base(paths[i]), func(t *testing.T) {
			texts, calls := want.contents(t)
			state := ingesttest.Fold(t, "agui", readFile(t, paths[i]))
			checkText(t, state, texts)
			checkTools(t, state, calls)
			checkSound(t, state)
			same(t, "pending actions", state.Runtime.PendingActions, len(want.Interrupts))
			same(t, "status", state.Runtime.Status, map[bool]projection.Status{true: projection.Waiting, false: projection.Completed}[len(want.Interrupts) > 0])
			same(t, "turns", len(nodes(state, projection.NodeTurn)), strings.Count(readFile(t, paths[i]), `"RUN_STARTED"`))
			if shared := state.Session["state"]; shared != nil || len(want.State.(map[string]any)) > 0 {
				checkValue(t, "the shared state", shared, "", "", want.State)
			}
		})
	}
}

func TestAnApprovalSpansTwoRuns(t *testing.T) {
	first, second := recording(t, "ag-ui/*Step09*turn1*"), recording(t, "ag-ui/*Step09*turn2*")
	ingesttest.Expect(t, ingesttest.Fold(t, "agui", first), `
		turn completed
		tool delete_file waiting {"filename":"report-draft.txt"}
		action ficc_Id_1 tool_confirmation pending
		status waiting`)
	state := ingesttest.Fold(t, "agui", first, second)
	same(t, "actions", nodes(state, projection.NodeAction), []projection.Status{projection.Resolved})
	checkTools(t, state, []*called{{
		ID: "call_Id_1", Name: "delete_file", Status: projection.Completed,
		Input: map[string]any{"filename": "report-draft.txt"}, Output: `"File 'report-draft.txt' deleted successfully."`,
	}})
	same(t, "status", state.Runtime.Status, projection.Completed)
}

func TestACallIDUnderAnotherNameIsAnotherCall(t *testing.T) {
	state := ingesttest.Fold(t, "agui", recording(t, "ag-ui/*Step04*turn1*"), recording(t, "ag-ui/*Step04*turn2*"))
	if len(state.Tools) != 2 || state.Tools[0].Name != "request_approval" || state.Tools[1].Name != "ApproveExpenseReport" ||
		state.Tools[1].Status != projection.Completed {
		t.Error(ingesttest.Outline(state))
	}
}

func TestPublishedExampleEvents(t *testing.T) {
	eachRecording(t, "runtime-event/*", func(t *testing.T, text string) {
		want := decodeAll[struct{ Type, EventID, ActionID string }](t, text)[0]
		state := ingesttest.Fold(t, "events", text)
		if len(state.Timeline) != 1 || state.Timeline[0].Type != want.Type || state.Timeline[0].SourceEventID != want.EventID {
			t.Errorf("timeline %+v, want one entry for %+v", state.Timeline, want)
		}
		same(t, "waiting", state.Runtime.Status == projection.Waiting, want.Type == "action.required")
	})
}
