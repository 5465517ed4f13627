package projection

import (
	"cmp"
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// actionRow is a request and its node.
type actionRow struct {
	shown
	Action
	link
}

func (r *actionRow) AppendKey(dst []byte) []byte {
	if r.Superseded {
		return dst
	}
	return rowstore.AppendKey(dst, actionKey, r.ActionID)
}

func (r *actionRow) Groups(m *rowstore.Groups) uint64 {
	r.settleGroups(m, r.Status)
	if r.Status == Pending {
		if m[3] = (group{Kind: pendingActions}); r.ToolCallID != "" {
			m[2] = group{Kind: actionsByTool, Name: r.ToolCallID}
		}
	}
	return uint64(r.Order)
}

func (r *actionRow) Size() int {
	n := 300 + 2*(len(r.ActionID)+len(r.Title)) + len(r.Request) + r.workSize()
	if r.Answer != nil {
		n += 100 + len(r.Answer.Value) + len(r.Answer.Text)
	}
	return n
}

func (r *actionRow) Revision() int64 { return r.Rev }
func (r *actionRow) status() Status  { return r.Status }

func (r *actionRow) export(d *document, since int64) {
	add(&d.Rows.Actions, &r.Action, r.Rev, since)
	if r.nodeRev > since {
		d.Rows.Graph = append(d.Rows.Graph, r.node(NodeAction, r.ActionID, r.Title, r.Status, &r.Work))
	}
}

func (r *actionRow) enter(p *Projector, status Status) {
	change := 0
	if r.Status == Pending {
		change--
	}
	if status == Pending {
		change++
	}
	r.Status, r.nodeRev = status, r.Rev
	if r.Durable && r.Answer != nil && status != Pending {
		p.dropInput(p.findInput(r.Order))
	}
	if p.core.Answers++; r.Answer != nil {
		p.core.Answered = max(p.core.Answered+change, 0) // a head of projector 1 did not count its answers
	}
	request := r.request()
	blocks := !request.Get("nonBlocking").True()
	if status == Pending {
		p.core.Expiry = earliest(p.core.Expiry, expiryOf(request))
	}
	p.updateStatus(r.ThreadID, func(m *statusMachine) {
		if m.Pending += change; r.Order > m.FailedAt && blocks {
			m.Fresh += change
		}
	})
}

func (p *Projector) findAction(id string) *actionRow {
	return rowstore.Find[*actionRow](p.rows, actionKey, id)
}

func (p *Projector) requireAction() {
	c := &p.cur
	e := c.event
	if !p.requireID(e.ActionID, "actionId") {
		return
	}
	request := jsonx.Compact(e.Payload)
	old := p.findAction(e.ActionID)
	if old != nil && old.Status == Pending && string(old.Request) == string(request) && old.Epoch == c.scope.Epoch {
		p.outcome.Action = &old.Action // it is asked again
		return
	}
	if old != nil {
		// Nothing could end it any more, and an answer to it must not be taken for one to the new request.
		if old.Status == Pending || old.Was != "" {
			p.setStatus(old, Cancelled, "")
			p.syncToolStatus(p.findTool(old.ToolCallID))
		}
		p.supersede(old)
	}
	r := &actionRow{Action: Action{
		ActionID: e.ActionID, ActionType: truncate(c.payload.Text("actionType", "actionKind"), titleBytes), Request: request,
		ToolCallID: cmp.Or(e.ToolCallID, c.payload.Text("toolCallId")),
		Title:      truncate(cmp.Or(e.Title, c.payload.Text("title", "prompt", "text", "message", "name", "toolName"), e.ActionID), titleBytes),
	}}
	tool := p.findTool(r.ToolCallID)
	if tool != nil {
		r.link = tool.asParent()
	} else {
		r.link = p.parentOf(NodeAction)
	}
	r.Work = p.newWork()
	r.Durable = c.payload.Get("durable").True()
	if tool != nil && tool.Status.Open() && r.SubagentID == "" && tool.SubagentID != "" {
		r.SubagentID, r.TurnID = tool.SubagentID, tool.TurnID // it lives as long as the work that it guards
	}
	if p.setStatus(r, Pending, ""); c.late {
		p.endLateAction(r, tool)
	}
	p.syncToolStatus(tool)
	p.outcome.Action = &r.Action
}

// syncToolStatus makes an open tool wait while an action about it is pending. A detached one waits anyway.
func (p *Projector) syncToolStatus(tool *toolRow) {
	if tool == nil || !tool.Status.Open() || tool.Detached {
		return
	}
	status, durable := Running, false
	if requests := p.rows.Peek(group{Kind: actionsByTool, Name: tool.ToolCallID}); len(requests) > 0 {
		status = Waiting
		durable = tool.Durable || len(requests) > maxListLength ||
			slices.ContainsFunc(requests, func(r rowstore.Record) bool { return r.(*actionRow).Durable })
	}
	if tool.Status != status || tool.Durable != durable {
		tool.Durable = durable
		p.setStatus(tool, status, "")
	}
}

// endActionsOf ends the pending actions about a tool call.
func (p *Projector) endActionsOf(toolCallID string, status Status, cause string) {
	for _, j := range p.jobs(group{Kind: actionsByTool, Name: toolCallID}) {
		p.setStatus(j, status, cause)
	}
}

func endAction(status Status) handler {
	return func(p *Projector) {
		c := &p.cur
		if !p.requireID(c.event.ActionID, "actionId") {
			return
		}
		var ended []job
		if r := p.findAction(c.event.ActionID); r != nil {
			ended, p.outcome.Action = append(ended, r), &r.Action
		} else if c.event.ToolCallID != "" {
			ended = p.jobs(group{Kind: actionsByTool, Name: c.event.ToolCallID})
		}
		if len(ended) == 0 {
			p.noteEarlyEnd(c.event.ActionID, status)
		}
		for _, j := range ended {
			r := j.(*actionRow)
			// The tool's result may have resolved it before the runtime said how.
			if mayEnd(r) || r.Status == status && r.Decision == "" {
				r.Decision = truncate(c.payload.Text("decision", "outcome"), detailBytes)
				p.setStatus(r, status, "")
				p.syncToolStatus(p.findTool(r.ToolCallID))
			}
		}
	}
}

func (r *actionRow) request() jsonx.Object { return jsonx.Value(r.Request).Object() }

// expiryOf returns when a request expires, or the zero time.
func expiryOf(request jsonx.Object) time.Time {
	at, _ := time.Parse(time.RFC3339Nano, request.Text("expiresAt"))
	if at = at.UTC(); at.Year() < 1970 || at.Year() > 9999 {
		return time.Time{}
	}
	return at
}

// earliest returns the earlier of two times, of which either may be missing.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// expireActions ends the unanswered actions whose time is up at a log time.
func (p *Projector) expireActions(now time.Time) {
	if p.core.Expiry.IsZero() || now.Before(p.core.Expiry) {
		return
	}
	p.core.Expiry, p.cur = time.Time{}, current{at: now.UTC()}
	for _, r := range rowstore.Members[*actionRow](p.rows, group{Kind: pendingActions}) {
		switch expiry := expiryOf(r.request()); {
		case expiry.IsZero() || r.Answer != nil:
		case now.Before(expiry):
			p.core.Expiry = earliest(p.core.Expiry, expiry)
		default:
			p.setStatus(r, Expired, CauseDeadline)
			p.syncToolStatus(p.findTool(r.ToolCallID))
		}
	}
}

// endInterrupts ends the actions that only waited for the thread's next turn. Their runtime stopped to ask, and does not
// say what became of the request when it goes on.
func (p *Projector) endInterrupts(next *nodeRow) {
	if p.core.Machine.Pending == 0 || p.cur.resumes() || p.cur.event.Type == envelope.TurnClaimed {
		return
	}
	for _, r := range rowstore.Members[*actionRow](p.rows, group{Kind: pendingActions}) {
		if r.TurnID == next.NodeID && r.Answer == nil || r.ThreadID != next.ThreadID || !r.request().Get("untilNextTurn").True() {
			continue
		}
		status := Resolved
		if r.Answer != nil {
			r.Decision = truncate(r.Answer.Decision, detailBytes)
		} else if next.Prompt != "" { // the person went on without answering
			status = Cancelled
		}
		p.setStatus(r, status, CauseTurn)
	}
}

// showEdit gives a call the input with which the current answer allows it, if its runtime said that it takes edits.
func (p *Projector) showEdit(r *actionRow) {
	input, tool := editedInput(p.cur.payload), p.findTool(r.ToolCallID)
	if input.IsObject() && tool != nil && r.Answer.Decision == envelope.DecisionAllow && r.request().Get("editable").True() {
		p.setInput(tool, input)
	}
}
