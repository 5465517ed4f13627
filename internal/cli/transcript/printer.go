// Package transcript writes sessions for a person at a terminal.
package transcript

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/projection"
)

// Printer writes a session as it grows. It only appends, so its output also suits a pipe. Headings start at the margin
// and a session's own text never does, so text cannot pose as a heading.
type Printer struct {
	out *bufio.Writer
	// shown is what was last written of each row, by kind and order.
	shown map[rowKey]string
	texts map[int64]*strings.Builder
	// subagents has the titles by id.
	subagents map[string]string
	open      int64 // the order of the part whose text ends the output, or noPart
	midLine   bool
	started   bool
	explained bool // the output ends with a failed call and its reason
	status    string
}

type rowKey struct {
	kind  string
	order int64
}

const noPart = -1

// New returns a printer that has shown nothing.
func New(w io.Writer) *Printer {
	p := &Printer{out: bufio.NewWriter(w), open: noPart}
	p.forget()
	return p
}

func (p *Printer) forget() {
	p.shown, p.texts, p.subagents, p.status = map[rowKey]string{}, map[int64]*strings.Builder{}, map[string]string{}, ""
}

// Write writes a whole state, and a line of its totals.
func Write(w io.Writer, state *projection.State) error {
	p := New(w)
	rows := state.Patch()
	rows.Runtime = nil
	if err := p.Apply(rows); err != nil {
		return err
	}
	p.heading(totals(state))
	return p.Close()
}

// Restart prints why the output so far is out of date, and forgets it, so that rows are printed again.
func (p *Printer) Restart(reason string) {
	p.forget()
	p.heading("-- " + reason)
}

// Apply writes what is new in the rows. Giving a row again, unchanged, writes nothing.
func (p *Printer) Apply(patch *projection.Patch) error {
	if patch.Rewound() {
		p.rewound(patch.Messages)
		patch = &projection.Patch{Rows: patch.Remaining(), Runtime: patch.Runtime}
	}
	var steps []step
	for i := range patch.Graph {
		node := &patch.Graph[i]
		if node.NodeType == projection.NodeSubagent {
			p.subagents[node.NodeID] = node.Title
		}
		steps = append(steps, step{node.Order, node.TurnID, func() { p.node(node) }})
	}
	steps = appendSteps(steps, patch.Messages, func(r *projection.Part) step { return step{r.Order, r.TurnID, func() { p.part(r) }} })
	steps = appendSteps(steps, patch.Tools, func(r *projection.Tool) step { return step{r.Order, r.TurnID, func() { p.tool(r) }} })
	steps = appendSteps(steps, patch.Actions, func(r *projection.Action) step { return step{r.Order, r.TurnID, func() { p.action(r) }} })
	steps = appendSteps(steps, patch.Artifacts, func(r *projection.Artifact) step {
		return step{r.Order, "", func() { p.artifact("artifact", r) }}
	})
	steps = appendSteps(steps, patch.Evidence, func(r *projection.Artifact) step {
		return step{r.Order, "", func() { p.artifact("evidence", r) }}
	})
	steps = appendSteps(steps, patch.Diagnostics, func(r *projection.Diagnostic) step { return step{r.Order, r.TurnID, func() { p.diagnostic(r) }} })
	sortByTurn(steps, patch.Graph)
	for _, s := range steps {
		s.write()
	}
	if patch.Runtime != nil {
		p.runtime(patch.Runtime)
	}
	return p.out.Flush()
}

// A step writes one row.
type step struct {
	order  int64
	turnID string
	write  func()
}

// sortByTurn sorts the steps by order, but keeps each turn's rows together, so that a prompt that was sent during an
// earlier turn comes after that turn's reply.
func sortByTurn(steps []step, nodes []projection.Node) {
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(a.order, b.order) })
	turnAt := map[int64]string{}
	for i := range nodes {
		if nodes[i].NodeType == projection.NodeTurn {
			turnAt[nodes[i].Order] = nodes[i].NodeID
		}
	}
	latest, places := map[string]int64{}, map[int64]int64{} // a turn's id can be reused
	var newest int64                                        // the place of a row that names no known turn
	for _, s := range steps {
		if id, ok := turnAt[s.order]; ok {
			latest[id], newest = s.order, s.order
		}
		places[s.order] = cmp.Or(latest[s.turnID], newest)
	}
	slices.SortStableFunc(steps, func(a, b step) int { return cmp.Compare(places[a.order], places[b.order]) })
}

