package projection

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// View joins rows into a state: the pages of a snapshot, oldest first, and then its head; or a snapshot and the patches
// after it. It does no folding. The zero value is an empty session. One goroutine owns it.
type View struct {
	joined Patch
	texts  map[int64]*strings.Builder // of the parts that are growing
}

// Apply adds a patch, at a cost that follows the patch and not the view. It does not change the patch.
func (v *View) Apply(p *Patch) {
	rows := p.Rows
	rows.Messages = slices.Clone(rows.Messages)
	for i := range rows.Messages {
		v.joinText(&rows.Messages[i])
	}
	from := rows.lists()
	for i, l := range v.joined.lists() {
		l.merge(from[i])
	}
	if len(p.Session) > 0 {
		if v.joined.Session == nil {
			v.joined.Session = Session{}
		}
		maps.Copy(v.joined.Session, p.Session)
	}
	if p.Runtime != nil {
		v.joined.Runtime = p.Runtime
	}
	if p.Hydration != nil {
		v.joined.Hydration = p.Hydration
	}
	if p.SourceCount != 0 {
		v.joined.SourceCount = p.SourceCount
	}
}

// joinText puts the text that the view holds of a part in front of the text that continues it.
func (v *View) joinText(part *Part) {
	text := v.texts[part.Order]
	delete(v.texts, part.Order)
	old := v.Part(part.Order)
	if old == nil || part.TextFrom <= old.TextFrom || part.TextFrom > old.TextFrom+len(old.Text) {
		return
	}
	if kept := part.TextFrom - old.TextFrom; text == nil || text.Len() != kept {
		text = new(strings.Builder)
		text.WriteString(old.Text[:kept])
	}
	text.WriteString(part.Text)
	part.Text, part.TextFrom = text.String(), old.TextFrom
	if v.texts == nil {
		v.texts = map[int64]*strings.Builder{}
	}
	v.texts[part.Order] = text
}

// Patch returns all that has been applied as one patch, which shares no list with the view.
func (v *View) Patch() *Patch {
	p := v.joined
	p.Rows = p.Since(-1)
	p.Session = maps.Clone(p.Session)
	return &p
}

// State returns the state now. It copies every list, so its cost follows the view's size.
func (v *View) State() State { return v.Patch().State() }

// Rows returns the view's rows, retracted ones too, without copying them. They are valid until the next call of Apply.
func (v *View) Rows() *Rows { return &v.joined.Rows }

// Runtime returns State().Runtime.
func (v *View) Runtime() Runtime { return assemble(&Patch{Runtime: v.joined.Runtime}, true).Runtime }

// Part returns the part with an Order, or nil. Like the other lookups' results, it is valid until the next Apply.
func (v *View) Part(order int64) *Part { return lookUp(v.joined.Messages, order) }

// Tool returns the tool with an Order, or nil.
func (v *View) Tool(order int64) *Tool { return lookUp(v.joined.Tools, order) }

// Action returns the action with an Order, or nil.
func (v *View) Action(order int64) *Action { return lookUp(v.joined.Actions, order) }

// Node returns the node with an Order, or nil.
func (v *View) Node(order int64) *Node { return lookUp(v.joined.Graph, order) }

func lookUp[T any, P rowOf[T]](rows []T, order int64) *T {
	if at, found := search[T, P](rows, order); found {
		return &rows[at]
	}
	return nil
}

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

// PartialState is State for rows that will be joined with older ones: a retracted row stays, to hide its old version.
func (p *Patch) PartialState() State { return assemble(p, false) }

// assemble adds the lists that are only filters of the rows.
func assemble(p *Patch, whole bool) State {
	shown := p.Rows
	for _, l := range shown.lists() {
		l.dropRetracted()
	}
	rows := &p.Rows
	if whole {
		rows = &shown
	}
	s := State{
		Runtime: Runtime{Status: Idle}, Hydration: Hydration{Status: Idle},
		Messages: orEmpty(rows.Messages), Timeline: orEmpty(rows.Timeline), Graph: orEmpty(rows.Graph), Tools: orEmpty(rows.Tools),
		Actions: orEmpty(rows.Actions), Artifacts: orEmpty(rows.Artifacts), Evidence: orEmpty(rows.Evidence),
		Diagnostics: orEmpty(rows.Diagnostics), Session: p.Session,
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
	team := TeamWorkbench{
		RosterNodes:   filter(shown.Graph, (*Node).onRoster),
		WorkItems:     filter(shown.Graph, func(n *Node) bool { return n.Team }),
		HandoffEvents: filter(shown.LaneEvents, func(l *LaneEvent) bool { return l.Lane == laneHandoff }),
		ReviewEvents:  filter(shown.LaneEvents, func(l *LaneEvent) bool { return l.Lane == laneReview }),
		LaneEvents:    orEmpty(rows.LaneEvents),
	}
	team.HasTeamSurface = len(team.RosterNodes)+len(team.WorkItems)+len(shown.LaneEvents) > 0
	s.TeamWorkbench = team
	s.ReadModel = ReadModel{
		Threads: orEmpty(slices.Clone(p.Threads)), Tasks: orEmpty(rows.Tasks), SourceCount: p.SourceCount,
		PendingActions: filter(shown.Actions, func(a *Action) bool { return a.Status == Pending }),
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
		if tool := &s.Tools[i]; tool.Status.Open() && !tool.retracted() {
			if t := threads[cmp.Or(tool.ThreadID, MainThread)]; t != nil {
				t.ToolCalls = append(t.ToolCalls, *tool)
			}
		}
	}
	for _, d := range s.Diagnostics {
		if t := threads[cmp.Or(d.ThreadID, MainThread)]; t != nil && d.Status != Degraded && d.Status != Resolved && !d.retracted() {
			t.Incidents = append(t.Incidents, d)
		}
	}
}
