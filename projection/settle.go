package projection

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// A job is a record that starts and ends: a part, a tool, an action or a node. To settle a job is to end it because
// its turn, subagent, runtime or epoch has ended.
type job interface {
	editable
	work() *Work
	status() Status
	// enter gives the job a new status, and keeps whatever counts or mirrors it in step.
	enter(p *Projector, status Status)
}

func (w *Work) work() *Work { return w }

func (w *Work) workSize() int {
	s := &w.Scope
	n := 150 + len(s.RuntimeID) + len(s.ThreadID) + len(s.RunID) + len(s.TurnID) + len(s.TaskID) + len(s.SubagentID) + len(w.SourceEventID)
	return n + refsSize(w.Refs)
}

// settleGroups fills in the two groups through which an open job can be settled.
func (w *Work) settleGroups(m *rowstore.Groups, status Status) {
	switch {
	case w.Was != "":
		m[0] = group{Kind: suspended, Name: w.RuntimeID}
	case !status.Open():
	case !w.Durable:
		m[0] = group{Kind: byRuntime, Name: w.RuntimeID}
		fallthrough
	default:
		if !w.Detached {
			m[1] = w.container()
		}
	}
}

// container is the group of the subagent or turn that the scope's work ends with.
func (s *Scope) container() group {
	switch {
	case s.SubagentID != "":
		return group{Kind: bySubagent, Name: s.SubagentID}
	case s.TurnID != "":
		return group{Kind: byTurn, Name: s.TurnID}
	}
	return group{Kind: byTurn, Scope: keyOf(s.RuntimeID, s.ThreadID)}
}

// setStatus gives a job a status. cause is "" if an event reported it.
func (p *Projector) setStatus(j job, status Status, cause string) {
	p.edit(j, func() {
		w := j.work()
		if w.Cause, w.Was, w.CompletedAt = cause, "", (time.Time{}); !status.Open() {
			w.CompletedAt = p.cur.at
		}
		j.enter(p, status)
	})
}

// mayEnd reports whether a reported end applies: what has ended stays so, unless that was only inferred.
func mayEnd(j job) bool { return j.status().Open() || j.work().Cause != "" }

// supersede frees a job's id for a new row.
func (p *Projector) supersede(j job) { p.edit(j, func() { j.work().Superseded = true }) }

// abandon ends a job whose owner is gone. An action gets the status that is given.
func (p *Projector) abandon(j job, cause string, action Status) {
	if _, ok := j.(*actionRow); ok {
		p.setStatus(j, action, cause)
	} else {
		p.setStatus(j, Interrupted, cause)
	}
}

// jobs returns the members of a group, oldest first.
func (p *Projector) jobs(g group) []job { return rowstore.Members[job](p.rows, g) }

// settleContainer ends the work of a turn or a subagent that has ended with an outcome.
func (p *Projector) settleContainer(g group, outcome Status, cause string) {
	for _, j := range p.jobs(g) {
		node, _ := j.(*nodeRow)
		switch {
		case !j.status().Open(): // an earlier one of these took it along
		case node != nil && node.Implied:
			p.setStatus(j, outcome, cause)
		case node != nil && (node.Background || outcome == Completed):
			node.Background = node.Background || node.NodeType == NodeSubagent
			p.detach(j, j.status())
		case outcome != Completed:
			p.abandon(j, cause, Cancelled)
			if node != nil && node.NodeType == NodeSubagent {
				p.settleContainer(group{Kind: bySubagent, Name: node.NodeID}, Interrupted, cause)
			}
		default:
			p.settleAfterSuccess(j, cause)
		}
	}
}

// settleAfterSuccess settles a part, tool or action whose turn or subagent completed.
func (p *Projector) settleAfterSuccess(j job, cause string) {
	switch j := j.(type) {
	case *partRow:
		p.setStatus(j, Final, "")
	case *toolRow:
		if cause == CauseSubagent { // nobody will come back to answer it
			p.setStatus(j, Interrupted, cause)
			return
		}
		j.Durable = true // many runtimes end a run to wait for a person
		p.detach(j, Waiting)
	case *actionRow:
		if j.Durable {
			p.detach(j, Pending)
		} else {
			p.setStatus(j, Cancelled, cause)
		}
	}
}

func (p *Projector) detach(j job, status Status) {
	j.work().Detached = true
	p.setStatus(j, status, "")
}

