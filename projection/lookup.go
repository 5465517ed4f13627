package projection

import (
	"cmp"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// These lookups work on the whole session, pages included. They fail as Apply does.

// Turn returns the node of the latest turn with an id, or nil.
func (p *Projector) Turn(id string) (*Node, error) {
	if r := p.findNode(NodeTurn, p.turnAlias(id)); r != nil {
		node := r.Node
		return &node, p.Err()
	}
	return nil, p.Err()
}

// OpenAction returns the latest request with an id if that is pending, or will be again if its lost runtime returns. It
// does not look among finished work, so it is cheap for any id.
func (p *Projector) OpenAction(id string) (*Action, error) {
	if r := rowstore.FindInMemory[*actionRow](p.rows, actionKey, id); r != nil && (r.Status == Pending || r.Was != "") {
		return new(r.Action), p.Err()
	}
	return nil, p.Err()
}

// QueuedTurn is Turn for one that is queued, and is cheap as OpenAction is.
func (p *Projector) QueuedTurn(id string) (*Node, error) {
	if r := rowstore.FindInMemory[*nodeRow](p.rows, nodeKey, NodeTurn, p.turnAlias(id)); r != nil && r.Status == Queued {
		return new(r.Node), p.Err()
	}
	return nil, p.Err()
}

// PendingActions returns the oldest pending actions, at most limit of them.
func (p *Projector) PendingActions(limit int) ([]Action, error) {
	records := rowstore.Members[rowstore.Record](p.rows, group{Kind: pendingActions})
	return orEmpty(exportAll(records[:min(limit, len(records))], 0).Rows.Actions), p.Err()
}

// Sequenced returns the runtime of the last event that had a sequence.
func (p *Projector) Sequenced() (runtimeID string) { return p.seq.LastSequenced }

// Through returns the sequence up to which a runtime's events of the current epoch have been dealt with.
func (p *Projector) Through(runtimeID string) (int64, error) {
	return p.seq.Through(runtimeID), p.Err()
}

// Replaced reports whether the events of an epoch are fenced.
func (p *Projector) Replaced(epoch envelope.Epoch) (bool, error) {
	return p.seq.Replaced(epoch), p.Err()
}

// Dropped reports whether a prompt with an id, which is also its turn's, was refused, withdrawn, or deleted with the session.
func (p *Projector) Dropped(promptID string) (bool, error) {
	return p.seq.Seen(promptID) && p.findNode(NodeTurn, promptID) == nil, p.Err()
}

// Seen reports whether the session has had an event with an id.
func (p *Projector) Seen(eventID string) (bool, error) { return p.seq.Seen(eventID), p.Err() }

// FoundPrompt is a prompt's part, and the number of the event that brought it.
type FoundPrompt struct {
	Part
	EventNumber int64
}

// FindPrompt returns the prompt that has an id as its event's, or else as its message's. It returns nil if there is none
// or it was withdrawn. It reads what was stored since that prompt.
func (p *Projector) FindPrompt(id string) (*FoundPrompt, error) {
	if r := cmp.Or(p.findPrompt(fromEvent, id), p.findPrompt(fromMessage, id)); r != nil {
		for _, record := range p.recordsSince(r.Order) {
			if part, ok := record.(*partRow); ok && part.Order == r.Order {
				return &FoundPrompt{part.Part, r.EventNumber}, p.Err()
			}
		}
	}
	return nil, p.Err()
}

// Lease describes a runtime that holds a lease and has work open, or that is lost.
type Lease struct {
	RuntimeID string    `json:"runtimeId"`
	Expires   time.Time `json:"expires"`
	Lost      bool      `json:"lost"`
}

// Leases lists the leases that matter now.
func (p *Projector) Leases() (leases []Lease, err error) {
	p.seq.Leases(func(runtimeID string, expires time.Time, lost bool) {
		leases = append(leases, Lease{runtimeID, expires, lost})
	})
	return leases, p.Err()
}

// Deadline returns the log time from which a clock.tick would change something, or the zero time.
func (p *Projector) Deadline() time.Time { return earliest(p.seq.Deadline(), p.core.Expiry) }
