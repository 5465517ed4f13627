package projection

import (
	"cmp"

	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// actionRow is a request and its node.
type actionRow struct {
	bookkeeping
	Action
	link
}

func (r *actionRow) key() string {
	if r.Superseded {
		return ""
	}
	return keyOf(actionKey, r.ActionID)
}

func (r *actionRow) groups() memberships {
	m := r.settlers(r.Status)
	if r.Status == Pending {
		if m[3] = (group{kind: pending}); r.ToolCallID != "" {
			m[2] = group{kind: guards, name: r.ToolCallID}
		}
	}
	return m
}

func (r *actionRow) weight() int {
	n := 300 + 2*(len(r.ActionID)+len(r.Title)) + len(r.Request) + r.Work.weight()
	if r.Answer != nil {
		n += 100 + len(r.Answer.Value) + len(r.Answer.Text)
	}
	return n
}

func (r *actionRow) rev() int64     { return r.Rev }
func (r *actionRow) status() Status { return r.Status }

func (r *actionRow) export(d *document, since int64) {
	add(&d.Rows.Actions, &r.Action, r.Rev, since)
	if r.link.rev > since {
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
	r.Status, r.link.rev = status, r.Rev
	p.core.Answers++
	p.steer(r.ThreadID, func(m *machine) {
		if m.Pending += change; r.Order > m.FailedAt {
			m.Fresh += change
		}
	})
}

func (p *Projector) findAction(id string) *actionRow {
	return find[*actionRow](&p.table, actionKey, id)
}

func (p *Projector) requireAction() {
	c := &p.cur
	e := c.event
	if !p.need(e.ActionID, "actionId") {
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
			p.move(old, Cancelled, "")
			p.guard(p.findTool(old.ToolCallID))
		}
		p.supersede(old)
	}
	r := &actionRow{Action: Action{
		ActionID: e.ActionID, ActionType: clip(c.payload.Text("actionType", "actionKind"), titleBytes), Request: request,
		ToolCallID: cmp.Or(e.ToolCallID, c.payload.Text("toolCallId")),
		Title:      clip(cmp.Or(e.Title, c.payload.Text("title", "prompt", "text", "message", "name", "toolName"), e.ActionID), titleBytes),
	}}
	tool := p.findTool(r.ToolCallID)
	if tool != nil {
		r.link = link{parentID: tool.ToolCallID, parentOrder: tool.Order}
	} else {
		r.link = p.parentOf(NodeAction)
	}
	r.Work = p.newWork()
	r.Durable = c.payload.Get("durable").True()
	if tool != nil && tool.Status.Open() && r.SubagentID == "" && tool.SubagentID != "" {
		r.SubagentID, r.TurnID = tool.SubagentID, tool.TurnID // it lives as long as the work that it guards
	}
	p.move(r, Pending, "")
	p.guard(tool)
	p.outcome.Action = &r.Action
}

// guard makes an open tool wait while an action about it is pending. One that has outlived its turn waits anyway.
func (p *Projector) guard(tool *toolRow) {
	if tool == nil || !tool.Status.Open() || tool.Detached {
		return
	}
	status, durable := Running, false
	if requests := p.sets[group{kind: guards, name: tool.ToolCallID}]; requests != nil {
		status = Waiting
		if durable = tool.Durable || len(requests.records) > listsToKeep; !durable {
			for _, r := range requests.records {
				durable = durable || r.(*actionRow).Durable
			}
		}
	}
	if tool.Status != status || tool.Durable != durable {
		tool.Durable = durable
		p.move(tool, status, "")
	}
}

// endGuards ends the pending actions about a tool call.
func (p *Projector) endGuards(toolCallID string, status Status, cause string) {
	for _, j := range p.jobs(group{kind: guards, name: toolCallID}) {
		p.move(j, status, cause)
	}
}

func endAction(status Status) handler {
	return func(p *Projector) {
		c := &p.cur
		if !p.need(c.event.ActionID, "actionId") {
			return
		}
		var ended []job
		if r := p.findAction(c.event.ActionID); r != nil {
			ended, p.outcome.Action = append(ended, r), &r.Action
		} else if c.event.ToolCallID != "" {
			ended = p.jobs(group{kind: guards, name: c.event.ToolCallID})
		}
		for _, j := range ended {
			r := j.(*actionRow)
			// The tool's result may have resolved it before the runtime said how.
			if mayEnd(r) || r.Status == status && r.Decision == "" {
				r.Decision = clip(c.payload.Text("decision", "outcome"), detailBytes)
				p.move(r, status, "")
				p.guard(p.findTool(r.ToolCallID))
			}
		}
	}
}
