package projection

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// The members of a rewind's payload that name its prompt.
const (
	fromEvent   = "fromEventId"
	fromMessage = "fromMessageId"
	fromTurn    = "fromTurnId"
)

// promptRow finds a prompt by one of the ids that a rewind can give.
type promptRow struct {
	rowstore.Meta `json:"-"`
	By            string `json:"by"` // fromEvent or fromMessage
	ID            string `json:"id"`
	Order         int64  `json:"order"`
	EventID       string `json:"eventId,omitempty"` // for fromMessage
	TurnID        string `json:"turnId,omitempty"`
	EventNumber   int64  `json:"eventNumber"`
}

func (r *promptRow) AppendKey(dst []byte) []byte {
	return rowstore.AppendKey(dst, promptKey, r.By, r.ID)
}
func (r *promptRow) Size() int                   { return 70 + len(r.ID) + len(r.EventID) + len(r.TurnID) }
func (r *promptRow) Revision() int64             { return 0 }
func (r *promptRow) export(d *document, _ int64) { d.Fold.Prompts = append(d.Fold.Prompts, *r) }

func (p *Part) isPrompt() bool { return p.Type == PartText && p.Role == roleUser && p.SubagentID == "" }

func (p *Projector) findPrompt(by, id string) *promptRow {
	return rowstore.Find[*promptRow](p.rows, promptKey, by, id)
}

// indexPrompt lets a rewind find a new prompt. An event's id stands for the first of its prompts, and a message id for
// the latest prompt that has it.
func (p *Projector) indexPrompt(part *Part) {
	if p.findPrompt(fromEvent, part.SourceEventID) == nil {
		p.rows.Put(&promptRow{By: fromEvent, ID: part.SourceEventID, Order: part.Order, TurnID: part.TurnID, EventNumber: part.Rev})
	}
	if part.MessageID != "" {
		r := cmp.Or(p.findPrompt(fromMessage, part.MessageID), &promptRow{By: fromMessage, ID: part.MessageID})
		r.Order, r.EventID, r.TurnID, r.EventNumber = part.Order, part.SourceEventID, part.TurnID, part.Rev
		p.rows.Put(r)
	}
}

func (p *Projector) unindexPrompt(part *Part) {
	for _, r := range []*promptRow{p.findPrompt(fromEvent, part.SourceEventID), p.findPrompt(fromMessage, part.MessageID)} {
		if r != nil && r.Order == part.Order {
			p.rows.Delete(r)
		}
	}
}

// rewindTarget returns the Order of the prompt or turn that the current event names, and that turn's id. The Order is 0
// if there is no such thing.
func (p *Projector) rewindTarget() (order int64, turnID string) {
	payload := p.cur.payload
	eventID, messageID := payload.Text(fromEvent), string(idText(payload.Get(fromMessage)))
	switch {
	case messageID != "":
		if r := p.findPrompt(fromMessage, messageID); r != nil && (eventID == "" || eventID == r.EventID) {
			return r.Order, r.TurnID
		}
	case eventID != "":
		if r := p.findPrompt(fromEvent, eventID); r != nil {
			return r.Order, r.TurnID
		}
	default:
		if turn := p.findNode(NodeTurn, p.turnAlias(payload.Text(fromTurn))); turn != nil {
			return turn.Order, turn.NodeID
		}
	}
	return 0, ""
}

// rewindRefusal insists on the prompt's event id, because a new prompt may take over the message id: with that alone,
// the second of two edits would withdraw the first.
func (p *Projector) rewindRefusal() string {
	if p.cur.payload.Text(fromEvent) == "" {
		return `a rewind needs "fromEventId": the sourceEventId of a prompt`
	}
	if order, _ := p.rewindTarget(); order == 0 {
		return "there is no such prompt, or it has been withdrawn"
	}
	if p.cur.hasPrompt() {
		return p.promptRefusal()
	}
	return ""
}

// requestRewind handles a user's rewind.
func (p *Projector) requestRewind() {
	c := &p.cur
	c.scope.SubagentID = ""
	if p.rewind(true); !c.hasPrompt() {
		p.inboxItem(envelope.InboxRewind, &Scope{ThreadID: c.scope.ThreadID})
		return
	}
	p.prompt()
}

// reportRewind handles a runtime's report that it has gone back by itself.
func (p *Projector) reportRewind() {
	if next := p.cur.payload.Text("nextMessageId"); next != "" && p.findPrompt(fromMessage, next) != nil {
		return // it comes too late, and would withdraw the new branch too
	}
	if order, _ := p.rewindTarget(); order == 0 {
		p.cur.inert = true
		p.fault(codeInvalidPayload, "A rewind names no prompt", `its "fromEventId", "fromMessageId" or "fromTurnId" is unknown, or was withdrawn before`)
		return
	}
	p.rewind(false)
}

