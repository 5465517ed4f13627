package projection

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// current is the event being applied. Between events it holds only the time of a settlement or a fault.
type current struct {
	event    *envelope.Event
	id       string
	position envelope.Position
	at       time.Time
	payload  jsonx.Object
	scope    Scope
	stream   *streamRow
	thread   *threadRow
	entry    *entryRow // nil for a delta, whose entry its part or tool keeps
	item     int       // counts from 1 in a list of past messages
	control  bool
	// inert is set if the event must not move the status.
	inert     bool
	diagnosed bool
}

func (c *current) reset() { *c = current{} }

func (c *current) agentEvent() bool { return c.event.SchemaVersion == envelope.AgentEventSchema }

// touch stamps a row with the number of the event being applied, which Count does not include yet.
func (p *Projector) touch(r *Row) { r.Rev = p.core.Count + 1 }

func (p *Projector) newRow() Row {
	p.core.Order++
	return Row{p.core.Order, p.core.Count + 1}
}

func (p *Projector) newWork() Work {
	c := &p.cur
	return Work{Row: p.newRow(), Scope: c.scope, SourceEventID: c.id, Refs: orEmpty(slices.Clone(c.event.Refs)), CreatedAt: c.at}
}

// apply folds an event whose turn has come.
func (p *Projector) apply(s *streamRow, a *arrival) {
	e := a.event
	if !p.begin(s, a) {
		return
	}
	if s.Settled {
		p.recover(s)
	}
	if p.core.LastRuntime = s.RuntimeID; e.Sequenced() {
		p.core.Sequenced = s.RuntimeID
	}
	if e.Type == envelope.LeaseRenewed || e.Type == envelope.LeaseReleased {
		p.applyLease(s)
		p.watch(s)
		p.observe(a, Silent, "")
		return
	}
	if !s.Known {
		if s.Known = true; p.see(seenRuntime, s.RuntimeID) {
			p.core.Sources++
		}
	}
	if p.fold(a); !s.Working || e.Type != envelope.ModelDelta { // a delta rarely ends work, and a needless deadline is harmless
		p.watch(s)
	}
}

// begin makes an event the current one, with its payload fetched and parsed.
func (p *Projector) begin(s *streamRow, a *arrival) bool {
	c := &p.cur
	e := a.event
	at := e.Timestamp
	if at.IsZero() {
		at = a.loggedAt
	}
	c.reset()
	c.event, c.id, c.position, c.at, c.stream, c.control = e, a.id, a.position, at.UTC(), s, s == nil
	if e.PayloadRef != "" && !p.fetchPayload(e) {
		return false
	}
	c.payload = p.decoder.PayloadMembers(e)
	return true
}

func (p *Projector) fetchPayload(e *envelope.Event) bool {
	payload, err := []byte(nil), ErrNoPayload
	if p.options.Payload != nil {
		payload, err = p.options.Payload(e.PayloadRef)
	}
	if err != nil && !errors.Is(err, ErrNoPayload) {
		p.fail(err)
		return false
	}
	if e.Payload, p.fetchedPayload = payload, true; err == nil {
		err = e.Check()
	}
	if err != nil {
		e.Payload = nil
		p.fault(codePayloadMissing, "A stored payload is unusable", err.Error())
		p.core.Degraded = true
	}
	return true
}

// fold changes the views for the current event, and counts it.
func (p *Projector) fold(a *arrival) {
	c := &p.cur
	e := c.event
	if p.core.SessionID == "" {
		p.core.SessionID = e.SessionID
	}
	c.thread = p.thread(e.ThreadID)
	if c.thread.RuntimeID == "" && e.RuntimeID != "" {
		c.thread.RuntimeID = e.RuntimeID
		p.touch(&c.thread.Row)
		p.keep(c.thread)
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
	}
	if c.entry != nil {
		c.entry.TurnID = c.scope.TurnID
	}
	if e.Status != "" && !c.inert {
		p.diagnoseOwnStatus()
	}
	p.updateStatus()
	p.noteActive()
	p.core.Count++
	p.core.LatestID, p.core.LatestSeq = c.id, e.Sequence
	p.core.Activity, p.core.EventTime = a.loggedAt, c.at
	p.outcome.TurnID = c.scope.TurnID
	p.observe(a, Applied, "")
}

// resolveScope works out whose work the current event is.
func (p *Projector) resolveScope(known bool) {
	c := &p.cur
	e := c.event
	s := &c.scope
	s.Epoch, s.RuntimeID, s.ThreadID, s.RunID = p.core.Epoch, e.RuntimeID, e.ThreadID, e.RunID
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
	if c.scope.TurnID == "" {
		if c.scope.TurnID = c.thread.machine.activeTurn(); c.scope.TurnID == "" && c.agentEvent() && e.SubagentID == "" && isOutput(e.Type) {
			p.startTurn()
			p.steer(c.scope.ThreadID, func(m *machine) { m.set(Running, e.RuntimeID, 0) })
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
	case e.SubagentID == "" && !p.cur.inert:
		p.core.ActiveRun, p.core.ActiveTask = cmp.Or(e.RunID, p.core.ActiveRun), cmp.Or(e.TaskID, p.core.ActiveTask)
	}
}

// need reports whether an id that the current event needs is there. If not, a diagnostic is all that the event does.
func (p *Projector) need(id, name string) bool {
	if id == "" {
		p.cur.inert = true
		p.fault(codeMissingScopeID, "An event lacks an id", p.cur.event.Type+" needs "+strconv.Quote(name))
	}
	return id != ""
}

func isOutput(eventType string) bool {
	return eventType == envelope.ModelDelta || eventType == envelope.ReasoningDelta || eventType == envelope.ToolStarted
}

func isAction(eventType string) bool { return strings.HasPrefix(eventType, "action.") }
