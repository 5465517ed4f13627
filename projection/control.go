package projection

import (
	"cmp"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// receiveControl folds an event of a person, an operator or a worker. It belongs to no runtime and waits for none.
func (p *Projector) receiveControl(a *arrival) {
	e := a.event
	if e.Type == envelope.ClockTick { // it needs no identity, since a repeated one is harmless
		p.tick(a.loggedAt)
		p.observe(a, Silent, "")
		return
	}
	if a.id == "" {
		a.id = e.Type + "/" + implicitID(p.epochOf(e), e)
	}
	if !p.see(seenEvent, a.id) {
		p.skip(a, Duplicate)
		return
	}
	if !p.begin(nil, a) {
		return
	}
	switch reason := p.refusal(); {
	case reason != "":
		p.observe(a, Refused, reason)
	case e.Type == envelope.SessionDeleted:
		fence := p.cur.payload.Text("fence")
		p.Reset()
		p.core.DeletedAt = max(a.position.Seq, 1)
		if p.see(seenEvent, a.id); fence != "" {
			p.see(seenEpoch, fence)
		}
		p.observe(a, Silent, "")
	default:
		p.fold(a)
	}
}

// refusal says why the current control event does not apply, or returns "".
func (p *Projector) refusal() string {
	c := &p.cur
	e := c.event
	if len(e.Payload) > envelope.MaxInputBytes {
		return fmt.Sprintf("it is larger than the limit of %d KiB", envelope.MaxInputBytes>>10)
	}
	switch e.Type {
	case envelope.ActionAnswered:
		return p.answerRefusal()
	case envelope.CancelRequested:
		if p.turnToCancel() == nil {
			return "there is no such turn to cancel: none is running or queued"
		}
	case envelope.PromptSent:
		if c.fullText() == "" && c.payload.Get("attachments") == nil {
			return "the prompt is empty"
		}
	case envelope.SessionDeleted:
		// A fold that starts at the deletion, since all before it was purged, has counted nothing.
		if count, given := c.payload.Get("ifEventCount").Int(); given && p.core.Count != count && p.core.Count != 0 {
			return "the session has gone on"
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
		ID: c.id, Seq: c.position.Seq, Kind: kind, SessionID: p.core.SessionID, Epoch: p.core.EpochLabel,
		RuntimeID: scope.RuntimeID, ThreadID: scope.ThreadID, TurnID: scope.TurnID,
		By: clip(c.payload.Text("by"), titleBytes), At: c.at, Text: c.fullText(),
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
	r.Answer = &Answer{item.Decision, item.Value, item.Text, item.By, c.at, c.id}
	p.core.Answers++
	p.touch(&r.Row)
	p.keep(r)
}

// turnToCancel returns the turn that the current event names, or else the open one, or else a queued one.
func (p *Projector) turnToCancel() *nodeRow {
	e := p.cur.event
	turn := p.findNode(NodeTurn, cmp.Or(p.turnAlias(e.TurnID), p.core.Machine.activeTurn()))
	if turn == nil && e.TurnID == "" {
		if queue := p.jobs(group{kind: queuedTurns, name: e.ThreadID}); len(queue) > 0 {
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
	turn.PromptID, turn.Prompt, turn.Durable = c.id, clip(item.Text, titleBytes), true
	p.move(turn, Queued, "")
	p.addPrompt(item.Text)
}
