package sequencer

import (
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/fold/rowstore"
)

// Claims is the part of a reducer that decides claims. A reducer without it ignores them, and still agrees on the
// epochs: a loser publishes nothing more, and the winner's next event opens its epoch.
type Claims interface {
	// Judge returns the verdict on a claim and, unless it wins, the reason. It must change nothing. newEpoch says that
	// the claim would open an epoch.
	Judge(a *Arrival, newEpoch bool) (verdict, reason string)
	// Holds reports whether a claim that comes again had won, and still holds its work.
	Holds(a *Arrival) bool
	// RunsClaimedTurn reports whether a runtime is running a turn that it claimed.
	RunsClaimedTurn(runtimeID string) bool
}

// admitClaim decides a claim at its place in the log. It waits for no hole, and opens its epoch only if it wins.
func (s *Sequencer) admitClaim(a *Arrival, epoch envelope.Epoch) {
	e := a.Event
	if a.ID == "" {
		a.ID = implicitID(epoch, e)
	}
	newEpoch := epoch != s.EpochLabel
	if s.Replaced(epoch) {
		a.Claim = envelope.ClaimFenced
		s.fence(a)
		return
	}
	first := s.recordID(a.ID)
	if a.Total = nil; !s.prepare(a) {
		return
	}
	switch claims := s.reducer.Claims; {
	case claims == nil:
		s.observe(a, Silent, "")
	case !first && !newEpoch && claims.Holds(a):
		s.grant(a, epoch, false)
	default:
		verdict, reason := claims.Judge(a, newEpoch)
		if verdict == envelope.ClaimWon && !first { // its sender may have heard that it lost, and gone away
			verdict, reason = envelope.ClaimBusy, "this claim has been decided; send one with a new id"
		}
		if a.Claim = verdict; verdict != envelope.ClaimWon {
			s.observe(a, Refused, reason)
			break
		}
		if newEpoch {
			s.openEpoch(epoch)
		}
		s.grant(a, epoch, e.Type == envelope.TurnClaimed)
	}
	if e.Sequenced() {
		s.useUp(s.editStream(epoch, e.RuntimeID), e.Sequence)
	}
}

// grant gives the winner of a claim its lease, and passes the claim to the reducer if it starts a turn.
func (s *Sequencer) grant(a *Arrival, epoch envelope.Epoch, startsTurn bool) {
	st := s.editStream(epoch, a.Event.RuntimeID)
	if a.LoggedAt.After(st.LastSeen) {
		st.LastSeen = a.LoggedAt
	}
	if st.Expired {
		s.revive(st)
	}
	a.Claim, s.LastRuntime = envelope.ClaimWon, st.RuntimeID
	if startsTurn {
		s.accept(a)
	}
	if s.applyLease(st, a); !startsTurn {
		s.observe(a, Silent, "")
	}
}

func (s *Sequencer) runsClaimedTurn(st *stream) bool {
	return s.reducer.Claims != nil && s.reducer.Claims.RunsClaimedTurn(st.RuntimeID)
}

// Working reports whether a runtime that fits has work open under a lease that has not run out.
func (s *Sequencer) Working(fits func(runtimeID string) bool) bool {
	for _, r := range s.rows.Peek(rowstore.Group{Kind: watched}) {
		if st := r.(*stream); st.Working && fits(st.RuntimeID) {
			return true
		}
	}
	return false
}

// LeaseHeld reports whether the runtime that published last has neither released nor lost its lease.
func (s *Sequencer) LeaseHeld() bool {
	st := rowstore.Find[*stream](s.rows, streamKey, epochName(s.EpochLabel), s.LastRuntime)
	return st != nil && st.LeaseMs > 0 && !st.Expired
}
