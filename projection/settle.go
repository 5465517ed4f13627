package projection

import (
	"cmp"
	"slices"
	"time"
)

// A job is a record that starts and ends: a part, a tool, an action or a node.
type job interface {
	record
	work() *Work
	status() Status
	// enter gives the job a new status, and keeps whatever counts or mirrors it in step.
	enter(p *Projector, status Status)
}

func (w *Work) work() *Work      { return w }
func (w *Work) identity() uint64 { return uint64(w.Order) }

func (w *Work) weight() int {
	s := &w.Scope
	n := 150 + len(s.RuntimeID) + len(s.ThreadID) + len(s.RunID) + len(s.TurnID) + len(s.TaskID) + len(s.SubagentID) + len(w.SourceEventID)
	return n + refsWeight(w.Refs)
}

// settlers returns the two groups through which an open job can be settled.
func (w *Work) settlers(status Status) (m memberships) {
	switch {
	case w.Was != "":
		m[0] = group{kind: suspended, name: w.RuntimeID}
	case !status.Open():
	case !w.Durable:
		m[0] = group{kind: byRuntime, name: w.RuntimeID}
		fallthrough
	default:
		if !w.Detached {
			m[1] = w.container()
		}
	}
	return m
}

// container is the group of the subagent or turn that the scope's work ends with.
func (s *Scope) container() group {
	switch {
	case s.SubagentID != "":
		return group{kind: bySubagent, name: s.SubagentID}
	case s.TurnID != "":
		return group{kind: byTurn, name: s.TurnID}
	}
	return group{kind: byTurn, scope: keyOf(0, s.RuntimeID, s.ThreadID)}
}

// move gives a job a status. cause is "" if an event reported it.
func (p *Projector) move(j job, status Status, cause string) {
	w := j.work()
	w.Cause, w.Was, w.CompletedAt = cause, "", time.Time{}
	if !status.Open() {
		w.CompletedAt = p.cur.at
	}
	p.touch(&w.Row)
	if j.enter(p, status); j.book().filedAs == "" {
		p.file(j)
	} else { // no status is part of a key
		p.keep(j)
		p.setGroups(j, j.groups())
	}
}

// mayEnd reports whether a reported end applies: what has ended stays so, unless that was only inferred.
func mayEnd(j job) bool { return j.status().Open() || j.work().Cause != "" }

// supersede frees a job's id for a new row.
func (p *Projector) supersede(j job) {
	j.work().Superseded = true
	p.touch(&j.work().Row)
	p.file(j)
}

// abandon ends a job whose owner is gone. An action gets the status that is given.
func (p *Projector) abandon(j job, cause string, action Status) {
	if _, ok := j.(*actionRow); ok {
		p.move(j, action, cause)
	} else {
		p.move(j, Interrupted, cause)
	}
}

func (p *Projector) jobs(g group) (jobs []job) {
	if s := p.sets[g]; s != nil {
		jobs = make([]job, len(s.records))
		for i, r := range s.records {
			jobs[i] = r.(job)
		}
		slices.SortFunc(jobs, func(a, b job) int { return cmp.Compare(a.work().Order, b.work().Order) })
	}
	return jobs
}

// settleContainer ends the work of a turn or a subagent that has ended with an outcome.
func (p *Projector) settleContainer(g group, outcome Status, cause string) {
	for _, j := range p.jobs(g) {
		node, _ := j.(*nodeRow)
		switch {
		case !j.status().Open(): // an earlier one of these took it along
		case node != nil && node.Implied:
			p.move(j, outcome, cause)
		case node != nil && (node.Background || outcome == Completed):
			node.Background = node.Background || node.NodeType == NodeSubagent
			p.detach(j, j.status())
		case outcome != Completed:
			p.abandon(j, cause, Cancelled)
			if node != nil && node.NodeType == NodeSubagent {
				p.settleContainer(group{kind: bySubagent, name: node.NodeID}, Interrupted, cause)
			}
		default:
			p.outlive(j, cause)
		}
	}
}

