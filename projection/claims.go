package projection

import (
	"math"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// claims decides claims for the sequencer.
type claims struct{ *Projector }

func (r *nodeRow) runsOnClaim() bool { return r.Status == Running && r.ClaimID != "" }

func (p claims) RunsClaimedTurn(runtimeID string) bool {
	return p.openTurn(func(turn *nodeRow) bool { return turn.runsOnClaim() && turn.RuntimeID == runtimeID }) != nil
}

func (p claims) Holds(a *sequencer.Arrival) bool {
	if a.Event.Type == envelope.SessionClaimed {
		return true // its epoch is the current one
	}
	turn := p.findNode(NodeTurn, a.Event.TurnID)
	return turn != nil && turn.ClaimID == a.ID && (turn.Status == Running || turn.Was == Running)
}

func (p claims) Judge(a *sequencer.Arrival, newEpoch bool) (verdict, reason string) {
	e := a.Event
	if e.Type == envelope.SessionClaimed {
		if newEpoch && p.seq.Working(p.RunsClaimedTurn) {
			return envelope.ClaimBusy, "a claimed turn is running"
		}
		return envelope.ClaimWon, ""
	}
	turn := p.findNode(NodeTurn, e.TurnID)
	if turn == nil {
		return envelope.ClaimTaken, "there is no such turn"
	}
	input, waits := p.claimedInput(a, turn)
	if !waits {
		return envelope.ClaimTaken, "the turn does not wait for this claim"
	}
	blocks := func(other *nodeRow) bool {
		runs := func(runtimeID string) bool {
			return runtimeID == other.RuntimeID && (runtimeID != e.RuntimeID || a.Payload.Get("serial").True())
		}
		// Two suspended turns would otherwise wait for each other.
		return other.isSuspended() && !turn.isSuspended() || p.seq.Working(runs)
	}
	if p.openTurn(blocks) != nil || newEpoch && p.seq.Working(anyRuntime) {
		return envelope.ClaimBusy, "the session has other work open"
	}
	// A runtime that has the session already may take its prompts in any order, as one that leaves some out must.
	if oldest := p.oldestInput(envelope.InboxPrompt, nil); newEpoch && e.ActionID == "" && input != nil && oldest != nil && oldest.Of < input.Of {
		return envelope.ClaimBusy, "an older prompt waits"
	}
	return envelope.ClaimWon, ""
}

// claimable reports whether a claim for an input would win under a new epoch, if it were the next event. Runtimes rely on
// an offer for exactly that, so this asks Judge and has no rules of its own.
func (p *Projector) claimable(r *inputRow) bool {
	claim := &sequencer.Arrival{Event: &envelope.Event{Type: envelope.TurnClaimed, TurnID: r.Item.TurnID, ActionID: r.Item.ActionID}}
	if verdict, _ := (claims{p}).Judge(claim, true); verdict != envelope.ClaimWon {
		return false
	}
	claimed, _ := p.claimedInput(claim, p.turnOf(r))
	return claimed == r
}

// claimedInput returns the prompt or the answer that a claim is for, and whether that waits. A prompt that the projector
// of 0.1.0 queued has no input.
func (p *Projector) claimedInput(a *sequencer.Arrival, turn *nodeRow) (input *inputRow, waits bool) {
	attempt, pinned := a.Payload.Get("attempt").Int()
	if a.Event.ActionID != "" {
		if action := p.findAction(a.Event.ActionID); action != nil && action.TurnID == turn.NodeID {
			input = p.findInput(action.Order)
		}
		answerID := a.Payload.Text("answerId") // action ids come again
		return input, input != nil && (answerID == "" || answerID == input.Item.ID)
	}
	if input = p.findInput(turn.Order); input == nil {
		return nil, turn.Status == Queued && turn.PromptID != ""
	}
	return input, input.Waiting && (!pinned || attempt == int64(input.Item.Attempt+1))
}

// claimTurn gives a turn to the runtime whose claim has won.
func (p *Projector) claimTurn() {
	c := &p.cur
	turn := p.findNode(NodeTurn, c.event.TurnID)
	if c.scope.TurnID != turn.NodeID { // the id had come to stand for another turn
		c.scope.TurnID = turn.NodeID
		p.setAlias(turn.NodeID, turn.NodeID)
	}
	c.scope.ThreadID, c.scope.SubagentID = turn.ThreadID, ""
	if c.event.ActionID != "" {
		p.resumeTurn(turn, p.findAction(c.event.ActionID))
	} else if input := p.findInput(turn.Order); input != nil {
		if input.Item.Attempt++; input.Item.Attempt > 1 {
			p.retractAttempt(turn)
			turn.Attempt = input.Item.Attempt
		}
		limit, _ := c.payload.Get("maxAttempts").Int()
		input.MaxAttempts = int(min(max(limit, 0), math.MaxInt32))
	}
	turn.ClaimID, turn.CancelRequested, turn.Summary, turn.StopReason = c.id, false, "", ""
	p.core.ClaimEpoch, p.core.Unstarted = p.seq.Epoch+1, turn.NodeID
	p.runTurn(turn)
}

// unstartedTurn returns the turn that the current event's runtime has claimed and not yet started, or nil.
func (p *Projector) unstartedTurn() *nodeRow {
	turn := p.findNode(NodeTurn, p.core.Unstarted)
	if turn == nil || turn.Status != Running || turn.Epoch != p.seq.Epoch || turn.RuntimeID != p.cur.scope.RuntimeID {
		return nil
	}
	return turn
}

// retractAttempt withdraws all that a turn has shown but its prompt.
func (p *Projector) retractAttempt(turn *nodeRow) {
	for _, record := range p.recordsSince(turn.Order) {
		j, ok := record.(job)
		if !ok || j.work().TurnID != turn.NodeID || j.work().Order <= turn.Order {
			continue
		}
		switch r := j.(type) {
		case *partRow:
			if r.Role != roleUser && r.State != Retracted && (r.Type == PartText || r.Type == PartReasoning || r.Type == PartCustom) {
				p.setStatus(r, Retracted, "")
			}
		case *toolRow:
			if r.Status.Open() {
				p.setStatus(r, Interrupted, CauseRetracted)
			} else if r.Cause != CauseRetracted { // it keeps its outcome, since what it did has happened
				p.edit(r, func() { r.Cause, r.Was, r.nodeRev = CauseRetracted, "", r.Rev })
			}
		case *actionRow:
			if r.Status == Pending || r.Was != "" {
				p.setStatus(r, Cancelled, CauseRetracted)
			}
		}
	}
}

// suspendTurn lets a turn wait for its durable requests with no runtime.
func (p *Projector) suspendTurn() {
	c := &p.cur
	turn := p.findNode(NodeTurn, c.scope.TurnID)
	switch {
	case turn == nil || turn.Status != Running || c.scope.SubagentID != "":
		c.inert = true
		return
	case turn.CancelRequested: // the runtime has not heard of that, and now never will
		p.endUnattended(turn, Canceled)
		return
	case len(p.durableRequests(turn)) == 0:
		turn.Summary = "it was suspended with no durable request, so nothing could resume it"
		p.endUnattended(turn, Failed)
		return
	}
	for _, j := range p.jobs(group{Kind: byTurn, Name: turn.NodeID}) {
		switch r := j.(type) {
		case *partRow:
			p.setStatus(r, Final, "")
		case *toolRow:
			r.Durable = true
			p.setStatus(r, Waiting, "")
		case *actionRow:
			if !r.Durable {
				p.setStatus(r, Cancelled, CauseTurn)
			}
		case *nodeRow:
			if r.Implied {
				p.setStatus(r, Completed, CauseTurn)
			}
		}
	}
	turn.Durable = true
	p.setStatus(turn, Waiting, "")
}

func (p *Projector) durableRequests(turn *nodeRow) (requests []job) {
	for _, j := range p.jobs(group{Kind: pendingActions}) {
		if w := j.work(); w.Durable && w.TurnID == turn.NodeID {
			requests = append(requests, j)
		}
	}
	return requests
}

// resumeTurn resolves an answered request, and hands the calls that were left waiting to the current event's runtime.
func (p *Projector) resumeTurn(turn *nodeRow, action *actionRow) {
	action.Decision = truncate(action.Answer.Decision, detailBytes)
	p.setStatus(action, Resolved, "")
	waiting := p.jobs(group{Kind: byTurn, Name: turn.NodeID})
	if tool := p.findTool(action.ToolCallID); tool != nil && tool.Detached {
		waiting = append(waiting, tool)
	}
	for _, j := range waiting {
		if tool, ok := j.(*toolRow); ok && tool.Status.Open() {
			tool.Epoch, tool.RuntimeID, tool.scopeName = p.cur.scope.Epoch, p.cur.scope.RuntimeID, ""
			tool.Detached, tool.Durable = false, false
			p.setStatus(tool, Running, "")
			p.syncToolStatus(tool)
		}
	}
}

// endUnattended ends a turn for which no runtime will report an end.
func (p *Projector) endUnattended(turn *nodeRow, outcome Status) {
	for _, j := range p.durableRequests(turn) {
		p.setStatus(j, Cancelled, CauseTurn)
	}
	p.setStatus(turn, outcome, CauseUnattended)
	p.settleContainer(group{Kind: byTurn, Name: turn.NodeID}, outcome, CauseTurn)
	if outcome == Canceled && len(p.rows.Peek(group{Kind: queuedTurns, Name: turn.ThreadID})) > 0 {
		outcome = Queued
	}
	p.updateStatus(turn.ThreadID, func(m *statusMachine) {
		if len(m.Open) == 0 {
			m.set(outcome, m.Owner, p.core.Order)
		}
	})
}
