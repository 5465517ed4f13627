package projection

import (
	"cmp"
	"slices"

	"github.com/agentfold/agentfold/envelope"
)

type taskRow struct {
	plain
	Task
}

func (r *taskRow) key() string                     { return keyOf(taskKey, r.TaskID) }
func (r *taskRow) export(d *document, since int64) { add(&d.Rows.Tasks, &r.Task, r.Rev, since) }
func (r *taskRow) weight() int {
	return 90 + len(r.TaskID) + len(r.Objective) + 24*(len(r.Dependencies)+len(r.AttemptIDs)) + refsWeight(r.ArtifactRefs) + refsWeight(r.EvidenceRefs)
}

func (p *Projector) findTask(id string) *taskRow { return find[*taskRow](&p.table, taskKey, id) }

// editTask returns the snapshot of a task's node, which the caller is about to change.
func (p *Projector) editTask(node *nodeRow) *taskRow {
	task := p.findTask(node.NodeID)
	if task == nil {
		task = &taskRow{Task: Task{TaskID: node.NodeID, Status: Queued, Row: Row{Order: node.Order}}}
	}
	p.touch(&task.Row)
	p.file(task)
	return task
}

// mirrorTask gives a task's snapshot the status of its node. A snapshot has no word for interrupted.
func (p *Projector) mirrorTask(node *nodeRow) {
	task := p.editTask(node)
	if task.Status = node.Status; node.Status == Interrupted {
		task.Status = Cancelled
	}
}

func taskEvent(ph phase) handler {
	return func(p *Projector) {
		if p.need(p.cur.scope.TaskID, "taskId") {
			p.advanceTask(ph)
		}
	}
}

func (p *Projector) advanceTask(ph phase) {
	c := &p.cur
	node := p.advance(NodeTask, c.scope.TaskID, ph, true)
	task := p.editTask(node)
	if task.Objective == "" || c.payload.Get("objective") != nil {
		task.Objective = clip(cmp.Or(c.payload.Text("objective", "description", "title"), c.event.Title), detailBytes)
	}
	task.CurrentRunID = cmp.Or(c.scope.RunID, task.CurrentRunID)
	if dependencies := c.payload.Get("dependencies").Items(); dependencies != nil {
		task.Dependencies = nil
		for _, id := range dependencies {
			task.Dependencies = append(task.Dependencies, id.Text())
		}
	}
	task.addRefs(c.event.Refs)
	if parentID := c.payload.Text("parentTaskId"); parentID != "" {
		task.ParentTaskID = parentID
		// Only an older node can be a parent, so the graph has no cycle.
		if parent := p.findNode(NodeTask, parentID); parent != nil && parent.Order < node.Order {
			node.setParent(link{parentID: parentID, parentOrder: parent.Order})
		} else {
			p.fault(codeMissingLineage, "A parent is unknown", "the task "+node.NodeID+" names the parent "+parentID+", which did not start before it")
		}
	}
}

func (t *Task) addRefs(refs []envelope.Ref) {
	t.ArtifactRefs = mergeRefs(t.ArtifactRefs, filter(refs, func(r *envelope.Ref) bool { return r.Kind == refArtifact }))
	t.EvidenceRefs = mergeRefs(t.EvidenceRefs, filter(refs, func(r *envelope.Ref) bool { return r.Kind == refEvidence }))
}

func attemptEvent(ph phase) handler {
	return func(p *Projector) {
		c := &p.cur
		id := cmp.Or(c.event.AttemptID, c.scope.RunID)
		if !p.need(c.scope.TaskID, "taskId") || !p.need(id, "attemptId") {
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
			p.advance(NodeRun, c.scope.RunID, runPhase, true)
		}
		*c = outer
		p.advance(NodeAttempt, id, ph, true)
		if task := p.findTask(c.scope.TaskID); task != nil && !slices.Contains(task.AttemptIDs, id) {
			task.AttemptIDs = append(slices.Clone(task.AttemptIDs[max(len(task.AttemptIDs)-listsToKeep+1, 0):]), id)
		}
	}
}

func jobEvent(ph phase) handler {
	return func(p *Projector) {
		c := &p.cur
		if id := cmp.Or(string(idText(c.payload.Get("jobId"))), c.scope.TaskID); p.need(id, "jobId") {
			p.advance(NodeJob, id, ph, true)
		}
	}
}

// listTasks takes a complete list of a runtime's live tasks. That one has left it does not prove that it succeeded.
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
	for _, j := range p.jobs(group{kind: liveTasks, name: outer.scope.RuntimeID}) {
		if !listed[j.(*nodeRow).NodeID] && j.status() == Running {
			p.move(j, Interrupted, CauseUnlisted)
		}
	}
}