// settleRuntime ends a runtime's open work, and returns the threads that had any.
func (p *Projector) settleRuntime(runtimeID, cause string) (threads []string) {
	for _, j := range p.jobs(group{Kind: byRuntime, Name: runtimeID}) {
		was := j.status()
		p.abandon(j, cause, Expired)
		if cause == CauseLease {
			p.edit(j, func() { j.work().Was = was })
		}
		if node, ok := j.(*nodeRow); !ok || !node.Implied {
			threads = append(threads, j.work().ThreadID)
			if ok && node.NodeType == NodeTurn {
				p.reportInterruption(node)
			}
		}
	}
	return threads
}

// TurnInterrupted is the type of the event that Options.Interrupted gets. Its payload has the turn's cause.
const TurnInterrupted = "turn.interrupted"

func (p *Projector) reportInterruption(turn *nodeRow) {
	if p.options.Interrupted == nil || p.Err() != nil {
		return
	}
	e := &envelope.Event{
		Type: TurnInterrupted, EventID: fmt.Sprintf("%s/%d/%s", TurnInterrupted, p.seq.Count, turn.NodeID),
		RuntimeID: turn.RuntimeID, ThreadID: turn.ThreadID, TurnID: turn.NodeID, SubagentID: turn.SubagentID,
		Timestamp: p.cur.at, LoggedAt: p.seq.ImportedAt, Payload: jsonx.Must(map[string]string{"cause": turn.Cause}),
	}
	p.options.Interrupted(&Outcome{Event: e, EventID: e.EventID, Verdict: Applied, Number: p.seq.Count, Epoch: p.seq.Epoch, TurnID: e.TurnID})
}

// HasOpenWork reports whether a runtime has work that the end of its lease would interrupt. Only then does it need to
// renew the lease. Queued prompts and durable requests do not count, since they outlive their runtime.
func (p *Projector) HasOpenWork(runtimeID string) bool {
	return len(p.rows.Peek(group{Kind: byRuntime, Name: runtimeID})) > 0 ||
		slices.ContainsFunc(p.core.Stopping, func(s stoppingTurn) bool { return s.RuntimeID == runtimeID && !s.Left })
}

// Encloses reports whether an event about a message or a tool call belongs to a turn or a subagent that is running, and
// that the event does not end. Such an event cannot change HasOpenWork: what it opens ends with that turn or subagent.
func (p *Projector) Encloses(e *envelope.Event) bool {
	nodeType, id := NodeSubagent, e.SubagentID
	if id == "" {
		nodeType, id = NodeTurn, p.turnAlias(e.TurnID)
	}
	if id == "" {
		if thread := rowstore.Find[*threadRow](p.rows, threadKey, cmp.Or(e.ThreadID, MainThread)); thread != nil {
			id = thread.machine.activeTurn()
		}
	}
	container := p.findNode(nodeType, id)
	return container != nil && container.Status == Running && !container.Implied && !agentEventMayEndSubagent(e)
}

// settleEpoch ends what the current epoch leaves open. Its lost runtimes can no longer get their work back.
func (p *Projector) settleEpoch() {
	p.cur = current{at: p.seq.EventTime} // the last that was heard of the epoch
	for _, g := range p.rows.PrimaryGroups() {
		switch g.Kind {
		case suspended:
			for _, j := range p.jobs(g) {
				p.edit(j, func() { j.work().Was = "" })
			}
		case byRuntime:
			for _, thread := range p.settleRuntime(g.Name, CauseEpoch) {
				p.updateStatus(thread, func(m *statusMachine) { m.Stale, m.StaleBy, m.Sticks = true, "", true })
			}
		}
	}
	p.core.Machine.StaleBy, p.core.Stopping = "", nil
}

// suspendRuntime ends the work of a runtime whose lease ran out, and reports whether there was any.
func (p *Projector) suspendRuntime(runtimeID string, at time.Time) bool {
	p.cur = current{at: at}
	threads := p.settleRuntime(runtimeID, CauseLease)
	for _, thread := range threads {
		p.updateStatus(thread, func(m *statusMachine) { m.lose(runtimeID, p.seq.LastRuntime != runtimeID) })
	}
	return len(threads) > 0
}

// resumeRuntime undoes suspendRuntime.
func (p *Projector) resumeRuntime(runtimeID string) {
	for _, j := range p.jobs(group{Kind: suspended, Name: runtimeID}) {
		p.setStatus(j, j.work().Was, "")
		p.updateStatus(j.work().ThreadID, func(m *statusMachine) { m.recover(runtimeID) })
	}
	p.core.Machine.recover(runtimeID)
}