func appendSteps[Row any](steps []step, rows []Row, of func(*Row) step) []step {
	for i := range rows {
		steps = append(steps, of(&rows[i]))
	}
	return steps
}

// Close ends the last line.
func (p *Printer) Close() error {
	p.endLine()
	return p.out.Flush()
}

// rewound says from where on the output no longer holds, if any of the withdrawn text was shown.
func (p *Printer) rewound(parts []projection.Part) {
	said := false
	for i := range parts {
		if part := &parts[i]; part.Cause == projection.CauseRewind && part.State == projection.Retracted {
			if text := p.texts[part.Order]; text != nil && !said {
				p.heading(fmt.Sprintf("-- rewound: everything from %q onward is withdrawn", Line(text.String(), nameWidth)))
				said = true
			}
			delete(p.texts, part.Order)
		}
	}
}

func (p *Printer) runtime(r *projection.Runtime) {
	// The status "running" is not printed: the output shows it, and it would interrupt streaming text.
	if status := string(r.Status); status != p.status && r.Status != projection.Running {
		p.heading("-- " + status)
	}
	p.status = string(r.Status)
}

func (p *Printer) part(part *projection.Part) {
	if part.Type == projection.PartCustom {
		p.custom(part)
	}
	if part.Type != projection.PartText && part.Type != projection.PartReasoning {
		return // the other parts stand for rows that are shown themselves
	}
	text := p.texts[part.Order]
	if part.State == projection.Retracted {
		if text != nil && text.Len() > 0 {
			p.heading(p.speaker(part) + " (withdrawn)")
		}
		delete(p.texts, part.Order)
		return
	}
	if text == nil {
		text = new(strings.Builder)
		p.texts[part.Order] = text
	}
	note, from := "", min(part.TextFrom, text.Len())
	added, extends := strings.CutPrefix(part.Text, text.String()[from:])
	if !extends {
		note, added, p.open = " (corrected)", text.String()[:from]+part.Text, noPart
		text.Reset()
	} else if text.Len() > 0 {
		note = " (continued)"
	}
	if added != "" {
		if p.open != part.Order {
			p.heading(p.speaker(part) + note)
			p.open = part.Order
		}
		text.WriteString(added)
		p.indented(added)
	}
	interrupted := part.State == projection.Interrupted || part.State == projection.Failed
	if interrupted && text.Len() > 0 && p.changed("part", part.Order, string(part.State)) {
		if p.open != part.Order {
			p.heading(p.speaker(part))
		}
		p.detail("[" + string(part.State) + "]")
		p.open = noPart
	}
}

func (p *Printer) speaker(part *projection.Part) string {
	who := cmp.Or(Line(part.Role, nameWidth), "assistant")
	if part.Type == projection.PartReasoning && who != "plan" {
		who = "reasoning"
	}
	return who + p.within(part.SubagentID)
}

func (p *Printer) within(subagent string) string {
	if subagent == "" {
		return ""
	}
	return " [" + Line(cmp.Or(p.subagents[subagent], subagent), nameWidth) + "]"
}

// changed notes what a row now shows, and reports whether that is new.
func (p *Printer) changed(kind string, order int64, shows string) bool {
	key := rowKey{kind, order}
	before := p.shown[key]
	p.shown[key] = shows
	return before != shows
}

func (p *Printer) endLine() {
	if p.midLine {
		_ = p.out.WriteByte('\n') // Flush reports the error
		p.midLine = false
	}
}

// heading prints a heading. The caller has cleaned text.
func (p *Printer) heading(text string) {
	p.endLine()
	if p.started {
		_ = p.out.WriteByte('\n')
	}
	_, _ = fmt.Fprintln(p.out, text)
	p.started, p.open, p.explained = true, noPart, false
}

func (p *Printer) detail(text string) {
	p.endLine()
	p.indented(text)
	p.endLine()
}

func (p *Printer) indented(text string) {
	for line := range strings.Lines(Clean(text)) {
		if !p.midLine && line != "\n" {
			_, _ = p.out.WriteString("  ")
		}
		_, _ = p.out.WriteString(line)
		p.midLine = !strings.HasSuffix(line, "\n")
	}
}
