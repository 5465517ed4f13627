package projection

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agentfold/agentfold/envelope"
)

const (
	laneHandoff = "handoff"
	laneReview  = "review"
)

// subagentOf returns the subagent that an event belongs to. Its first sign of life makes its node, unless the event is
// about the subagent itself and will do that.
func (p *Projector) subagentOf(e *envelope.Event) *nodeRow {
	node := p.findNode(NodeSubagent, e.SubagentID)
	if strings.HasPrefix(e.Type, "subagent.") {
		if node != nil && e.Type == envelope.SubagentStarted && !node.Status.Open() {
			return nil // it may start anew, in another turn
		}
		return node
	}
	if node == nil {
		node = p.newNode(NodeSubagent, e.SubagentID)
		node.Role = truncate(p.cur.payload.Text("subagentType"), titleBytes)
		node.Title = cmp.Or(node.Role, node.Title)
		p.placeSubagent(node)
		p.setStatus(node, Running, "")
	}
	return node
}

// placeSubagent finds a new subagent's parent, by ids alone: the call that started it, another subagent, or its scope.
func (p *Projector) placeSubagent(node *nodeRow) {
	c := &p.cur
	// The node's scope is where it was started, and that is what it ends with.
	node.SubagentID, node.TurnID = "", cmp.Or(node.TurnID, c.thread.machine.activeTurn())
	tool := p.findTool(node.NodeID)
	if c.event.Type == envelope.SubagentStarted {
		tool = cmp.Or(p.findTool(c.event.ToolCallID), tool)
	}
	parent := p.findNode(NodeSubagent, c.payload.Text("parentSubagentId"))
	switch {
	case tool != nil:
		node.ToolCallID, node.SubagentID, node.TurnID = tool.ToolCallID, tool.SubagentID, cmp.Or(tool.TurnID, node.TurnID)
		node.setParent(tool.asParent())
	case parent != nil:
		node.SubagentID, node.TurnID = parent.NodeID, cmp.Or(parent.TurnID, node.TurnID)
		node.setParent(link{parentID: parent.NodeID, parentOrder: parent.Order})
	default:
		// The open turn is only a guess, so it is no parent unless the event names it.
		scope := c.scope
		c.scope.TurnID, c.scope.SubagentID = p.turnAlias(c.event.TurnID), ""
		c.scope.TaskID = cmp.Or(c.payload.Text("parentTaskId"), c.scope.TaskID)
		node.setParent(p.parentOf(NodeSubagent))
		c.scope = scope
	}
	if node.ParentID == "" {
		p.fault(codeMissingLineage, "A subagent has no parent", "no event says what started the subagent "+node.NodeID)
	}
}

func subagentEvent(ph phase) handler {
	return func(p *Projector) {
		if id := p.cur.scope.SubagentID; p.requireID(id, "subagentId") {
			if node := p.advanceNode(NodeSubagent, id, ph, false); !node.Status.Open() {
				if usage := readUsage(p.cur.payload.Get("usage")); usage != (Usage{}) {
					p.edit(node, func() { node.Usage = usage }) // the turn's usage includes it
				}
				p.settleContainer(group{Kind: bySubagent, Name: id}, node.Status, CauseSubagent)
			}
		}
	}
}

func workerEvent(ph phase) handler {
	return func(p *Projector) {
		if id := p.cur.event.WorkerID; p.requireID(id, "workerId") {
			p.advanceNode(NodeWorker, id, ph, false)
		}
	}
}

type laneRow struct {
	shown
	LaneEvent
}

func (r *laneRow) Revision() int64 { return r.Rev }
func (r *laneRow) export(d *document, since int64) {
	add(&d.Rows.LaneEvents, &r.LaneEvent, r.Rev, since)
}
func (r *laneRow) Size() int {
	return 2 * (180 + len(r.ID) + len(r.Title) + len(r.Detail) + refsSize(r.Refs)) // a state shows it twice
}

func (p *Projector) addLaneEvent(lane string) {
	c := &p.cur
	e := c.event
	p.rows.Put(&laneRow{LaneEvent: LaneEvent{
		ID: c.id, Lane: lane, Type: e.Type, Status: c.entry.Status, Title: c.entry.Title,
		Detail:    cmp.Or(c.entry.Detail, truncate(c.payload.Text("summary"), detailBytes)),
		HandoffID: e.HandoffID, ReviewID: e.ReviewID, TaskID: e.TaskID, SubagentID: e.SubagentID,
		From: truncate(c.payload.Text("from"), titleBytes), To: truncate(c.payload.Text("to"), titleBytes),
		Verdict: truncate(c.payload.Text("verdict"), titleBytes), Refs: orEmpty(slices.Clone(e.Refs)), CreatedAt: c.at, Row: c.entry.Row,
	}})
}

func (p *Projector) handoff() {
	p.addLaneEvent(laneHandoff)
	if p.cur.event.Type == envelope.HandoffFailed {
		p.diagnoseEvent("handoff_failed", Failed, "A handoff failed", false)
	}
}

func (p *Projector) review() {
	c := &p.cur
	event := *c.event
	event.Refs = c.refsWith(refEvidence, c.event.EvidenceID)
	c.event = &event
	p.addLaneEvent(laneReview)
	p.changeAll(refEvidence, event.Refs)
}
