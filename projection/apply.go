package projection

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/sequencer"
)

// current is the event being applied. While work is settled between events, it holds only the time.
type current struct {
	event     *envelope.Event
	id        string
	position  envelope.Position
	at        time.Time
	loggedAt  time.Time
	payload   jsonx.Object
	scope     Scope
	totalCost *float64 // the last running total that its runtime reported; nil for a control event
	thread    *threadRow
	late      bool // see late.go
	handled
}

// handled is what the handling of the current event has noted so far.
type handled struct {
	entry      *entryRow // nil for a delta, whose entry its part or tool keeps
	item       int       // counts from 1 in a list of past messages
	earlier    bool      // the listed message belongs before its turn's own rows
	endedSince *nodeRow  // for a late event of no turn, a turn that has ended since its hole
	inert      bool      // the event must not move the status
	diagnosed  bool
}

// nextRev is the number of the event being applied, or of the next one.
func (p *Projector) nextRev() int64 { return p.seq.Count + 1 }

// newRow starts a row. The handler fills it in and passes its record to p.rows.Put.
func (p *Projector) newRow() Row {
	if p.cur.earlier {
		if order := p.earlierOrder(); order > 0 {
			return Row{Order: order, Rev: p.nextRev()}
		}
	}
	p.core.Order++
	return Row{Order: p.core.Order, Rev: p.nextRev()}
}

// edit is how a handler changes a row: the row gets a new Rev, goes into the next head and patch, and is reindexed.
func (p *Projector) edit(r editable, change func()) {
	r.row().Rev = p.nextRev()
	change()
	p.rows.Put(r)
}

func (p *Projector) newWork() Work {
	c := &p.cur
	return Work{Row: p.newRow(), Scope: c.scope, SourceEventID: c.id, Refs: orEmpty(slices.Clone(c.event.Refs)), CreatedAt: c.at}
}

// setCurrent sets all but the thread and the scope, which apply works out. Clearing those for every delta would be costly.
func (p *Projector) setCurrent(a *sequencer.Arrival) *current {
	c := &p.cur
	p.largeInput = p.largeInput || a.Event.PayloadRef != ""
	c.event, c.id, c.position, c.at, c.payload, c.totalCost = a.Event, a.ID, a.Position, a.At, a.Payload, a.Total
	c.loggedAt, c.late, c.handled = a.LoggedAt, a.Late, handled{}
	return c
}

// apply changes the views for an event that the sequencer has accepted.
func (p *Projector) apply(a *sequencer.Arrival) {
	c, e := p.setCurrent(a), a.Event
	if p.core.SessionID == "" {
		p.core.SessionID = e.SessionID
	}
	c.thread = p.thread(e.ThreadID)
	if c.thread.RuntimeID == "" && e.RuntimeID != "" {
		p.edit(c.thread, func() { c.thread.RuntimeID = e.RuntimeID })
	}
	if p.core.Rewind.Count > 0 && p.core.RewindEpoch == p.seq.Epoch {
		if c.scope = (Scope{}); p.absorb() {
			return
		}
	}
	handle, known := (*Projector).textDelta, true
	if e.Type != envelope.ModelDelta {
		handle, known = handlers[e.Type]
	}
	p.resolveScope(known)
	if !envelope.IsDelta(e.Type) {
		p.addEntry(known)
	}
	if c.inert = !known; handle != nil {
		handle(p)
	} else if !known {
		p.fault(codeUnknownType, "An event has an unknown type", strconv.Quote(e.Type)+" is no known type, so it changes only the timeline")
	}
	if c.late {
		p.settleLateWork()
	}
	if c.entry != nil {
		c.entry.TurnID = c.scope.TurnID
	}
	if e.Status != "" && !c.inert {
		p.diagnoseOwnStatus()
	}
	p.applyStatusTable()
	p.noteActive()
	p.outcome.TurnID = c.scope.TurnID
}

// resolveScope works out whose work the current event is.
func (p *Projector) resolveScope(known bool) {
	c := &p.cur
	e := c.event
	s := &c.scope
	s.Epoch, s.RuntimeID, s.ThreadID, s.RunID = p.seq.Epoch, e.RuntimeID, e.ThreadID, e.RunID
	s.TurnID, s.TaskID, s.SubagentID = p.turnAlias(e.TurnID), e.TaskID, e.SubagentID
	if e.ThreadID == MainThread {
		c.scope.ThreadID = ""
	}
	if e.SubagentID != "" && known {
		if node := p.subagentOf(e); node != nil && c.scope.TurnID == "" {
			c.scope.TurnID = node.TurnID
			return
		}
	}
	if c.scope.TurnID == "" && (!c.late || !p.placeLateEvent()) {
		if c.scope.TurnID = c.thread.machine.activeTurn(); c.scope.TurnID == "" {
			p.agentEventOutsideTurn()
		}
	}
}

// noteActive follows the run and the task of the main agent.
func (p *Projector) noteActive() {
	e := p.cur.event
	switch status := p.core.Machine.Last; {
	case status == Completed || status == Failed || status == Canceled:
		if len(p.core.Machine.Open) == 0 {
			p.core.ActiveRun, p.core.ActiveTask = "", ""
		}
	case e.SubagentID == "" && !p.cur.inert && !p.cur.late && (e.RunID != "" || e.TaskID != ""):
		p.core.ActiveRun, p.core.ActiveTask = cmp.Or(e.RunID, p.core.ActiveRun), cmp.Or(e.TaskID, p.core.ActiveTask)
	}
}

// requireID reports whether an id that the current event needs is there. If not, a diagnostic is all that the event does.
func (p *Projector) requireID(id, name string) bool {
	if id == "" {
		p.cur.inert = true
		p.fault(codeMissingScopeID, "An event lacks an id", p.cur.event.Type+" needs "+strconv.Quote(name))
	}
	return id != ""
}

func isAction(eventType string) bool { return strings.HasPrefix(eventType, "action.") }
