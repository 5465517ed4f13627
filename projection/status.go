package projection

import (
	"cmp"
	"slices"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

const openTurnsToKeep = 8

// statusMachine works out the status of the session, and of each thread.
type statusMachine struct {
	Last  Status `json:"last,omitempty"`  // by the newest event that matched a row of the table
	Owner string `json:"owner,omitempty"` // the runtime of that event
	// Stale overrides Last. If it Sticks, only the next matching event, or the return of the runtime StaleBy, lifts it;
	// otherwise any event does.
	Stale    bool   `json:"stale,omitzero"`
	StaleBy  string `json:"staleBy,omitempty"`
	Sticks   bool   `json:"sticks,omitzero"`
	Pending  int    `json:"pending,omitzero"`
	Fresh    int    `json:"fresh,omitzero"`    // the pending actions that are newer than the last failure
	FailedAt int64  `json:"failedAt,omitzero"` // the last Order given out before that failure
	// Sequence is that of the event that set Last, or -1 if it had none. It is kept only while events are missing.
	Sequence   int64    `json:"sequence,omitzero"`
	Unassigned spend    `json:"unassigned,omitzero"` // what a thread's messages have reported outside any turn
	Room       room     `json:"room,omitzero"`
	Started    bool     `json:"started,omitzero"`
	Open       []string `json:"open,omitempty"` // the newest open turns
	LastTurn   string   `json:"lastTurn,omitempty"`
	Spoke      bool     `json:"spoke,omitzero"` // the thread's main agent has had a text part since its turns last ended
}

func (m *statusMachine) status() Status {
	switch {
	case m.Fresh > 0:
		return Waiting
	case m.Stale:
		return Stale
	}
	return cmp.Or(m.Last, Idle)
}

func (m *statusMachine) activeTurn() string {
	if len(m.Open) == 0 {
		return ""
	}
	return m.Open[len(m.Open)-1]
}

// match returns the row of the status table that an event of the main agent matches, or "".
func (m *statusMachine) match(c *current) Status {
	e := c.event
	switch {
	case e.Type == envelope.TurnCanceled:
		return Canceled
	case e.Type == envelope.RuntimeError, e.Type == envelope.TurnFailed, e.Status == "failed":
		return Failed
	case e.Status == "blocked" && !isAction(e.Type):
		return Blocked
	case e.Type == envelope.TurnCompleted, e.Type == envelope.ModelCompleted && !c.payload.Get("continues").True():
		return Completed
	case e.Status == "completed" && !m.Started:
		return Completed
	case e.Type == envelope.ModelDelta, e.Type == envelope.TurnStarted, e.Type == envelope.TurnClaimed, e.Status == "running":
		return Running
	case e.Type == envelope.RewindRequested && c.hasPrompt() && len(m.Open) == 0:
		return Queued
	case (e.Type == envelope.TurnSubmitted || e.Type == envelope.PromptSent || e.Type == envelope.RetryRequested) && len(m.Open) == 0:
		return Queued
	}
	return ""
}

func (m *statusMachine) set(status Status, runtimeID string, order int64) {
	m.Last, m.Owner, m.Stale, m.StaleBy, m.Sticks = status, runtimeID, false, "", false
	if status == Failed {
		m.Fresh, m.FailedAt = 0, order
	}
}

// lose makes the status stale after a runtime was lost, unless another runtime set it and has published since.
func (m *statusMachine) lose(runtimeID string, othersWentOn bool) {
	if own := m.Owner == runtimeID || m.Last == "" || m.Last == Queued; !m.Sticks && (own || !othersWentOn) {
		m.Stale, m.StaleBy, m.Sticks = true, "'"+runtimeID, own
	}
}

func (m *statusMachine) recover(runtimeID string) {
	if m.StaleBy == "'"+runtimeID {
		m.Stale, m.StaleBy, m.Sticks = false, "", false
	}
}

// updateStatus changes the session's machine and a thread's alike.
func (p *Projector) updateStatus(threadID string, change func(*statusMachine)) {
	change(&p.core.Machine)
	t := p.thread(threadID)
	change(&t.machine)
	p.rows.Put(t) // readers do not see the machine, so this alone needs no new Rev
	status := t.machine.status()
	switch status {
	case Blocked:
		status = Waiting
	case Canceled:
		status = Idle
	}
	if turn := t.machine.activeTurn(); t.Status != status || t.ActiveTurnID != turn {
		p.edit(t, func() { t.Status, t.ActiveTurnID = status, turn })
	}
}

// applyStatusTable applies the status table to the current event.
func (p *Projector) applyStatusTable() {
	c := &p.cur
	e := c.event
	if e.Type == envelope.ModelDelta && e.Status == "" && p.seq.Gaps == 0 && p.core.Machine.runs(e.RuntimeID) && c.thread.machine.runs(e.RuntimeID) {
		return
	}
	if e.Type == envelope.ToolArgs && e.Status == "" && !p.core.Machine.Stale && !c.thread.machine.Stale {
		p.rows.Put(c.thread) // no status changes, but a thread that is in use belongs in the head
		return
	}
	p.updateStatus(c.scope.ThreadID, func(m *statusMachine) {
		if m.Stale && !m.Sticks && !envelope.IsControl(e.Type) {
			m.Stale, m.StaleBy = false, ""
		}
		if status := m.match(c); status != "" && e.SubagentID == "" && !c.inert && !m.outdates(c, status) {
			m.set(status, e.RuntimeID, p.core.Order)
			if m.Sequence = 0; p.seq.Gaps > 0 {
				m.Sequence = cmp.Or(e.Sequence, -1)
			}
		}
	})
}

func (m *statusMachine) runs(runtimeID string) bool {
	return m.Last == Running && !m.Stale && m.Owner == runtimeID
}

func (m *statusMachine) setOpen(turnID string, open bool) {
	m.Open = slices.DeleteFunc(slices.Clone(m.Open), func(id string) bool { return id == turnID })
	if m.Started, m.LastTurn = true, turnID; open {
		m.Open = append(m.Open[max(len(m.Open)-openTurnsToKeep+1, 0):], turnID)
	}
}

type threadMachine struct {
	Order   int64         `json:"order"`
	Machine statusMachine `json:"machine"`
}

type threadRow struct {
	shown
	Thread
	machine statusMachine
}

const threadSchema = "agentfold-thread/1"

func restoreThread(t Thread, m statusMachine) *threadRow {
	t.PendingActions, t.ToolCalls, t.Incidents = []Action{}, []Tool{}, []Diagnostic{}
	return &threadRow{Thread: t, machine: m}
}

func (r *threadRow) AppendKey(dst []byte) []byte {
	return rowstore.AppendKey(dst, threadKey, r.ThreadID)
}
func (r *threadRow) Size() int {
	return 280 + len(r.ThreadID) + len(r.SessionID) + 2*len(r.RuntimeID) + 3*len(r.ActiveTurnID)
}

func (r *threadRow) Revision() int64 { return r.Rev }
func (r *threadRow) export(d *document, since int64) {
	add(&d.Rows.Threads, &r.Thread, r.Rev, since)
	d.Fold.Machines = append(d.Fold.Machines, threadMachine{r.Order, r.machine})
}

// thread returns a thread's row, which its first event makes.
func (p *Projector) thread(id string) *threadRow {
	if id == "" {
		id = MainThread
	}
	t := p.recent.thread
	if t == nil || t.ThreadID != id {
		if t = rowstore.Find[*threadRow](p.rows, threadKey, id); t == nil {
			t = restoreThread(Thread{SchemaVersion: threadSchema, SessionID: p.core.SessionID, ThreadID: id, Status: Idle, Row: p.newRow()}, statusMachine{})
			p.rows.Put(t)
		}
		p.recent.thread = t
	}
	return t
}
