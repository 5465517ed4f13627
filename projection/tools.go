package projection

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// keptPreview is how much a row keeps of a value that it cannot hold whole.
const keptPreview = 1 << 10

// toolRow is a call with its part, its node, and the timeline entry of its arguments.
type toolRow struct {
	shown
	Tool
	link
	deltas    *Entry
	arguments *strings.Builder // holds the input's text while that streams
	scopeName cachedName
}

func (r *toolRow) AppendKey(dst []byte) []byte {
	if r.Superseded {
		return dst
	}
	return rowstore.AppendKey(dst, toolKey, r.ToolCallID)
}

func toolsOf(scopeName, messageID string) group {
	return group{Kind: byMessage, Name: messageID, Scope: scopeName}
}

func (r *toolRow) Groups(m *rowstore.Groups) uint64 {
	r.settleGroups(m, r.Status)
	if r.Status.Open() && !r.Detached {
		m[2] = toolsOf(r.scopeName.of(&r.Scope), r.MessageID)
	}
	return uint64(r.Order)
}

func (r *toolRow) Size() int {
	n := 520 + 3*(len(r.ToolCallID)+len(r.Name)+len(r.TurnID)) + r.workSize()
	if r.deltas != nil {
		n += r.deltas.size()
	}
	return n + len(r.Input) + len(r.InputPreview) + len(r.Output) + len(r.OutputPreview) + len(r.Attachments) + len(r.Progress)
}

func (r *toolRow) Revision() int64 {
	if r.deltas != nil {
		return max(r.Rev, r.deltas.Rev)
	}
	return r.Rev
}

func (r *toolRow) status() Status { return r.Status }

func (r *toolRow) export(d *document, since int64) {
	add(&d.Rows.Tools, &r.Tool, r.Rev, since)
	if r.deltas != nil {
		add(&d.Rows.Timeline, r.deltas, r.deltas.Rev, since)
	}
	if r.nodeRev <= since {
		return
	}
	d.Rows.Graph = append(d.Rows.Graph, r.node(NodeTool, r.ToolCallID, r.Name, r.Status, &r.Work))
	d.Rows.Messages = append(d.Rows.Messages, r.part(r.nodeRev))
}

// part returns the part that stands for the call among the messages.
func (r *Tool) part(rev int64) Part {
	part := Part{
		PartID: rowID("part", r.Order), Type: PartTool, Role: roleAssistant, State: r.Status, Text: r.Name,
		ToolCallID: r.ToolCallID, Work: Work{
			Row: Row{Order: r.Order, Rev: rev}, Scope: Scope{ThreadID: r.ThreadID, TurnID: r.TurnID, SubagentID: r.SubagentID},
			Refs: []envelope.Ref{}, CreatedAt: r.CreatedAt,
		},
	}
	switch {
	case r.Cause == CauseRetracted:
		part.State = Retracted
	case r.Status == Completed:
		part.State = Available
	case r.Status.Open():
		part.State = Streaming
	}
	return part
}

func (r *toolRow) enter(p *Projector, status Status) {
	r.Status, r.nodeRev, r.arguments = status, r.Rev, nil
	if !status.Open() && r.Cause == "" {
		r.Progress = ""
	}
	if r.deltas != nil && r.deltas.Status == Running {
		r.deltas.Status, r.deltas.Rev = Completed, r.Rev
	}
}

func (r *toolRow) asParent() link { return link{parentID: r.ToolCallID, parentOrder: r.Order} }

func (p *Projector) findTool(id string) *toolRow {
	if id == "" {
		return nil
	}
	if r := p.recent.tool; r == nil || r.ToolCallID != id || r.Superseded {
		p.recent.tool = rowstore.Find[*toolRow](p.rows, toolKey, id)
	}
	return p.recent.tool
}

func (c *current) toolName() string {
	return truncate(c.payload.Text("name", "toolName", "tool_name", "tool"), titleBytes)
}

// newTool starts the call that the current event names.
func (p *Projector) newTool() *toolRow {
	c := &p.cur
	parent := p.parentOf(NodeTool)
	r := &toolRow{link: parent, scopeName: cachedName(p.scopeName()), Tool: Tool{
		ToolCallID: c.event.ToolCallID, Name: cmp.Or(c.toolName(), truncate(c.event.Title, titleBytes)),
		MessageID: string(c.messageID()), AttemptID: c.event.AttemptID, Work: p.newWork(),
	}}
	p.setStatus(r, Running, "")
	p.syncToolStatus(r)
	return r
}

