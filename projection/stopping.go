package projection

import (
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// A runtime goes on publishing for a while after a rewind has withdrawn its work. This file recognizes those events.
// They count, and so does their usage, but they show nothing.

// stoppingTurn is a withdrawn turn of the current epoch whose runtime has yet to report its end. Until then the runtime
// has work open, so no other takes the session over and fences the usage that it will report.
type stoppingTurn struct {
	RuntimeID string `json:"runtimeId,omitempty"`
	ThreadID  string `json:"threadId,omitempty"`
	TurnID    string `json:"turnId"`
	Unstarted bool   `json:"unstarted,omitzero"` // it was claimed, and its turn.started is still to come
	Spent     spend  `json:"spent,omitzero"`     // what has been counted of it
	// Left says that the runtime has left the turn by itself. It need not end it, and only events that name it are its.
	Left bool `json:"left,omitzero"`
}

func (p *Projector) awaitEnd(turn stoppingTurn) {
	s := p.core.Stopping
	p.core.Stopping = append(slices.Clone(s[max(len(s)-openTurnsToKeep+1, 0):]), turn)
}

// Stopping reports whether a rewind has withdrawn a turn that its runtime has not ended yet.
func (p *Projector) Stopping(turnID string) bool {
	return slices.ContainsFunc(p.core.Stopping, func(s stoppingTurn) bool { return s.TurnID == turnID })
}

// The kinds of withdrawn id. The row store remembers them for the epoch of the rewind.
const (
	goneTurn   = iota
	gonePrompt // a turn that waited for a runtime, which may have read its prompt all the same
	goneSubagent
	goneTask
	goneWorker
	goneTool
	goneAction
	goneMessage
)

func (p *Projector) goneKind(kind uint64) uint64 { return uint64(p.seq.Epoch+1)<<16 | kind }

// noteWithdrawn remembers the id of a job that events may still come for.
func (p *Projector) noteWithdrawn(j job, open bool) {
	note := func(kind uint64, id string) {
		if open && id != "" {
			p.rows.See(p.goneKind(kind), id)
		}
	}
	switch r := j.(type) {
	case *partRow:
		note(goneMessage, r.MessageID)
	case *toolRow:
		note(goneTool, r.ToolCallID)
	case *actionRow:
		note(goneAction, r.ActionID)
	case *nodeRow:
		switch r.NodeType {
		case NodeTurn:
			if p.rows.See(p.goneKind(goneTurn), r.NodeID); r.Status == Queued && r.PromptID != "" {
				note(gonePrompt, r.NodeID)
			}
		case NodeSubagent:
			note(goneSubagent, r.NodeID)
		case NodeTask:
			note(goneTask, r.NodeID)
		case NodeWorker:
			note(goneWorker, r.NodeID)
		}
	}
}

func (p *Projector) isGone(kind uint64, id string) bool {
	return id != "" && p.rows.Seen(p.goneKind(kind), id)
}

// absorb deals with the current event if it belongs to withdrawn work, and reports whether it did.
func (p *Projector) absorb() bool {
	c, e := &p.cur, p.cur.event
	if envelope.IsControl(e.Type) || envelope.IsClaim(e.Type) || e.Type == envelope.HistoryRewound {
		return false
	}
	switch e.Family() {
	case "session", "state", "metrics": // a rewind leaves the session's facts alone
		return false
	}
	turnID := p.turnAlias(e.TurnID)
	if c.late && turnID == "" {
		holes := p.holesOf(e.RuntimeID).Holes
		if at := slices.IndexFunc(holes, func(h hole) bool { return e.Sequence <= h.Through }); at >= 0 {
			turnID = holes[at].TurnID
		}
	}
	turn := p.stoppingTurnOf(turnID)
	if turn == nil && !p.namesWithdrawn(turnID) {
		return false
	}
	p.countWithdrawn(turn)
	if entry := rowstore.Find[*entryRow](p.rows, rewindKey, rowID("entry", p.core.RewindEntry)); entry != nil {
		p.edit(entry, func() { entry.EventCount++ })
	}
	c.inert, p.outcome.Withdrawn = true, true
	return true
}

// countWithdrawn counts the spend that an event of withdrawn work reports, and sees whether it ends a stopping turn.
func (p *Projector) countWithdrawn(turn *stoppingTurn) {
	c, e := &p.cur, p.cur.event
	switch ends := endsTurn(e.Type) || e.Type == envelope.TurnSuspended; {
	case e.Type == envelope.UsageReported, ends && e.SubagentID != "":
		p.count(nil, c.spend())
	case turn == nil:
	case ends:
		p.count(nil, p.turnSpend().beyond(turn.Spent))
		id := turn.TurnID
		p.core.Stopping = slices.DeleteFunc(p.core.Stopping, func(s stoppingTurn) bool { return s.TurnID == id })
	case e.Type == envelope.ModelCompleted:
		turn.Spent = turn.Spent.plus(c.spend())
		p.count(nil, c.spend())
	}
}

func endsTurn(eventType string) bool {
	return eventType == envelope.TurnCompleted || eventType == envelope.TurnFailed || eventType == envelope.TurnCanceled
}

// stoppingTurnOf returns the stopping turn that the current event belongs to, or nil.
func (p *Projector) stoppingTurnOf(turnID string) *stoppingTurn {
	e, thread := p.cur.event, p.cur.event.ThreadID
	if thread == MainThread {
		thread = ""
	}
	submits := e.Type == envelope.TurnSubmitted && e.SubagentID == ""
	starts := e.Type == envelope.TurnStarted && e.SubagentID == "" || submits && e.Status == "running"
	if (starts || submits) && p.isGone(gonePrompt, turnID) && p.findNode(NodeTurn, turnID) == nil && !p.Stopping(turnID) {
		p.awaitEnd(stoppingTurn{RuntimeID: e.RuntimeID, ThreadID: thread, TurnID: turnID})
	}
	at := slices.IndexFunc(p.core.Stopping, func(s stoppingTurn) bool { return s.TurnID == turnID })
	if at < 0 {
		at = slices.IndexFunc(p.core.Stopping, func(s stoppingTurn) bool { return !s.Left && s.RuntimeID == e.RuntimeID && s.ThreadID == thread })
	}
	if at < 0 {
		return nil
	}
	turn := &p.core.Stopping[at]
	switch {
	case turn.TurnID == turnID && (!turn.Left || !starts && !submits):
	case turn.Unstarted && p.findNode(NodeTurn, turnID) == nil: // the runtime has its own id for the turn, or none
		if e.TurnID != "" {
			p.setAlias(e.TurnID, turn.TurnID)
		}
	case starts || turn.Left: // the runtime has gone on to another turn
		p.core.Stopping = slices.Delete(p.core.Stopping, at, at+1)
		return nil
	case turnID != "" || submits || p.findNode(NodeSubagent, e.SubagentID) != nil || p.findNode(NodeTask, e.TaskID) != nil || p.findTool(e.ToolCallID) != nil:
		return nil
	}
	turn.Unstarted = turn.Unstarted && !starts
	return turn
}

// namesWithdrawn reports whether the current event goes on with something that was withdrawn. An event that starts such
// a thing uses its id anew.
func (p *Projector) namesWithdrawn(turnID string) bool {
	e := p.cur.event
	node := func(kind uint64, nodeType, id string, starts ...string) bool {
		return p.isGone(kind, id) && !slices.Contains(starts, e.Type) && p.findNode(nodeType, id) == nil
	}
	if node(goneTurn, NodeTurn, turnID, envelope.TurnSubmitted, envelope.TurnStarted) ||
		node(goneSubagent, NodeSubagent, e.SubagentID, envelope.SubagentStarted) ||
		node(goneTask, NodeTask, e.TaskID, envelope.TaskCreated, envelope.TaskQueued, envelope.TaskStarted) ||
		node(goneWorker, NodeWorker, e.WorkerID, envelope.WorkerStarted) {
		return true
	}
	if p.isGone(goneTool, e.ToolCallID) && e.Type != envelope.ToolStarted && p.findTool(e.ToolCallID) == nil ||
		p.isGone(goneAction, e.ActionID) && e.Type != envelope.ActionRequired && p.findAction(e.ActionID) == nil {
		return true
	}
	// Within a turn, a message's id may be used again.
	outside := turnID == "" && p.cur.thread.machine.activeTurn() == ""
	return outside && e.Type != envelope.TurnSubmitted && p.isGone(goneMessage, string(p.cur.messageID()))
}
