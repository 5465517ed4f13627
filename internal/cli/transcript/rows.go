package transcript

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/projection"
)

const (
	nameWidth    = 60
	previewWidth = 160
)

// tool shows a call once its input is known, and again when it waits or ends.
func (p *Printer) tool(t *projection.Tool) {
	input := cmp.Or(preview(t.Input), Line(t.InputPreview, previewWidth))
	argumentsPending := t.Status == projection.Running && t.InputRef == "" && (len(t.Input) == 0 || string(t.Input) == "{}")
	if argumentsPending {
		input = ""
	}
	if !p.changed("tool", t.Order, string(t.Status)) && (input == "" || p.shown[rowKey{"input", t.Order}] != "") {
		return
	}
	if p.open != t.Order || t.Status != projection.Running {
		p.heading(fmt.Sprintf("tool %s%s: %s", Line(cmp.Or(t.Name, t.ToolCallID), nameWidth), p.within(t.SubagentID), t.Status))
		p.open = t.Order
	}
	if input != "" && p.changed("input", t.Order, "shown") {
		p.detail("in:  " + input)
	}
	if output := cmp.Or(preview(t.Output), Line(t.OutputPreview, previewWidth)); output != "" {
		p.detail("out: " + output)
		p.explained = t.Status == projection.Failed
	}
}

// custom shows a part of the app's own, and again whenever what is shown of its data changes.
func (p *Printer) custom(part *projection.Part) {
	data := cmp.Or(preview(part.Data), Line(part.DataPreview, previewWidth))
	if part.State == projection.Retracted || !p.changed("custom", part.Order, "="+data) {
		return
	}
	p.heading(strings.TrimSpace("custom "+Line(part.Name, nameWidth)+" "+Line(part.ID, nameWidth)) + p.within(part.SubagentID))
	p.detail(data)
}

// preview shows a JSON value on one line, and text without its quotes.
func preview(value []byte) string {
	if v := jsonx.Value(value); v.IsString() {
		return Line(v.Text(), previewWidth)
	} else if !v.Present() {
		return ""
	}
	return Line(string(value), previewWidth)
}

func (p *Printer) action(a *projection.Action) {
	outcome := string(a.Status)
	if a.Answer != nil {
		if a.Status == projection.Pending {
			outcome = "answered"
		}
		outcome += ", " + strings.TrimSpace(a.Answer.Decision+" "+preview(a.Answer.Value))
		if a.Answer.By != "" {
			outcome += " by " + a.Answer.By
		}
	} else if a.Decision != "" {
		outcome += ", " + a.Decision
	}
	if !p.changed("action", a.Order, outcome) {
		return
	}
	p.heading(fmt.Sprintf("action %s%s: %s", Line(a.ActionID, previewWidth), p.within(a.SubagentID), Line(outcome, previewWidth)))
	if a.Title != "" {
		p.detail(Line(a.Title, previewWidth))
	}
	if a.Status == projection.Pending && a.Answer == nil && len(a.Request) > 0 {
		p.detail(string(a.Request)) // not shortened: nobody should approve a request after seeing only its start
	}
}

// node shows the work that has no row of its own in the conversation.
func (p *Printer) node(n *projection.Node) {
	switch n.NodeType {
	case projection.NodeSubagent, projection.NodeWorker, projection.NodeTask, projection.NodeJob:
	case projection.NodeTurn:
		if n.PromptID != "" && n.ClaimID == "" && n.Cause == projection.CauseUnattended && p.changed("node", n.Order, string(n.Status)) {
			p.heading("cancelled while it was queued:")
		}
		return
	default:
		return
	}
	if p.changed("node", n.Order, string(n.Status)) {
		p.heading(fmt.Sprintf("%s %s: %s", n.NodeType, Line(cmp.Or(n.Title, n.NodeID), nameWidth), Line(string(n.Status), nameWidth)))
		if n.Summary != "" && n.Summary != n.Title {
			p.detail(Line(n.Summary, previewWidth))
		}
	}
}

func (p *Printer) artifact(kind string, a *projection.Artifact) {
	if p.changed(kind, a.Order, fmt.Sprint(a.Version)) {
		p.heading(kind + " " + Line(cmp.Or(a.Title, a.Path, a.ID), previewWidth))
	}
}

func (p *Printer) diagnostic(d *projection.Diagnostic) {
	// A repeated diagnostic is shown again each time that its count gains a digit.
	if !p.changed("diagnostic", d.Order, fmt.Sprint(len(fmt.Sprint(d.Count)))) {
		return
	}
	if d.Code == "tool_failed" && p.explained {
		return
	}
	heading := "! " + Line(d.Code+": "+d.Title, previewWidth)
	if d.Count > 1 {
		heading += fmt.Sprintf(" (%d times)", d.Count)
	}
	p.heading(heading)
	if d.Detail != "" && d.Detail != d.Title {
		p.detail(Line(d.Detail, 4*previewWidth))
	}
}

func totals(state *projection.State) string {
	facts := []string{"-- " + string(state.Runtime.Status)}
	count := func(n int64, one, many string) {
		if n == 1 {
			facts = append(facts, "1 "+one)
		} else if n > 1 {
			facts = append(facts, fmt.Sprintf("%d %s", n, many))
		}
	}
	h := state.Hydration
	if h.Status == projection.Repairing || h.Status == projection.Degraded {
		facts = append(facts, string(h.Status))
	}
	count(int64(state.Runtime.PendingActions), "action pending", "actions pending")
	count(int64(state.Runtime.BackgroundWork), "in the background", "in the background")
	count(h.EventCount, "event", "events")
	count(h.Duplicates, "duplicate", "duplicates")
	count(h.Fenced, "fenced", "fenced")
	count(h.Invalid, "invalid", "invalid")
	if state.Runtime.Epoch > 1 {
		facts = append(facts, fmt.Sprintf("epoch %d", state.Runtime.Epoch))
	}
	if model := state.Session.Text("model"); model != "" {
		facts = append(facts, Line(model, nameWidth))
	}
	count(state.Session.Usage().OutputTokens, "output token", "output tokens")
	if cost := state.Session.CostUSD(); cost > 0 {
		facts = append(facts, fmt.Sprintf("$%.4f", cost))
	}
	return strings.Join(facts, ", ")
}
