package projection

import "github.com/agentfold/agentfold/envelope"

// The agent:event wire shape has no events for the start of a turn or the end of a message or subagent, and it reports
// some things twice. The decoder gives its events the usual types; this file has what can be inferred only from the
// state. Each function does nothing for an event of any other shape.

func (c *current) isAgentEvent() bool { return c.event.SchemaVersion == envelope.AgentEventSchema }

// agentEventOutsideTurn starts a turn when the main agent produces output and none is open.
func (p *Projector) agentEventOutsideTurn() {
	c, e := &p.cur, p.cur.event
	if c.isAgentEvent() && e.SubagentID == "" && (e.Type == envelope.ModelDelta || e.Type == envelope.ReasoningDelta || e.Type == envelope.ToolStarted) {
		p.startTurn()
		p.updateStatus(c.scope.ThreadID, func(m *statusMachine) { m.set(Running, e.RuntimeID, 0) })
	}
}

// agentEventJoinedTurn returns the open turn that a prompt joins, or nil. The shape cannot say whether a prompt steers
// the open turn or follows it, so it steers it unless that turn has reported a failure.
func (p *Projector) agentEventJoinedTurn() *nodeRow {
	c := &p.cur
	if !c.isAgentEvent() {
		return nil
	}
	turn := p.findNode(NodeTurn, c.scope.TurnID)
	if turn != nil && c.thread.machine.Last == Failed {
		p.closeTurn(turn, Failed)
		return nil
	}
	return turn
}

// agentEventRepeatsEnd reports whether the end of a turn, with none open, is the last turn's: an interrupt comes twice.
func (p *Projector) agentEventRepeatsEnd() bool { return p.cur.isAgentEvent() }

// agentEventPartOpens ends the parts of earlier messages, and a message's reasoning when its text begins.
func (p *Projector) agentEventPartOpens(partType, messageID string) {
	if p.cur.isAgentEvent() {
		for _, r := range p.streamingParts(namedParts) {
			if r.MessageID != messageID || partType == PartText {
				p.setStatus(r, Final, "")
			}
		}
	}
}

// agentEventToolStarts ends text that has no message id, since nothing else would.
func (p *Projector) agentEventToolStarts() {
	if p.cur.isAgentEvent() {
		for _, r := range p.streamingParts(unnamedParts) {
			p.setStatus(r, Final, "")
		}
	}
}

func agentEventMayEndSubagent(e *envelope.Event) bool {
	return e.SchemaVersion == envelope.AgentEventSchema && (e.Type == envelope.ToolResult || e.Type == envelope.ToolFailed)
}

// agentEventToolEnded ends the subagent that the call started.
func (p *Projector) agentEventToolEnded(r *toolRow) {
	if p.cur.isAgentEvent() {
		if node := p.findNode(NodeSubagent, r.ToolCallID); node != nil && mayEnd(node) {
			p.setStatus(node, r.Status, "")
			p.settleContainer(group{Kind: bySubagent, Name: node.NodeID}, r.Status, CauseSubagent)
		}
	}
}

// agentEventIsNotice reports whether an error only says that the server has put an idle session away.
func (p *Projector) agentEventIsNotice() bool {
	return p.cur.isAgentEvent() && p.cur.scope.TurnID == "" && p.cur.payload.Get("recoverable").True()
}