// currentTool returns the call that the current event names, which starts now if its start was never published.
func (p *Projector) currentTool() *toolRow {
	if !p.requireID(p.cur.event.ToolCallID, "toolCallId") {
		return nil
	}
	r := p.findTool(p.cur.event.ToolCallID)
	if r == nil {
		r = p.newTool()
	}
	return r
}

func (p *Projector) startTool() {
	c := &p.cur
	if !p.requireID(c.event.ToolCallID, "toolCallId") {
		return
	}
	name := c.toolName()
	r := p.findTool(c.event.ToolCallID)
	if r != nil && !c.late && r.isOtherCall(name, &c.scope) {
		p.supersede(r)
		r = nil
	}
	p.agentEventToolStarts()
	if r == nil {
		r = p.newTool()
	} else if r.Detached && r.Status.Open() && !c.late { // a later run takes up the call that was left waiting
		r.Scope, r.scopeName, r.Detached, r.Durable = c.scope, "", false, false
		p.setStatus(r, Running, "")
		p.syncToolStatus(r)
	}
	p.edit(r, func() {
		if r.Name == "" {
			r.Name, r.nodeRev = name, r.Rev
		}
	})
	if input := toolInput(c.payload); input != nil && (r.Status.Open() || r.Input == nil && r.InputRef == "") {
		p.setInput(r, input)
	}
}

// isOtherCall reports whether a start under this call's id is a new call, and not this one's start again.
func (r *toolRow) isOtherCall(name string, scope *Scope) bool {
	switch {
	case r.Name != "" && name != "" && r.Name != name:
		return true
	case r.Status.Open():
		return r.Epoch != scope.Epoch
	}
	return r.Cause == CauseRetracted || r.Epoch != scope.Epoch || r.RuntimeID != scope.RuntimeID || scope.TurnID != "" && r.TurnID != scope.TurnID
}

func (p *Projector) toolArguments() {
	c := &p.cur
	r := p.currentTool()
	if r == nil {
		p.addEntry(true)
		return
	}
	first := r.deltas == nil
	if first {
		r.deltas = new(Entry)
	}
	p.countDelta(r.deltas, r.Order)
	if p.rows.Put(r); first { // the entry has a new Rev, and the tool so far has none
		r.deltas.Title = cmp.Or(r.Name, r.deltas.Title)
	}
	switch input := toolInput(c.payload); {
	case c.late && input == nil:
		if !p.rows.Seen(seenWholeInput, rowID(sourceInput, r.Order)) {
			p.streamInput(r, first)
		}
		if !r.Status.Open() {
			r.deltas.Status = Completed
		}
	case !r.Status.Open() && !c.payload.Get("replaces").True() && (!c.late || r.Input != nil):
		r.deltas.Status = Completed
	case input != nil:
		p.setInput(r, input)
		r.deltas.Status = Completed
	default:
		// A later run may state the arguments again, and a whole object has no room for a second.
		p.streamInput(r, first || r.Input != nil && p.seq.Gaps == 0 && bytes.HasPrefix(c.payload.Get("delta", "text"), []byte(`"{`)))
	}
}

// streamInput adds a delta to a call's arguments. On a restart it replaces them: a start may carry an empty input in
// place of the one that will stream.
func (p *Projector) streamInput(r *toolRow, restart bool) {
	if restart {
		p.edit(r, func() { r.Input, r.InputPreview, r.InputRef = nil, "", "" })
	}
	half := r.HalfRune
	delta := joinDelta(p.cur.payload.Get("delta", "text"), &half)
	p.outcome.ArgumentsOf, p.outcome.Arguments = r.Order, delta
	if half != r.HalfRune {
		p.edit(r, func() { r.HalfRune = half })
	}
	switch {
	case len(delta) == 0:
	case p.seq.Gaps > 0 || p.seq.Late > 0:
		p.orderInput(r, delta, restart)
	case r.InputRef == "":
		before := r.InputPreview + string(r.Input)
		if r.arguments == nil || r.arguments.String() != before {
			r.arguments = new(strings.Builder)
			r.arguments.WriteString(before)
		}
		r.arguments.Write(delta)
		p.showInput(r, r.arguments.String(), Source{Number: p.nextRev(), Start: before})
	}
}

