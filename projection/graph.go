package projection

import (
	"cmp"
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// nodeRow is any node but a tool's or an action's, which those records keep themselves.
type nodeRow struct {
	shown
	Node
}

func (r *nodeRow) AppendKey(dst []byte) []byte {
	if r.Superseded {
		return dst
	}
	return rowstore.AppendKey(dst, nodeKey, r.NodeType, r.NodeID)
}

func (r *nodeRow) Groups(m *rowstore.Groups) uint64 {
	r.settleGroups(m, r.Status)
	if !r.Status.Open() {
		return uint64(r.Order)
	}
	switch r.NodeType {
	case NodeTurn:
		if m[1] = (group{}); r.Status == Queued {
			m[2] = group{Kind: queuedTurns, Name: r.ThreadID}
		}
	case NodeTask, NodeJob, NodeWorker, NodeAttempt, NodeRun:
		if r.Implied && !r.Team {
			break
		}
		if r.NodeType != NodeRun || r.Team { // the team's work goes on after the turn
			m[1] = group{}
		}
		if r.Status != Running { // and what has not begun does not depend on a runtime
			m[0] = group{}
		}
		if r.NodeType == NodeTask {
			m[2] = group{Kind: liveTasks, Name: r.RuntimeID}
		}
	}
	return uint64(r.Order)
}

func (r *nodeRow) Size() int {
	return 60 + len(r.NodeID) + len(r.Title) + len(r.ParentID) + len(r.Prompt) + len(r.Summary) + r.workSize()
}

func (r *nodeRow) status() Status                  { return r.Status }
func (r *nodeRow) Revision() int64                 { return r.Rev }
func (r *nodeRow) export(d *document, since int64) { add(&d.Rows.Graph, &r.Node, r.Rev, since) }

func (r *nodeRow) enter(p *Projector, status Status) {
	p.core.Background -= r.background()
	if r.Status == Queued && status == Running && r.StartedAt.IsZero() {
		r.StartedAt = p.cur.at
	}
	neverRan := r.Status == Queued && r.Cause == CauseUnattended
	r.Status = status
	p.core.Background += r.background()
	if r.PromptID != "" {
		p.followTurn(r)
	}
	switch {
	case neverRan:
	case r.NodeType == NodeTurn && !r.Implied && status != Queued:
		p.updateStatus(r.ThreadID, func(m *statusMachine) { m.setOpen(r.NodeID, status.Open()) })
	case r.NodeType == NodeTask && r.Team:
		p.mirrorTask(r)
	}
}

// background is the node's share of Runtime.BackgroundWork.
func (r *nodeRow) background() int {
	switch r.NodeType {
	case NodeTask, NodeJob, NodeSubagent, NodeWorker:
		if r.Status.Open() && !r.Implied {
			return 1
		}
	}
	return 0
}

func (p *Projector) findNode(nodeType, id string) *nodeRow {
	if id == "" {
		return nil
	}
	return rowstore.Find[*nodeRow](p.rows, nodeKey, nodeType, id)
}

// newNode makes a node with no status yet; the caller moves it to one.
func (p *Projector) newNode(nodeType, id string) *nodeRow {
	if old := p.findNode(nodeType, id); old != nil {
		p.dropInput(p.findInput(old.Order)) // no claim could name its turn any more
		p.supersede(old)
	}
	node := &nodeRow{Node: Node{NodeID: id, NodeType: nodeType, Title: truncate(id, titleBytes), Work: p.newWork()}}
	node.Refs = []envelope.Ref{}
	if nodeType != NodeTurn && nodeType != NodeSubagent {
		node.setParent(p.parentOf(nodeType))
	}
	return node
}

// link is a node's place in the graph.
type link struct {
	parentID    string
	parentOrder int64
	nodeRev     int64 // when the node last changed
}

func linkOf(n Node) link { return link{n.ParentID, n.ParentOrder, n.Rev} }

func (r *nodeRow) setParent(l link) { r.ParentID, r.ParentOrder = l.parentID, l.parentOrder }

// node returns the node of a tool or an action.
func (l link) node(nodeType, id, title string, status Status, w *Work) Node {
	return Node{
		NodeID: id, NodeType: nodeType, Status: status, Title: title, ParentID: l.parentID, ParentOrder: l.parentOrder,
		Work: Work{
			Row: Row{Order: w.Order, Rev: l.nodeRev}, Scope: Scope{TurnID: w.TurnID, SubagentID: w.SubagentID},
			Refs: []envelope.Ref{}, CreatedAt: w.CreatedAt, CompletedAt: w.CompletedAt,
		},
	}
}

// lineage lists the node types from the innermost out. A node's parent is the next of them that its event names.
var lineage = []string{NodeStep, NodeSubagent, NodeAttempt, NodeRun, NodeJob, NodeWorker, NodeTask, NodeTurn}

// parentOf returns the parent of a new node. One that the current event names but that has had no event is made.
func (p *Projector) parentOf(nodeType string) link {
	c := &p.cur
	for _, outer := range lineage[slices.Index(lineage, nodeType)+1:] {
		var id string
		switch outer {
		case NodeStep:
			id = c.event.StepID
		case NodeSubagent:
			id = c.scope.SubagentID
		case NodeAttempt:
			id = c.event.AttemptID
		case NodeRun:
			id = c.scope.RunID
		case NodeWorker:
			id = c.event.WorkerID
		case NodeTask:
			id = c.scope.TaskID
		case NodeTurn:
			id = c.scope.TurnID
		}
		if id == "" {
			continue
		}
		parent := p.findNode(outer, id)
		if parent == nil && outer == NodeSubagent { // only a list of past messages names one that was not made
			continue
		}
		if parent == nil {
			parent = p.newNode(outer, id)
			parent.Implied = true
			p.setStatus(parent, Running, "")
		}
		return link{parentID: id, parentOrder: parent.Order}
	}
	return link{}
}

// A phase is what an event says of the life of its node.
type phase int

const (
	enqueue phase = iota
	start
	progress
	block
	retry
	complete
	fail
	cancel
	byResult // complete or fail, as the payload says
)

// reportedStatuses reads the words that runtimes have for a status.
var reportedStatuses = map[string]Status{
	"queued": Queued, "pending": Queued, "running": Running, "in_progress": Running,
	"blocked": Waiting, "waiting": Waiting, "needs_input": Waiting, "paused": Waiting,
	"completed": Completed, "done": Completed, "success": Completed, "passed": Completed, "pass": Completed, "ok": Completed,
	"failed": Failed, "fail": Failed, "error": Failed, "timeout": Failed,
	"cancelled": Cancelled, "canceled": Cancelled, "aborted": Cancelled, "killed": Cancelled, "stopped": Cancelled,
}

// statusIn returns the status that the current event gives its node, or "" if it leaves that as it is.
func (c *current) statusIn(ph phase) Status {
	reported := reportedStatuses[cmp.Or(c.payload.Text("status", "result"), c.event.Status)]
	switch ph {
	case enqueue:
		if reported == Running {
			return Running
		}
		return Queued
	case progress:
		return reported
	case byResult:
		if code, given := c.payload.Get("exitCode").Float(); given && code != 0 {
			return Failed
		}
		if reported != Failed && reported != Cancelled {
			return Completed
		}
		return reported
	}
	return [...]Status{start: Running, block: Waiting, retry: Running, complete: Completed, fail: Failed, cancel: Cancelled}[ph]
}

// advanceNode applies the current event to the life of a node, and returns that node.
func (p *Projector) advanceNode(nodeType, id string, ph phase, team bool) *nodeRow {
	c := &p.cur
	status := c.statusIn(ph)
	node := p.findNode(nodeType, id)
	if node != nil && ph == start && c.resumes() && !node.Status.Open() {
		node.Epoch, node.RuntimeID, node.Summary, node.DurationMs = c.scope.Epoch, c.scope.RuntimeID, "", 0
		p.setStatus(node, Running, "")
	}
	if node != nil && ph <= start && !node.Status.Open() && !node.Implied && !c.late {
		// A step's id is used again within a run. Anything else starts anew only in another life of the runtime.
		if nodeType == NodeStep || node.Epoch != c.scope.Epoch || node.RuntimeID != c.scope.RuntimeID {
			node = nil
		}
	}
	if node == nil {
		if node = p.newNode(nodeType, id); nodeType == NodeSubagent {
			p.placeSubagent(node)
		}
	}
	if node.Implied {
		p.setStatus(node, Interrupted, "") // it leaves the counts as an implied node, and comes back as a real one
		node.Implied, node.Status = false, ""
	}
	node.Team = node.Team || team
	p.edit(node, func() { node.describe(c) })
	switch {
	case node.Status == "":
		p.setStatus(node, cmp.Or(status, Running), "")
	case status == "" || status == node.Status && node.Cause == "" || status == Queued && ph == enqueue:
	case node.Status.Open() || !status.Open() && node.Cause != "" || ph == retry && node.Status != Completed && !c.late:
		if status.Open() {
			node.Epoch, node.RuntimeID = c.scope.Epoch, c.scope.RuntimeID
		}
		p.setStatus(node, status, "")
	}
	if c.entry != nil {
		c.entry.NodeOrder = node.Order
	}
	p.setDuration(node)
	if status == Failed {
		p.diagnoseEvent(c.event.Family()+"_failed", Failed, node.Title+" failed", false)
	}
	return node
}

// resumes reports whether the event says that work which has ended goes on.
func (c *current) resumes() bool { return c.payload.Get("resumed").True() && !c.late }

// setDuration takes the duration that the end of a node reports, which is more exact than the times of its events.
func (p *Projector) setDuration(node *nodeRow) {
	const longest = 1e12
	if ms, _ := p.cur.payload.Get("durationMs").Float(); ms >= 1 && ms < longest && !node.Status.Open() {
		p.edit(node, func() {
			if node.DurationMs = int64(ms); node.CompletedAt.UnixMilli() > node.DurationMs {
				start := node.CompletedAt.Add(-time.Duration(node.DurationMs) * time.Millisecond)
				if node.StartedAt.IsZero() || start.Before(node.CreatedAt) {
					node.CreatedAt, node.StartedAt = start, time.Time{}
				} else {
					node.StartedAt = start
				}
			}
		})
	}
}

// describe copies what the current event says of a node.
func (r *nodeRow) describe(c *current) {
	if title := cmp.Or(c.event.Title, c.payload.Text("title", "objective", "description", "name", "command", "path")); title != "" {
		if r.Status == "" || r.Title == truncate(r.NodeID, titleBytes) {
			r.Title = truncate(title, titleBytes)
		}
	}
	r.Role = cmp.Or(truncate(c.payload.Text("role", "subagentType"), titleBytes), r.Role)
	r.Prompt = cmp.Or(r.Prompt, truncate(c.payload.Text("prompt"), detailBytes))
	if r.Status == "" || mayEnd(r) {
		r.Summary = cmp.Or(truncate(cmp.Or(c.payload.Text("summary"), c.message()), detailBytes), r.Summary)
	}
	r.Background = r.Background || c.payload.Get("background").True()
	r.Durable = r.Durable || c.payload.Get("durable").True()
	r.Refs = mergeRefs(r.Refs, c.event.Refs)
}

// maxListLength bounds the lists within a row, so that the cost of changing the row does not grow with the session.
const maxListLength = 64

// mergeRefs returns a new list with the newest of both.
func mergeRefs(old, added []envelope.Ref) []envelope.Ref {
	if len(added) == 0 {
		return old
	}
	added = added[max(len(added)-maxListLength, 0):]
	merged := append(slices.DeleteFunc(slices.Clone(old), func(ref envelope.Ref) bool {
		return slices.ContainsFunc(added, func(a envelope.Ref) bool { return a.Kind == ref.Kind && a.ID == ref.ID })
	}), added...)
	return merged[max(len(merged)-maxListLength, 0):]
}

func runEvent(ph phase) handler {
	return func(p *Projector) {
		if id := p.cur.scope.RunID; id != "" {
			node := p.findNode(NodeRun, id)
			// A run that only reports its status may never report its end, so it goes on ending with its turn.
			implied := ph == progress && (node == nil || node.Implied)
			if node = p.advanceNode(NodeRun, id, ph, false); implied && node.Status.Open() {
				p.edit(node, func() { node.Implied = true })
			}
		}
	}
}

func stepEvent(ph phase) handler {
	return func(p *Projector) {
		if id := p.cur.event.StepID; p.requireID(id, "stepId") {
			p.advanceNode(NodeStep, id, ph, false)
		}
	}
}

// operationEvent handles a patch, a command or a test: a step, under the tool call that runs it if there is one.
func operationEvent(idName string, ph phase) handler {
	return func(p *Projector) {
		c := &p.cur
		id := cmp.Or(string(idText(c.payload.Get(idName))), c.event.ToolCallID)
		if !p.requireID(id, idName) {
			return
		}
		node := p.advanceNode(NodeStep, c.event.Family()+":"+id, ph, false)
		if tool := p.findTool(c.event.ToolCallID); tool != nil {
			p.edit(node, func() { node.setParent(tool.asParent()) })
		}
	}
}