// rewind withdraws the prompt that the current event names, and all that follows it.
func (p *Projector) rewind(byUser bool) {
	c := &p.cur
	c.scope.TurnID = ""
	cut := p.findCut(p.rewindTarget())
	p.noteRewind(cut, byUser)
	threads := p.cancelWithdrawn(cut, byUser)
	c.entry.Status = Completed
	c.entry.EventCount += p.withdraw(cut)
	for _, thread := range append(threads, c.scope.ThreadID) {
		status := Idle
		if len(p.rows.Peek(group{Kind: queuedTurns, Name: thread})) > 0 {
			status = Queued
		}
		p.updateStatus(thread, func(m *statusMachine) {
			if cut.turns[m.LastTurn] {
				m.LastTurn = m.activeTurn()
			}
			if cut.turns[m.Room.TurnID] {
				m.Room = room{}
			}
			if len(m.Open) == 0 {
				m.set(status, "", 0)
				m.Spoke = false
			} else if m.Last != Running {
				m.set(Running, m.Owner, 0)
			}
		})
	}
	if len(p.core.Machine.Open) == 0 {
		p.core.ActiveRun, p.core.ActiveTask = "", ""
	}
}

func (p *Projector) noteRewind(cut *cut, byUser bool) {
	last := p.core.Rewind
	now := envelope.Rewind{FromOrder: cut.from, FromTurnID: cut.turnID, Pending: byUser}
	if prompt := cut.firstPrompt(); prompt != nil {
		now.FromEventID, now.FromMessageID = prompt.SourceEventID, prompt.MessageID
	}
	if last.Pending && last.FromOrder < now.FromOrder {
		now = last
	}
	now.Count = last.Count + 1
	p.core.Rewind, p.core.RewindEntry, p.core.RewindEpoch = now, p.cur.entry.Order, p.seq.Epoch
}

// pendingRewind is the rewind that a runtime has yet to follow, or the zero Rewind.
func (p *Projector) pendingRewind() envelope.Rewind {
	if p.core.Rewind.Pending {
		return p.core.Rewind
	}
	return envelope.Rewind{}
}

// cancelWithdrawn ends the open work of a cut, tells the runtimes that do it, and returns the threads of its turns.
func (p *Projector) cancelWithdrawn(cut *cut, byUser bool) (threads []string) {
	c := &p.cur
	var told []Scope
	tell := func(scope Scope, background bool) {
		scope = Scope{RuntimeID: scope.RuntimeID, ThreadID: scope.ThreadID, TurnID: scope.TurnID}
		if byUser && !slices.Contains(told, scope) {
			item := p.newInboxItem(envelope.InboxCancel, &scope)
			item.ID, item.Text, item.Background = c.id+"/rewind/"+strconv.Itoa(len(told)), "a rewind withdrew it", background
			told, p.outcome.Interrupts = append(told, scope), append(p.outcome.Interrupts, *item)
		}
	}
	stopTurn := func(turn *nodeRow) {
		runs := turn.Status == Running || turn.Was == Running
		if runs && !turn.Implied {
			p.awaitEnd(stoppingTurn{
				RuntimeID: turn.RuntimeID, ThreadID: turn.ThreadID, TurnID: turn.NodeID, Unstarted: turn.NodeID == p.core.Unstarted,
				Spent: spend{turn.Usage, turn.CostUSD}, Left: !byUser && turn.RuntimeID == c.scope.RuntimeID,
			})
			tell(turn.Scope, false)
		} else if turn.Status == Queued && turn.PromptID == "" {
			tell(turn.Scope, false)
		}
		if !slices.Contains(threads, turn.ThreadID) {
			threads = append(threads, turn.ThreadID)
		}
	}
	if m := &p.core.Machine; !m.Started && (m.status() == Running || m.status() == Waiting) {
		tell(Scope{}, false) // the runtime publishes no turns
	}
	if turn := cut.steered; turn != nil && byUser && (turn.Status.Open() || turn.Was != "") {
		stopTurn(turn)
		p.endUnattended(turn, Canceled)
	}
	for _, r := range cut.records {
		j, ok := r.(job)
		if !ok {
			continue
		}
		open := j.status().Open() || j.work().Was != ""
		if node, ok := j.(*nodeRow); ok && node.NodeType == NodeTurn {
			stopTurn(node)
			p.outcome.WithdrawnTurns = append(p.outcome.WithdrawnTurns, node.NodeID)
		} else if ok && node.background() > 0 && node.Status == Running {
			tell(node.Scope, true)
		}
		p.noteWithdrawn(j, open)
		if open {
			p.abandon(j, CauseRewind, Cancelled)
		}
		p.dropInput(p.findInput(j.work().Order))
	}
	return threads
}