// showInput shows the arguments that have streamed so far. If they are too long for the row, source says where they are.
func (p *Projector) showInput(r *toolRow, text string, source Source) {
	p.edit(r, func() {
		switch {
		case len(text) > PreviewBytes:
			r.Input, r.InputPreview, r.InputRef, r.arguments = nil, truncate(text, keptPreview), rowID(sourceInput, r.Order), nil
			source.Streamed, source.Tool = true, r.Order
			p.setSource(r.InputRef, source)
		case text[len(text)-1] == '}' && !jsonx.Deeper([]byte(text), envelope.MaxDepth) && jsonx.Valid([]byte(text)):
			r.Input, r.InputPreview = jsonx.Compact([]byte(text)), ""
		default:
			r.Input, r.InputPreview = nil, text
		}
	})
}

func (p *Projector) setInput(r *toolRow, input jsonx.Value) {
	if p.seq.Gaps > 0 && string(input) != "{}" {
		p.rows.See(seenWholeInput, rowID(sourceInput, r.Order))
	}
	whole, preview, ref := p.valueOrRef(sourceInput, r.Order, input)
	p.edit(r, func() { r.Input, r.InputPreview, r.InputRef, r.HalfRune, r.arguments = whole, preview, ref, 0, nil })
}

// valueOrRef returns a value that is small enough for a row, or else a preview and a ref.
func (p *Projector) valueOrRef(kind string, order int64, value jsonx.Value) (whole json.RawMessage, preview, ref string) {
	if len(value) <= PreviewBytes {
		return jsonx.Compact(value), "", ""
	}
	var text []byte
	long := value.LongerThan(PreviewBytes)
	switch {
	case long:
		text = value.Prefix(keptPreview + 1)
	case value.IsString():
		text = value.Bytes()
	default:
		text = jsonx.Compact(value)
	}
	switch {
	case long || len(text) > PreviewBytes:
		ref = rowID(kind, order)
		p.setSource(ref, Source{Position: p.cur.position, EventID: p.cur.event.EventID, Item: p.cur.item, Tool: order})
		return nil, truncate(text[:keptPreview+1], keptPreview), ref
	case value.IsString():
		return jsonx.AppendString(nil, text), "", ""
	}
	return text, "", ""
}

func (p *Projector) toolProgress() {
	if r := p.currentTool(); r != nil && r.Status.Open() {
		p.edit(r, func() { r.Progress = truncate(cmp.Or(p.cur.message(), p.cur.payload.Text("text")), titleBytes) })
	}
}

func (p *Projector) addToolRefs() {
	if r := p.findTool(p.cur.event.ToolCallID); r != nil {
		p.edit(r, func() { r.Refs = mergeRefs(r.Refs, p.cur.event.Refs) })
	}
}

func endTool(status Status) handler { return func(p *Projector) { p.endTool(status) } }

func (p *Projector) endTool(status Status) {
	c := &p.cur
	r := p.currentTool()
	if r == nil || !mayEnd(r) && !c.payload.Get("replaces").True() {
		return
	}
	if c.event.Status == "failed" || c.payload.Get("isError", "is_error").True() {
		status = Failed
	}
	if output := toolOutput(c.payload); output != nil {
		r.Output, r.OutputPreview, r.OutputRef = p.valueOrRef(sourceOutput, r.Order, output)
	}
	if attachments := c.payload.Get("attachments"); attachments.IsArray() {
		r.Attachments = jsonx.Compact(attachments)
	}
	r.Refs = mergeRefs(r.Refs, c.event.Refs)
	p.setStatus(r, status, "")
	p.endActionsOf(r.ToolCallID, Resolved, "")
	p.outcome.Ended = r.Order
	if c.entry != nil && c.event.Title == "" {
		c.entry.Title = cmp.Or(r.Name, c.entry.Title)
	}
	if status == Failed {
		detail := cmp.Or(c.message(), jsonx.Value(r.Output).Text(), r.OutputPreview)
		p.diagnose(codeToolFailed, Failed, cmp.Or(r.Name, "A tool")+" failed", truncate(detail, titleBytes), false)
	}
	p.agentEventToolEnded(r)
}
