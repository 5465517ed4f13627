package projection

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// refuse says why a control event does not apply, or returns "".
func (p *Projector) refuse(a *sequencer.Arrival) string {
	p.cur = current{}
	switch c := p.setCurrent(a); c.event.Type {
	case envelope.ActionAnswered:
		return p.answerRefusal()
	case envelope.SessionEdited:
		return p.editRefusal()
	case envelope.CancelRequested:
		if p.turnToCancel() == nil && !p.hasBackgroundWork() {
			return "there is no such turn to cancel: none is running or queued"
		}
	case envelope.PromptSent:
		return p.promptRefusal()
	case envelope.RewindRequested:
		return p.rewindRefusal()
	case envelope.RetryRequested:
		if p.turnToRetry() == nil {
			return "there is no such turn to retry: it must be the last that a runtime claimed, and have ended without completing"
		}
	}
	return ""
}

func (c *current) hasPrompt() bool { return c.fullText() != "" || c.payload.Get("attachments") != nil }

func (p *Projector) promptRefusal() string {
	c := &p.cur
	if !c.hasPrompt() {
		return "the prompt is empty"
	}
	switch c.payload.Text("ifBusy") {
	case "", envelope.IfBusyQueue, envelope.IfBusyInterrupt:
	case envelope.IfBusyReject:
		if status := p.core.Machine.status(); len(p.unfinishedTurns()) > 0 || status == Running && !p.core.Machine.Started {
			return "the session is busy"
		}
	default:
		return `"ifBusy" must be "queue", "interrupt" or "reject"`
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

// inboxItem makes the current event's inbox item, and the scope's turn the event's.
func (p *Projector) inboxItem(kind string, scope *Scope) *envelope.InboxItem {
	p.cur.scope.TurnID, p.outcome.Inbox = scope.TurnID, p.newInboxItem(kind, scope)
	return p.outcome.Inbox
}

func (p *Projector) newInboxItem(kind string, scope *Scope) *envelope.InboxItem {
	c := &p.cur
	return &envelope.InboxItem{
		ID: c.id, Seq: c.position.Seq, Kind: kind, SessionID: p.core.SessionID, Epoch: p.seq.EpochLabel,
		RuntimeID: scope.RuntimeID, ThreadID: scope.ThreadID, TurnID: scope.TurnID,
		By: truncate(c.payload.Text("by"), titleBytes), At: c.at, Text: c.fullText(), Rewind: p.pendingRewind(),
	}
}

func (p *Projector) answer() {
	c := &p.cur
	r := p.findAction(c.event.ActionID)
	item := p.inboxItem(envelope.InboxAnswer, &r.Scope)
	item.ActionID, item.RequestEventID, item.ToolCallID = r.ActionID, r.SourceEventID, r.ToolCallID
	item.Decision, item.Value = c.payload.Text("decision"), jsonx.Compact(c.payload.Get("value"))
	if metadata := c.payload.Get("metadata"); metadata.IsObject() {
		item.Payload = jsonx.Object(nil).Set("metadata", jsonx.Compact(metadata)).Append(nil)
	}
	if len(r.Request) <= envelope.MaxInputBytes {
		item.Request = r.Request
	}
	p.edit(r, func() { r.Answer = &Answer{item.Decision, item.Value, item.Text, item.By, c.at, c.id} })
	p.core.Answers++
	p.core.Answered++
	if r.Durable && p.findNode(NodeTurn, r.TurnID) != nil {
		p.keepInput(r.Order, *item)
	}
	p.showEdit(r)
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
	if turn == nil {
		return nil
	}
	if input := p.findInput(turn.Order); !turn.Status.Open() && (input == nil || !input.Waiting) {
		return nil
	}
	return turn
}

// hasBackgroundWork reports whether a runtime has work open that a cancel with no open turn can reach: that of the turn
// that the current event names, or any.
func (p *Projector) hasBackgroundWork() bool {
	if p.core.Background == 0 {
		return false
	}
	turnID := p.turnAlias(p.cur.event.TurnID)
	for _, g := range p.rows.PrimaryGroups() {
		if g.Kind == byRuntime && slices.ContainsFunc(p.jobs(g), func(j job) bool {
			node, ok := j.(*nodeRow)
			return ok && node.background() > 0 && (turnID == "" || node.TurnID == turnID)
		}) {
			return true
		}
	}
	return false
}

func (p *Projector) cancel() {
	if turn := p.turnToCancel(); turn != nil {
		p.inboxItem(envelope.InboxCancel, &turn.Scope)
		p.cancelTurn(turn)
		return
	}
	p.inboxItem(envelope.InboxCancel, &Scope{TurnID: p.turnAlias(p.cur.event.TurnID)}).Background = true
}

// cancelTurn ends a turn that no runtime has, and reports whether a runtime has to end it instead.
func (p *Projector) cancelTurn(turn *nodeRow) (running bool) {
	if turn.PromptID != "" && (turn.Status == Queued || turn.Status == Interrupted) || turn.isSuspended() {
		p.endUnattended(turn, Canceled)
		return false
	}
	if turn.ClaimID != "" {
		p.edit(turn, func() { turn.CancelRequested = true })
	}
	return true
}

// unfinishedTurns returns the turns that have started and not ended, and then those of the prompts that wait.
func (p *Projector) unfinishedTurns() (turns []*nodeRow) {
	for _, id := range p.core.Machine.Open {
		if turn := p.findNode(NodeTurn, id); turn != nil {
			turns = append(turns, turn)
		}
	}
	for _, input := range rowstore.Members[*inputRow](p.rows, group{Kind: waitingInput}) {
		if turn := p.turnOf(input); turn != nil && input.Item.Kind == envelope.InboxPrompt && !input.Imported {
			turns = append(turns, turn)
		}
	}
	return turns
}

// interrupt cancels every unfinished turn for the sake of the current prompt.
func (p *Projector) interrupt() {
	c := &p.cur
	for i, turn := range p.unfinishedTurns() {
		if p.cancelTurn(turn) {
			item := p.newInboxItem(envelope.InboxCancel, &turn.Scope)
			item.ID, item.Text = c.id+"/cancel/"+strconv.Itoa(i), "a newer prompt interrupted it"
			p.outcome.Interrupts = append(p.outcome.Interrupts, *item)
		}
	}
}

// turnToRetry returns the turn that the current event names, or else the last that was claimed, if it can run again.
func (p *Projector) turnToRetry() *nodeRow {
	for _, input := range slices.Backward(rowstore.Members[*inputRow](p.rows, group{Kind: claimedInput})) {
		id := p.cur.event.TurnID
		if turn := p.turnOf(input); turn != nil && !turn.Status.Open() && (id == "" || id == turn.NodeID) {
			return turn
		}
	}
	return nil
}

// retry queues a turn again. Its earlier reply stays until a runtime claims it.
func (p *Projector) retry() {
	c, turn := &p.cur, p.turnToRetry()
	input := p.findInput(turn.Order)
	input.Since, input.Imported = c.loggedAt.UTC(), !c.event.LoggedAt.IsZero()
	input.Item.Seq, input.Item.Epoch = c.position.Seq, p.seq.EpochLabel
	turn.Durable, turn.Attempt = true, input.Item.Attempt+1
	p.setStatus(turn, Queued, "")
	c.scope.TurnID, c.scope.ThreadID, p.outcome.Inbox = turn.NodeID, turn.ThreadID, input.item()
}

func (p *Projector) prompt() {
	c := &p.cur
	c.scope.SubagentID = ""
	if c.payload.Text("ifBusy") == envelope.IfBusyInterrupt {
		p.interrupt()
	}
	if p.namedTurn() != nil || p.Stopping(c.event.TurnID) { // it must not take the place of a turn that is going on
		event := *c.event
		event.TurnID = ""
		c.event = &event
	}
	turn := p.newTurn()
	item := p.inboxItem(envelope.InboxPrompt, &c.scope)
	// It waits for a runtime, which may well be a new one in a new epoch.
	turn.PromptID, turn.Prompt, turn.Durable = c.id, truncate(item.Text, titleBytes), true
	p.setStatus(turn, Queued, "")
	item.Payload, item.Attempt = jsonx.Compact(c.event.Payload), 1
	p.keepInput(turn.Order, *item)
	p.addPrompt(item.Text)
}
