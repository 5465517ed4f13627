// Package ingesttest folds inputs for the tests of the pipeline and of the adapters.
package ingesttest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/agentfold/agentfold/adapter"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/projection"
)

// Log is a session's events, to which inputs are added one after another.
type Log struct {
	Events   []envelope.Event
	BadLines []string
}

// Sink appends to the log.
func (l *Log) Sink() adapter.Sink {
	return adapter.SinkFunc(func(e *envelope.Event) error {
		l.Events = append(l.Events, e.Clone())
		return nil
	})
}

// Add reads an input into the log.
func (l *Log) Add(t testing.TB, options adapter.Options, input string) adapter.Result {
	t.Helper()
	options.OnBadLine = func(bad adapter.BadLine) { l.BadLines = append(l.BadLines, bad.Error()) }
	result, err := adapter.Convert(t.Context(), strings.NewReader(input), l.Sink(), options)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// State folds the log.
func (l *Log) State() projection.State { return projection.Project(l.Events, projection.Options{}) }

// Fold publishes the inputs, which must have no bad line, to one session.
func Fold(t testing.TB, format string, inputs ...string) projection.State {
	t.Helper()
	var log Log
	for _, input := range inputs {
		log.Add(t, adapter.Options{Format: format}, input)
	}
	if len(log.BadLines) > 0 {
		t.Fatalf("bad lines: %q", log.BadLines)
	}
	return log.State()
}

// Outline gives a line for each turn, text, tool, action, subagent, task and diagnostic, and last the status.
func Outline(state projection.State) string {
	type line struct {
		order int64
		text  string
	}
	var lines []line
	add := func(row projection.Row, subagent string, words ...any) {
		text := strings.Join(strings.Fields(fmt.Sprintln(words...)), " ")
		if subagent != "" {
			text += " in " + subagent
		}
		lines = append(lines, line{row.Order, text})
	}
	for _, n := range state.Graph {
		switch n.NodeType {
		case projection.NodeTurn:
			add(n.Row, "", "turn", n.Status)
		case projection.NodeSubagent, projection.NodeTask:
			add(n.Row, "", n.NodeType, n.NodeID, n.Status)
		}
	}
	for _, p := range state.Messages {
		switch p.Type {
		case projection.PartText:
			add(p.Row, p.SubagentID, p.Role, p.State, fmt.Sprintf("%q", p.Text))
		case projection.PartReasoning:
			add(p.Row, p.SubagentID, p.Type, p.State, fmt.Sprintf("%q", p.Text))
		}
	}
	for _, c := range state.Tools {
		add(c.Row, c.SubagentID, "tool", c.Name, c.Status, string(c.Input), string(c.Output))
	}
	for _, a := range state.Actions {
		add(a.Row, a.SubagentID, "action", a.ActionID, a.ActionType, a.Status, a.Decision)
	}
	slices.SortStableFunc(lines, func(a, b line) int { return cmp.Compare(a.order, b.order) })
	var out strings.Builder
	for _, l := range lines {
		out.WriteString(l.text + "\n")
	}
	for _, d := range state.Diagnostics {
		out.WriteString("diagnostic " + d.Code + "\n")
	}
	return out.String() + "status " + string(state.Runtime.Status)
}

// Expect fails unless the state has that outline.
func Expect(t testing.TB, state projection.State, outline string) {
	t.Helper()
	var want []string
	for line := range strings.Lines(strings.TrimSpace(outline)) {
		want = append(want, strings.TrimSpace(line))
	}
	if got := Outline(state); got != strings.Join(want, "\n") {
		t.Errorf("got:\n%s\n\nwant:\n%s", got, strings.Join(want, "\n"))
	}
}

// Scenarios runs a file of cases. Each has a "# title", inputs with a line "====" between them, "----" and an outline.
func Scenarios(t *testing.T, format, text string) {
	for _, scenario := range strings.Split("\n"+text, "\n# ")[1:] {
		title, rest, _ := strings.Cut(scenario, "\n")
		inputs, outline, _ := strings.Cut(rest, "\n----\n")
		t.Run(title, func(t *testing.T) { Expect(t, Fold(t, format, strings.Split(inputs, "\n====\n")...), outline) })
	}
}
