package projection

import (
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// fork makes all that came before the current event mere history: nothing in it waits to be run or answered, and nothing
// that it cost is counted. The new epoch before the event has settled the rest.
func (p *Projector) fork() {
	p.cur.inert = true
	turns := p.unfinishedTurns()
	for _, kind := range []byte{waitingInput, claimedInput} {
		for _, input := range rowstore.Members[*inputRow](p.rows, group{Kind: kind}) {
			turns = append(turns, p.turnOf(input))
			p.dropInput(input)
		}
	}
	for _, turn := range turns {
		if turn != nil && turn.Status.Open() {
			p.endUnattended(turn, Canceled)
		}
	}
	threads := []string{""}
	for _, action := range p.jobs(group{Kind: pendingActions}) {
		p.setStatus(action, Cancelled, CauseUnattended)
		threads = append(threads, action.work().ThreadID)
	}
	for _, thread := range threads {
		p.updateStatus(thread, func(m *statusMachine) {
			if m.Stale || m.Last != Completed && m.Last != Failed {
				m.set(Idle, "", 0)
			}
		})
	}
	p.setFact("forkedFrom", p.cur.event.Payload)
	for _, reset := range [][2]string{{factUsage, "{}"}, {factCost, "0"}, {factPinned, "false"}, {factArchived, "false"}} {
		if p.fact(reset[0]) != nil {
			p.setFact(reset[0], []byte(reset[1]))
		}
	}
}
