package projection

import (
	"strconv"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// inputRow keeps a prompt, or the answer to a durable request, for the runtime that will claim it. A prompt's row stays
// until its turn has completed or a later turn has run, since until then the turn can be tried again.
type inputRow struct {
	rowstore.Meta `json:"-"`
	// Of is the Order of the prompt's turn, or of the answer's action.
	Of int64 `json:"of"`
	// Item has no Text for a prompt, whose Payload holds that. Its Attempt is the last that was claimed.
	Item    envelope.InboxItem `json:"item"`
	Waiting bool               `json:"waiting,omitzero"`
	Since   time.Time          `json:"since,omitzero"` // when it was logged, or retried by a person
	// Imported input came from another log. It is history, and is offered to no runtime.
	Imported    bool `json:"imported,omitzero"`
	MaxAttempts int  `json:"maxAttempts,omitzero"` // as the last claim allowed
}

func (r *inputRow) Groups(m *rowstore.Groups) uint64 {
	if m[2], m[3] = inputGroup(r.Of), (group{Kind: claimedInput}); r.Waiting {
		m[3].Kind = waitingInput
	}
	return uint64(r.Of) | 1<<61
}

func (r *inputRow) Size() int {
	return 300 + len(r.Item.Payload) + len(r.Item.Request) + len(r.Item.Value) + len(r.Item.Text)
}
func (r *inputRow) Revision() int64             { return 0 }
func (r *inputRow) export(d *document, _ int64) { d.Fold.Inputs = append(d.Fold.Inputs, *r) }

// item returns what the next runtime to claim the input gets.
func (r *inputRow) item() *envelope.InboxItem {
	item := r.Item
	if item.Kind == envelope.InboxPrompt {
		item.Text = textOf(jsonx.Value(item.Payload).Object().Get("text", "content"))
		item.Attempt++
	}
	return &item
}

func inputGroup(order int64) group { return group{Kind: inputOf, Name: strconv.FormatInt(order, 36)} }

// findInput returns the input of a turn or an action, or nil.
func (p *Projector) findInput(order int64) *inputRow {
	if rows := p.rows.Peek(inputGroup(order)); len(rows) > 0 {
		return rows[0].(*inputRow)
	}
	return nil
}

// keepInput stores the current event's inbox item as waiting.
func (p *Projector) keepInput(of int64, item envelope.InboxItem) {
	if item.Attempt = 0; item.Kind == envelope.InboxPrompt {
		item.Text = ""
	}
	p.setWaiting(&inputRow{Of: of, Item: item, Since: p.cur.loggedAt.UTC(), Imported: !p.cur.event.LoggedAt.IsZero()}, true)
}

func (p *Projector) setWaiting(r *inputRow, waiting bool) {
	if waiting && !r.Waiting {
		p.core.Waiting++
	} else if r.Waiting && !waiting {
		p.core.Waiting--
	}
	r.Waiting = waiting
	p.rows.Put(r)
}

func (p *Projector) dropInput(r *inputRow) {
	if r == nil {
		return
	}
	if r.Waiting {
		p.core.Waiting--
	}
	p.rows.Delete(r)
}

// followTurn keeps a prompt's input in step with the status of its turn.
func (p *Projector) followTurn(turn *nodeRow) {
	r := p.findInput(turn.Order)
	switch turn.WillRetry = false; {
	case r == nil:
	case turn.Status == Completed, !turn.Status.Open() && r.Item.Attempt == 0:
		p.dropInput(r)
	default:
		retried := turn.Status == Interrupted && r.Item.Attempt < r.MaxAttempts && !turn.CancelRequested
		turn.WillRetry = retried && !r.Imported
		p.setWaiting(r, turn.Status == Queued || retried)
	}
}

// forgetEndedTurns drops the prompts of the turns that have run and ended, because a later one runs now.
func (p *Projector) forgetEndedTurns() {
	for _, kind := range []byte{claimedInput, waitingInput} {
		var ended []*inputRow
		for _, record := range p.rows.Peek(group{Kind: kind}) {
			if r := record.(*inputRow); r.Item.Attempt > 0 {
				ended = append(ended, r)
			}
		}
		for _, r := range ended {
			turn := p.turnOf(r)
			if turn == nil || !turn.Status.Open() {
				p.dropInput(r)
			}
			if turn != nil && turn.WillRetry {
				p.edit(turn, func() { turn.WillRetry = false })
			}
		}
	}
}

// turnOf returns the turn that claiming an input would run, or nil.
func (p *Projector) turnOf(r *inputRow) *nodeRow {
	turn := p.findNode(NodeTurn, r.Item.TurnID)
	if turn != nil && r.Item.Kind == envelope.InboxPrompt && turn.Order != r.Of {
		return nil
	}
	return turn
}

// openTurn returns the newest turn that has started, has not ended and fits, or nil.
func (p *Projector) openTurn(fits func(*nodeRow) bool) *nodeRow {
	open := p.core.Machine.Open
	for i := len(open) - 1; i >= 0; i-- {
		if turn := p.findNode(NodeTurn, open[i]); turn != nil && fits(turn) {
			return turn
		}
	}
	return nil
}

func (r *nodeRow) isSuspended() bool { return r.Status == Waiting && r.Durable }

// oldestInput returns the oldest waiting input of a kind that can be offered and fits, or nil. fits may be nil.
func (p *Projector) oldestInput(kind string, fits func(*inputRow) bool) *inputRow {
	var oldest *inputRow
	for _, record := range p.rows.Peek(group{Kind: waitingInput}) {
		r := record.(*inputRow)
		if r.Item.Kind == kind && !r.Imported && (oldest == nil || r.Of < oldest.Of) && p.turnOf(r) != nil && (fits == nil || fits(r)) {
			oldest = r
		}
	}
	return oldest
}

// nextInput returns what a runtime of a new epoch can claim now, or nil.
func (p *Projector) nextInput() *inputRow {
	if answer := p.oldestInput(envelope.InboxAnswer, p.claimable); answer != nil {
		return answer
	}
	if prompt := p.oldestInput(envelope.InboxPrompt, nil); prompt != nil && p.claimable(prompt) {
		return prompt
	}
	return nil
}

func anyRuntime(string) bool { return true }

// Offer describes the work that waits for a runtime. It is the zero Offer if there is none, and then reads no page.
func (p *Projector) Offer() (envelope.Offer, error) {
	var offer envelope.Offer
	if p.core.Waiting == 0 {
		return offer, nil
	}
	for _, record := range p.rows.Peek(group{Kind: waitingInput}) {
		if r := record.(*inputRow); !r.Imported {
			if offer.Waiting++; offer.Since.IsZero() || r.Since.Before(offer.Since) {
				offer.Since = r.Since
			}
		}
	}
	if next := p.nextInput(); next != nil {
		offer.Item, offer.Held = next.item(), p.seq.LeaseHeld()
		if offer.Item.Kind == envelope.InboxAnswer {
			offer.Item.Attempt = max(p.turnOf(next).Attempt, 1)
		}
	}
	return offer, p.Err()
}
