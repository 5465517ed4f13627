package projection

import (
	"cmp"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// refuse says why an answer, a cancel or a prompt does not apply, or returns "".
func (p *Projector) refuse(a *sequencer.Arrival) string {
	switch c := p.setCurrent(a); c.event.Type {
	case envelope.ActionAnswered:
		return p.answerRefusal()
	case envelope.SessionEdited:
		return p.editRefusal()
	case envelope.CancelRequested:
		if p.turnToCancel() == nil {
			return "there is no such turn to cancel: none is running or queued"
		}
	case envelope.PromptSent:
		if c.fullText() == "" && c.payload.Get("attachments") == nil {
			return "the prompt is empty"
		}
	}
	return ""
}

func (p *Projector) answerRefusal() string {
	c := &p.cur
	r := p.findAction(c.event.ActionID)
	if r == nil {
		return "there is no such action"
	}
	p.outcome.Action = &r.Action
	switch order, given := c.payload.Get("request").Int(); {
	case given && order != r.Order:
		return "the request has ended, and its id names a newer one"
	case r.Answer != nil:
		return "the action has been answered"
	case r.Status != Pending:
		return "the action is " + string(r.Status)
	case c.payload.Text("decision") == "" && c.payload.Get("value") == nil:
		return "the answer has neither a decision nor a value"
	}
	return ""
}

func (p *Projector) inboxItem(kind string, scope *Scope) *envelope.InboxItem {
	c := &p.cur
	c.scope.TurnID = scope.TurnID
	p.outcome.Inbox = &envelope.InboxItem{
		ID: c.id, Seq: c.position.Seq, Kind: kind, SessionID: p.core.SessionID, Epoch: p.seq.EpochLabel,
		RuntimeID: scope.RuntimeID, ThreadID: scope.ThreadID, TurnID: scope.TurnID,
		By: truncate(c.payload.Text("by"), titleBytes), At: c.at, Text: c.fullText(),
	}
	return p.outcome.Inbox
}

func (p *Projector) answer() {
	c := &p.cur
	r := p.findAction(c.event.ActionID)
	item := p.inboxItem(envelope.InboxAnswer, &r.Scope)
	item.ActionID, item.RequestEventID, item.ToolCallID = r.ActionID, r.SourceEventID, r.ToolCallID
	item.Decision, item.Value = c.payload.Text("decision"), jsonx.Compact(c.payload.Get("value"))
	if len(r.Request) <= envelope.MaxInputBytes {
		item.Request = r.Request
	}
	p.edit(r, func() { r.Answer = &Answer{item.Decision, item.Value, item.Text, item.By, c.at, c.id} })
	p.core.Answers++
	p.core.Answered++
}

// turnToCancel returns the turn that the current event names, or else the open one, or else a queued one.
func (p *Projector) turnToCancel() *nodeRow {
	e := p.cur.event
	turn := p.findNode(NodeTurn, cmp.Or(p.turnAlias(e.TurnID), p.core.Machine.activeTurn()))
	if turn == nil && e.TurnID == "" {
		if queue := p.jobs(group{Kind: queuedTurns, Name: e.ThreadID}); len(queue) > 0 {
			turn = queue[0].(*nodeRow)
		} else if status := p.core.Machine.status(); status == Running || status == Waiting {
			return new(nodeRow) // the runtime publishes no turns
		}
	}
	if turn == nil || !turn.Status.Open() {
		return nil
	}
	return turn
}

func (p *Projector) cancel() { p.inboxItem(envelope.InboxCancel, &p.turnToCancel().Scope) }

func (p *Projector) prompt() {
	c := &p.cur
	c.scope.SubagentID = ""
	if p.namedTurn() != nil { // it must not take the place of a turn that is going on
		event := *c.event
		event.TurnID = ""
		c.event = &event
	}
	turn := p.newTurn()
	item := p.inboxItem(envelope.InboxPrompt, &c.scope)
	// It waits for a runtime, which may well be a new one in a new epoch.
	turn.PromptID, turn.Prompt, turn.Durable = c.id, truncate(item.Text, titleBytes), true
	p.setStatus(turn, Queued, "")
	p.addPrompt(item.Text)
}
