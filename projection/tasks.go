package projection

import (
	"cmp"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

type taskRow struct {
	shown
	Task
}

func (r *taskRow) AppendKey(dst []byte) []byte     { return rowstore.AppendKey(dst, taskKey, r.TaskID) }
func (r *taskRow) Revision() int64                 { return r.Rev }
func (r *taskRow) export(d *document, since int64) { add(&d.Rows.Tasks, &r.Task, r.Rev, since) }
func (r *taskRow) Size() int {
	return 90 + len(r.TaskID) + len(r.Objective) + 24*(len(r.Dependencies)+len(r.AttemptIDs)) + refsSize(r.ArtifactRefs) + refsSize(r.EvidenceRefs)
}

func (p *Projector) findTask(id string) *taskRow { return rowstore.Find[*taskRow](p.rows, taskKey, id) }

// editTask changes the snapshot of a task's node, and makes it if there is none.
func (p *Projector) editTask(node *nodeRow, change func(*Task)) {
	task := p.findTask(node.NodeID)
	if task == nil {
		task = &taskRow{Task: Task{TaskID: node.NodeID, Status: Queued, Row: Row{Order: node.Order}}}
	}
	p.edit(task, func() { change(&task.Task) })
}

// mirrorTask gives a task's snapshot the status of its node. A snapshot has no status for interrupted.
func (p *Projector) mirrorTask(node *nodeRow) {
	p.editTask(node, func(task *Task) {
		if task.Status = node.Status; node.Status == Interrupted {
			task.Status = Cancelled
		}
	})
}

func taskEvent(ph phase) handler {
	return func(p *Projector) {
		if p.requireID(p.cur.scope.TaskID, "taskId") {
			p.advanceTask(ph)
		}
	}
}

func (p *Projector) advanceTask(ph phase) {
	c := &p.cur
	node := p.advanceNode(NodeTask, c.scope.TaskID, ph, true)
	p.editTask(node, func(task *Task) { task.describe(c) })
	if parentID := c.payload.Text("parentTaskId"); parentID != "" {
		// Only an older node can be a parent, so the graph has no cycle.
		if parent := p.findNode(NodeTask, parentID); parent != nil && parent.Order < node.Order {
			p.edit(node, func() { node.setParent(link{parentID: parentID, parentOrder: parent.Order}) })
		} else {
			p.fault(codeMissingLineage, "A parent is unknown", "the task "+node.NodeID+" names the parent "+parentID+", which did not start before it")
		}
	}
}

// describe copies what an event says of the task.
func (t *Task) describe(c *current) {
	t.ParentTaskID = cmp.Or(c.payload.Text("parentTaskId"), t.ParentTaskID)
	if t.Objective == "" || c.payload.Get("objective") != nil {
		t.Objective = truncate(cmp.Or(c.payload.Text("objective", "description", "title"), c.event.Title), detailBytes)
	}
	t.CurrentRunID = cmp.Or(c.scope.RunID, t.CurrentRunID)
	if dependencies := c.payload.Get("dependencies").Items(); dependencies != nil {
		t.Dependencies = nil
		for _, id := range dependencies {
			t.Dependencies = append(t.Dependencies, id.Text())
		}
	}
	t.addRefs(c.event.Refs)
}

func (t *Task) addRefs(refs []envelope.Ref) {
	t.ArtifactRefs = mergeRefs(t.ArtifactRefs, filter(refs, func(r *envelope.Ref) bool { return r.Kind == refArtifact }))
	t.EvidenceRefs = mergeRefs(t.EvidenceRefs, filter(refs, func(r *envelope.Ref) bool { return r.Kind == refEvidence }))
}

func attemptEvent(ph phase) handler {
	return func(p *Projector) {
		c := &p.cur
		id := cmp.Or(c.event.AttemptID, c.scope.RunID)
		if !p.requireID(c.scope.TaskID, "taskId") || !p.requireID(id, "attemptId") {
			return
		}
		// The attempt's payload and end are not the task's: a failed attempt may be tried again.
		outer := *c
		event := *c.event
		event.Title, event.Detail, event.Status = "", "", ""
		c.payload, c.event = nil, &event
		if ph == start && p.findNode(NodeAttempt, id) == nil {
			p.advanceTask(retry)
		} else {
			p.advanceTask(progress)
		}
		if c.scope.RunID != "" {
			runPhase := ph
			if ph == start {
				runPhase = retry
			}
			c.diagnosed = true // the attempt reports the failure
			p.advanceNode(NodeRun, c.scope.RunID, runPhase, true)
		}
		*c = outer
		p.advanceNode(NodeAttempt, id, ph, true)
		if task := p.findTask(c.scope.TaskID); task != nil && !slices.Contains(task.AttemptIDs, id) {
			kept := task.AttemptIDs[max(len(task.AttemptIDs)-maxListLength+1, 0):]
			p.edit(task, func() { task.AttemptIDs = append(slices.Clone(kept), id) })
		}
	}
}

func jobEvent(ph phase) handler {
	return func(p *Projector) {
		c := &p.cur
		if id := cmp.Or(string(idText(c.payload.Get("jobId"))), c.scope.TaskID); p.requireID(id, "jobId") {
			p.advanceNode(NodeJob, id, ph, true)
		}
	}
}

// listTasks takes a complete list of a runtime's live tasks. A task that has left the list may not have succeeded,
// so it counts as interrupted.
func (p *Projector) listTasks() {
	outer := p.cur
	tasks := outer.payload.Get("tasks")
	if !tasks.IsArray() {
		return
	}
	listed := map[string]bool{}
	for _, item := range tasks.Items() {
		c := &p.cur
		c.payload = item.Object()
		if c.scope.TaskID = c.payload.Text("taskId", "task_id"); c.scope.TaskID != "" {
			listed[c.scope.TaskID] = true
			p.advanceTask(start)
		}
	}
	p.cur = outer
	for _, j := range p.jobs(group{Kind: liveTasks, Name: outer.scope.RuntimeID}) {
		if !listed[j.(*nodeRow).NodeID] && j.status() == Running {
			p.setStatus(j, Interrupted, CauseUnlisted)
		}
	}
}
