package projection

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// An event is late if it arrives after its hole was given up. It applies where it belongs: in the turn that was open at
// the hole, and without undoing what later events did. latetext.go puts a late delta in its place.

const holesToKeep = 32

// holesRow says, for one runtime in one epoch, what was going on at each of the latest holes that were given up.
type holesRow struct {
	rowstore.Meta `json:"-"`
	Epoch         int64  `json:"epoch,omitzero"`
	RuntimeID     string `json:"runtimeId,omitempty"`
	Holes         []hole `json:"holes"`
}

type hole struct {
	Through int64  `json:"through"`
	TurnID  string `json:"turnId,omitempty"` // the newest open turn
	Order   int64  `json:"order,omitzero"`   // the last one given out
}

func (r *holesRow) AppendKey(dst []byte) []byte {
	return rowstore.AppendKey(dst, holesKey, strconv.FormatInt(r.Epoch, 36), r.RuntimeID)
}
func (r *holesRow) Size() int                   { return 40 + len(r.RuntimeID) + 80*len(r.Holes) }
func (r *holesRow) Revision() int64             { return 0 }
func (r *holesRow) export(d *document, _ int64) { d.Fold.Holes = append(d.Fold.Holes, *r) }

func (p *Projector) holesOf(runtimeID string) *holesRow {
	found := rowstore.Find[*holesRow](p.rows, holesKey, strconv.FormatInt(p.seq.Epoch, 36), runtimeID)
	return cmp.Or(found, &holesRow{Epoch: p.seq.Epoch, RuntimeID: runtimeID})
}

// noteHole is called when a hole is given up, before the events behind it apply.
func (p *Projector) noteHole(runtimeID string, from, through int64) {
	r := p.holesOf(runtimeID)
	r.Holes = append(r.Holes[max(len(r.Holes)-holesToKeep+1, 0):], hole{through, p.core.Machine.activeTurn(), p.core.Order})
	p.rows.Put(r)
	for _, j := range p.jobs(group{Kind: byRuntime, Name: runtimeID}) {
		if part, ok := j.(*partRow); ok {
			p.markGap(part, from, through)
		}
	}
}

// placeLateEvent gives a late event that names no turn the one that it would have had. It reports whether that is known.
func (p *Projector) placeLateEvent() bool {
	c := &p.cur
	holes := p.holesOf(c.event.RuntimeID).Holes
	at := slices.IndexFunc(holes, func(h hole) bool { return c.event.Sequence <= h.Through })
	if at < 0 {
		return false
	}
	turn := p.findNode(NodeTurn, holes[at].TurnID)
	if opens := c.event.Type == envelope.TurnStarted || c.event.Type == envelope.TurnSubmitted; opens && turn == nil {
		if last := p.findNode(NodeTurn, c.thread.machine.LastTurn); last != nil && last.Order > holes[at].Order {
			turn = last // the end of the turn came before its start
		}
	} else if opens {
		return false
	}
	if turn == nil {
		if last := p.findNode(NodeTurn, c.thread.machine.LastTurn); last != nil && last.Order > holes[at].Order && !last.Status.Open() {
			c.endedSince = last
		}
		return true
	}
	if turn.ThreadID != c.scope.ThreadID {
		return false
	}
	event := *c.event
	event.TurnID = turn.NodeID
	c.event, c.scope.TurnID = &event, turn.NodeID
	return true
}

// settleLateWork ends what a late event has started in a turn or a subagent that has ended.
func (p *Projector) settleLateWork() {
	c := &p.cur
	owner, cause := cmp.Or(c.endedSince, p.findNode(NodeTurn, c.scope.TurnID)), CauseTurn
	if c.scope.SubagentID != "" {
		owner, cause = p.findNode(NodeSubagent, c.scope.SubagentID), CauseSubagent
	}
	if owner != nil && !owner.Status.Open() && owner.Was == "" {
		p.settleContainer(c.scope.container(), owner.Status, cause)
	}
}

// outdates reports whether the status was set by an event that follows the current, late one. If the two cannot be
// compared, an end applies and nothing else does.
func (m *statusMachine) outdates(c *current, status Status) bool {
	if !c.late || m.Sequence == 0 {
		return false
	}
	if m.Sequence > 0 && m.Owner == c.event.RuntimeID {
		return m.Sequence > c.event.Sequence
	}
	return status.Open()
}

// noteEarlyEnd remembers the end of an action whose request may be among the missing events.
func (p *Projector) noteEarlyEnd(actionID string, status Status) {
	if p.seq.Gaps > 0 {
		p.rows.See(seenEarlyEnd, keyOf(actionID, string(status)))
	}
}

// endLateAction ends a late request whose end, or whose tool's result, came first.
func (p *Projector) endLateAction(r *actionRow, tool *toolRow) {
	for _, status := range []Status{Resolved, Cancelled, Expired} {
		if p.rows.Seen(seenEarlyEnd, keyOf(r.ActionID, string(status))) {
			p.setStatus(r, status, "")
			return
		}
	}
	if tool != nil && !mayEnd(tool) {
		p.setStatus(r, Resolved, "")
	}
}