// outlive settles a part, tool or action whose turn or subagent completed.
func (p *Projector) outlive(j job, cause string) {
	switch j := j.(type) {
	case *partRow:
		p.move(j, Final, "")
	case *toolRow:
		if cause == CauseSubagent { // nobody will come back to answer it
			p.move(j, Interrupted, cause)
			return
		}
		j.Durable = true // many runtimes end a run to wait for a person
		p.detach(j, Waiting)
	case *actionRow:
		if j.Durable {
			p.detach(j, Pending)
		} else {
			p.move(j, Cancelled, cause)
		}
	}
}

func (p *Projector) detach(j job, status Status) {
	j.work().Detached = true
	p.move(j, status, "")
}

// settleRuntime ends a runtime's open work, and returns the threads that had any.
func (p *Projector) settleRuntime(runtimeID, cause string) (threads []string) {
	jobs := p.jobs(group{kind: byRuntime, name: runtimeID})
	for _, j := range jobs {
		was := j.status()
		p.abandon(j, cause, Expired)
		if cause == CauseLease {
			j.work().Was = was
			p.file(j)
		}
		if node, ok := j.(*nodeRow); !ok || !node.Implied {
			threads = append(threads, j.work().ThreadID)
		}
	}
	return threads
}

// groupsOfRuntimes lists the groups that an epoch settles, always in the same order.
func (p *Projector) groupsOfRuntimes() (groups []group) {
	for g := range p.runtimeSets {
		groups = append(groups, g)
	}
	slices.SortFunc(groups, func(a, b group) int { return cmp.Or(cmp.Compare(b.kind, a.kind), cmp.Compare(a.name, b.name)) })
	return groups
}

// settleEpoch ends what the current epoch leaves open, and makes the settlements of its lost runtimes final.
func (p *Projector) settleEpoch() {
	p.cur.reset()
	p.cur.at = p.core.EventTime // the last that was heard of the epoch
	for _, s := range p.watchedStreams() {
		s.Working, s.Lost = false, false
		p.file(s)
	}
	p.core.Lost = 0
	for _, g := range p.groupsOfRuntimes() {
		if g.kind == suspended {
			for _, j := range p.jobs(g) {
				j.work().Was = ""
				p.touch(&j.work().Row)
				p.file(j)
			}
			continue
		}
		for _, thread := range p.settleRuntime(g.name, CauseEpoch) {
			p.steer(thread, func(m *machine) { m.Stale, m.StaleBy, m.Sticks = true, "", true })
		}
	}
	p.core.Machine.StaleBy = ""
}

// lose settles the work of a runtime whose lease ran out.
func (p *Projector) lose(s *streamRow, at time.Time) {
	p.cur.reset()
	p.cur.at = at
	threads := p.settleRuntime(s.RuntimeID, CauseLease)
	others := p.core.LastRuntime != s.RuntimeID
	for _, thread := range threads {
		p.steer(thread, func(m *machine) { m.lose(s.RuntimeID, others) })
	}
	if len(threads) > 0 {
		p.core.Lost++
		s.Lost = true
	}
	s.Working, s.Settled = false, true
	p.file(s)
}

// recover undoes the settlement of a runtime that was lost and has spoken again.
func (p *Projector) recover(s *streamRow) {
	if s.Settled = false; s.Lost {
		s.Lost = false
		p.core.Lost--
		p.file(s)
	}
	for _, j := range p.jobs(group{kind: suspended, name: s.RuntimeID}) {
		p.move(j, j.work().Was, "")
		p.steer(j.work().ThreadID, func(m *machine) { m.recover(s.RuntimeID) })
	}
	p.core.Machine.recover(s.RuntimeID)
}

// forgetLosses stops reporting lost runtimes: another has begun a turn. Their return still undoes their settlement.
func (p *Projector) forgetLosses() {
	if p.core.Lost == 0 {
		return
	}
	for _, s := range p.watchedStreams() {
		if s.Lost {
			s.Lost = false
			p.file(s)
		}
	}
	p.core.Lost = 0
}
