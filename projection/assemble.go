package projection

import (
	"cmp"
	"slices"
)

// Patch returns the patch that makes an empty View show s.
func (s State) Patch() *Patch {
	return &Patch{
		Rows: Rows{
			Messages: s.Messages, Timeline: s.Timeline, Graph: s.Graph, Tools: s.Tools, Actions: s.Actions,
			Artifacts: s.Artifacts, Evidence: s.Evidence, Diagnostics: s.Diagnostics,
			LaneEvents: s.TeamWorkbench.LaneEvents, Threads: s.ReadModel.Threads, Tasks: s.ReadModel.Tasks, Session: s.Session,
		},
		Runtime: &s.Runtime, Hydration: &s.Hydration, SourceCount: s.ReadModel.SourceCount,
	}
}

// State returns the state whose rows are the patch's. It shares the patch's lists.
func (p *Patch) State() State { return assemble(p, true) }

// PartialState is State for rows that will be joined with older ones: a retracted part stays, to hide its old version.
func (p *Patch) PartialState() State { return assemble(p, false) }

// assemble adds the lists that are only filters of the rows.
func assemble(p *Patch, whole bool) State {
	s := State{
		Runtime: Runtime{Status: Idle}, Hydration: Hydration{Status: Idle},
		Messages: orEmpty(p.Messages), Timeline: orEmpty(p.Timeline), Graph: orEmpty(p.Graph), Tools: orEmpty(p.Tools),
		Actions: orEmpty(p.Actions), Artifacts: orEmpty(p.Artifacts), Evidence: orEmpty(p.Evidence),
		Diagnostics: orEmpty(p.Diagnostics), Session: p.Session,
	}
	if p.Runtime != nil {
		s.Runtime = *p.Runtime
	}
	if p.Hydration != nil {
		s.Hydration = *p.Hydration
	}
	if s.Session == nil {
		s.Session = Session{}
	}
	if whole && slices.ContainsFunc(s.Messages, func(part Part) bool { return part.State == Retracted }) {
		s.Messages = filter(s.Messages, func(part *Part) bool { return part.State != Retracted })
	}
	team := TeamWorkbench{
		RosterNodes:   filter(p.Graph, (*Node).onRoster),
		WorkItems:     filter(p.Graph, func(n *Node) bool { return n.Team }),
		HandoffEvents: filter(p.LaneEvents, func(l *LaneEvent) bool { return l.Lane == laneHandoff }),
		ReviewEvents:  filter(p.LaneEvents, func(l *LaneEvent) bool { return l.Lane == laneReview }),
		LaneEvents:    orEmpty(p.LaneEvents),
	}
	team.HasTeamSurface = len(team.RosterNodes)+len(team.WorkItems)+len(team.LaneEvents) > 0
	s.TeamWorkbench = team
	s.ReadModel = ReadModel{
		Threads: orEmpty(slices.Clone(p.Threads)), Tasks: orEmpty(p.Tasks), SourceCount: p.SourceCount,
		PendingActions: filter(p.Actions, func(a *Action) bool { return a.Status == Pending }),
	}
	fillThreads(&s)
	return s
}

func (n *Node) onRoster() bool { return n.NodeType == NodeSubagent || n.NodeType == NodeWorker }

func fillThreads(s *State) {
	threads := make(map[string]*Thread, len(s.ReadModel.Threads))
	for i := range s.ReadModel.Threads {
		t := &s.ReadModel.Threads[i]
		t.PendingActions, t.ToolCalls, t.Incidents = []Action{}, []Tool{}, []Diagnostic{}
		threads[t.ThreadID] = t
	}
	for _, action := range s.ReadModel.PendingActions {
		if t := threads[cmp.Or(action.ThreadID, MainThread)]; t != nil {
			t.PendingActions = append(t.PendingActions, action)
		}
	}
	for i := range s.Tools {
		if tool := &s.Tools[i]; tool.Status.Open() {
			if t := threads[cmp.Or(tool.ThreadID, MainThread)]; t != nil {
				t.ToolCalls = append(t.ToolCalls, *tool)
			}
		}
	}
	for _, d := range s.Diagnostics {
		if t := threads[cmp.Or(d.ThreadID, MainThread)]; t != nil && d.Status != Degraded {
			t.Incidents = append(t.Incidents, d)
		}
	}
}
