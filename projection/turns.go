package projection

import (
	"cmp"
	"strconv"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// promptsToMatch bounds the search for the queued prompt that a runtime repeats.
const promptsToMatch = 64

// aliasRow says that a runtime's id for a turn stands for the turn of a prompt from the inbox.
type aliasRow struct {
	rowstore.Meta `json:"-"`
	Epoch         int64  `json:"epoch,omitzero"`
	From          string `json:"from"`
	To            string `json:"to"`
}

func (r *aliasRow) AppendKey(dst []byte) []byte {
	return rowstore.AppendKey(dst, aliasKey, strconv.FormatInt(r.Epoch, 36), r.From)
}
func (r *aliasRow) Size() int                   { return 30 + len(r.From) + len(r.To) }
func (r *aliasRow) Revision() int64             { return 0 }
func (r *aliasRow) export(d *document, _ int64) { d.Fold.Aliases = append(d.Fold.Aliases, *r) }

func (p *Projector) findAlias(id string) *aliasRow {
	return rowstore.Find[*aliasRow](p.rows, aliasKey, strconv.FormatInt(p.seq.Epoch, 36), id)
}

func (p *Projector) setAlias(from, to string) {
	r := cmp.Or(p.findAlias(from), new(aliasRow))
	r.Epoch, r.From, r.To, p.core.Aliased = p.seq.Epoch, from, to, true
	p.rows.Put(r)
}

func (p *Projector) turnAlias(id string) string {
	if p.core.Aliased && id != "" {
		if r := p.findAlias(id); r != nil {
			return r.To
		}
	}
	return id
}

// namedTurn returns the turn that the current event names, unless that has ended.
func (p *Projector) namedTurn() *nodeRow {
	if c := &p.cur; c.event.TurnID != "" {
		if turn := p.findNode(NodeTurn, c.scope.TurnID); turn != nil && (turn.Status.Open() || turn.Implied || c.late || c.resumes() || turn.Cause == CauseUnattended && !envelope.IsControl(c.event.Type)) {
			return turn
		}
	}
	return nil
}

// queuedTurn returns the turn that the runtime has claimed and not started, or else the oldest queued turn of the current
// thread that fits, and makes it the current event's. A runtime that claims its prompts gets none without a claim.
func (p *Projector) queuedTurn(fits func(*nodeRow) bool) *nodeRow {
	c := &p.cur
	oldest, claims := p.unstartedTurn(), p.core.ClaimEpoch == p.seq.Epoch+1
	if queue := p.rows.Peek(group{Kind: queuedTurns, Name: c.scope.ThreadID}); oldest == nil && len(queue) <= promptsToMatch {
		for _, r := range queue {
			if turn := r.(*nodeRow); fits(turn) && (!claims || turn.PromptID == "") && (oldest == nil || turn.Order < oldest.Order) {
				oldest = turn
			}
		}
	}
	if oldest == nil {
		return nil
	}
	if c.scope.TurnID = oldest.NodeID; c.event.TurnID != "" {
		p.setAlias(c.event.TurnID, oldest.NodeID)
	}
	return oldest
}

// newTurn makes the current event's turn, with an id of the fold's if the event gives none.
func (p *Projector) newTurn() *nodeRow {
	c := &p.cur
	if c.event.TurnID == "" {
		c.scope.TurnID = rowID(NodeTurn, p.core.Order+1)
	} else if c.scope.TurnID != c.event.TurnID { // the id comes again, and no longer stands for a prompt's turn
		c.scope.TurnID = c.event.TurnID
		p.setAlias(c.event.TurnID, c.event.TurnID)
	}
	turn := p.newNode(NodeTurn, c.scope.TurnID)
	turn.Title = truncate(cmp.Or(c.event.Title, "Turn"), titleBytes)
	return turn
}

func (p *Projector) submitTurn() {
	c := &p.cur
	text := cmp.Or(c.fullText(), textOf(c.payload.Get("prompt", "input", "message")))
	if c.scope.SubagentID != "" {
		p.setSubagentPrompt(text)
		return
	}
	preview := truncate(text, titleBytes)
	turn := p.namedTurn()
	if turn == nil {
		turn = p.queuedTurn(func(t *nodeRow) bool { return t.PromptID != "" && t.Prompt == preview })
	}
	if turn == nil {
		turn = p.agentEventJoinedTurn()
	}
	if turn == nil {
		turn = p.newTurn()
		p.setStatus(turn, Queued, "")
	}
	p.keepRoom()
	restated := c.payload.Get("once").True() && !p.rows.See(seenListed, keyOf("prompt", string(c.messageID()), text))
	if echo := turn.PromptID != "" && (turn.Prompt == preview || turn.NodeID == p.core.Unstarted); !echo && !restated {
		p.addPrompt(text)
	}
	if turn.Prompt == "" {
		p.edit(turn, func() { turn.Prompt = preview })
	}
	if c.event.Status == "running" {
		p.runTurn(turn)
	}
}

func (p *Projector) setSubagentPrompt(text string) {
	if node := p.findNode(NodeSubagent, p.cur.scope.SubagentID); node != nil && node.Prompt == "" {
		p.edit(node, func() { node.Prompt = truncate(text, detailBytes) })
	}
}

func (p *Projector) startTurn() {
	c := &p.cur
	if c.scope.SubagentID != "" {
		return
	}
	turn := p.namedTurn()
	if turn == nil && !c.payload.Get("unprompted").True() {
		turn = p.queuedTurn(func(t *nodeRow) bool {
			unnamed := t.NodeID == rowID(NodeTurn, t.Order)
			return t.PromptID != "" || unnamed || c.event.TurnID == ""
		})
	}
	if turn == nil {
		turn = p.newTurn()
	}
	p.runTurn(turn)
	p.keepRoom()
}

// runTurn makes a turn the work of the current event's runtime.
func (p *Projector) runTurn(turn *nodeRow) {
	c := &p.cur
	if c.late && turn.Status != "" && !turn.Status.Open() {
		return
	}
	p.endInterrupts(turn)
	turn.Epoch, turn.RuntimeID, turn.Durable, turn.Implied = c.scope.Epoch, c.scope.RuntimeID, false, false
	p.setStatus(turn, Running, "")
	if c.event.Type != envelope.TurnClaimed && turn.NodeID == p.core.Unstarted {
		p.core.Unstarted = ""
	}
	if turn.PromptID != "" {
		p.forgetEndedTurns()
	}
	p.seq.Degraded, p.core.Rewind.Pending = false, false
	p.seq.ForgetLosses()
}

// endingTurn returns the turn that the current event ends.
func (p *Projector) endingTurn() *nodeRow {
	c := &p.cur
	if c.scope.TurnID == "" {
		if turn := p.queuedTurn(func(*nodeRow) bool { return true }); turn != nil {
			return turn
		}
		// A runtime that restarted may report how its interrupted turn ended.
		if last := p.findNode(NodeTurn, c.thread.machine.LastTurn); last != nil && (last.Cause != "" || p.agentEventRepeatsEnd()) {
			c.scope.TurnID = last.NodeID
		}
	}
	if turn := p.findNode(NodeTurn, c.scope.TurnID); turn != nil && (mayEnd(turn) || turn.Epoch == c.scope.Epoch || c.event.TurnID == "") {
		return turn
	}
	if p.unstartedTurn() != nil {
		return p.queuedTurn(nil)
	}
	turn := p.newTurn()
	p.setStatus(turn, Running, "")
	return turn
}

func endTurn(outcome Status) handler {
	return func(p *Projector) {
		c, outcome := &p.cur, outcome
		if outcome == Completed && c.event.Status == "failed" {
			outcome = Failed
		}
		if outcome == Failed {
			defer p.diagnoseEvent(codeTurnFailed, Failed, "The turn failed", true)
		}
		if c.scope.SubagentID != "" {
			p.count(p.findNode(NodeSubagent, c.scope.SubagentID), p.turnSpend())
			return
		}
		text, messageID := c.fullText(), string(c.messageID())
		// The text repeats the turn's last message, so it makes a part only for a message that has had none.
		if text != "" && (p.partToComplete(PartText, messageID) != nil || messageID != "" && !p.rows.Seen(seenMessage, messageID)) {
			p.setText(PartText, PartText, messageID, text)
		}
		turn := p.endingTurn()
		p.countTurn(turn)
		if mayEnd(turn) {
			if outcome == Completed && !c.thread.machine.Spoke { // there is no message that the text could repeat
				p.completePart(PartText, PartText, messageID, text)
			}
			turn.StopReason = truncate(c.payload.Text("stopReason"), titleBytes)
			turn.Summary = truncate(cmp.Or(c.message(), text), titleBytes)
		}
		p.closeTurn(turn, outcome)
		p.setDuration(turn)
	}
}

// closeTurn gives a turn its one outcome, and settles its work and the work that was done outside any turn.
func (p *Projector) closeTurn(turn *nodeRow, outcome Status) {
	if mayEnd(turn) {
		turn.Implied = false
		p.setStatus(turn, outcome, "")
	}
	if t := p.cur.thread; t.machine.Spoke && len(t.machine.Open) == 0 {
		t.machine.Spoke = false
		p.rows.Put(t)
	}
	outside := Scope{RuntimeID: p.cur.scope.RuntimeID, ThreadID: turn.ThreadID}
	p.settleContainer(group{Kind: byTurn, Name: turn.NodeID}, outcome, CauseTurn)
	p.settleContainer(outside.container(), outcome, CauseTurn)
}
