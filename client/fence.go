package client

import (
	"context"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/pool"
)

// ErrFenced means that a newer runtime has opened the session, or that it was deleted. This runtime should stop.
var ErrFenced = pool.ErrFenced

// tenure is what a runtime knows of its epoch. A notice of a newer epoch is told from a late notice of an older one by
// their sequence numbers in the log. The session's lock guards it.
type tenure struct {
	enteredAt    uint64 // where the epoch was opened; 0 until that is known
	otherEpochAt uint64 // the last place at which the session is known to have had another epoch
	// standby says that Open met a claimed turn, and so has not opened the epoch. A claim or any event will.
	standby bool
	// confirmed says that the epoch is known to have been the session's. Until then, an inbox item of another epoch may
	// only have overtaken the news that this runtime stands by.
	confirmed bool
}

// openingID is the id of the claim that Open makes.
func (s *Session) openingID() string { return "open-" + s.nonce }

func (s *Session) hearNotice(notice envelope.Notice) {
	if notice.Claim == s.openingID() && notice.Verdict == envelope.ClaimBusy {
		s.updateTenure(func(t *tenure) { t.standby, t.enteredAt = true, 0 })
	}
	s.noteEpoch(notice.EpochLabel, notice.Seq)
}

// noteEpoch takes the session's epoch as of a place in the log.
func (s *Session) noteEpoch(epoch envelope.Epoch, seq uint64) {
	s.updateTenure(func(t *tenure) {
		if epoch != s.epoch {
			t.otherEpochAt = max(t.otherEpochAt, seq)
		} else if t.confirmed = true; t.standby || t.enteredAt == 0 {
			t.standby, t.enteredAt = false, seq
		}
	})
}

func (s *Session) updateTenure(change func(*tenure)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.tenure
	if change(t); t.enteredAt > 0 && t.otherEpochAt >= t.enteredAt && !s.epoch.IsZero() {
		s.fence()
	}
}

func (s *Session) enteredAt() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tenure.enteredAt
}

func (s *Session) fence() {
	err := pool.Fenced(s.ID())
	s.pub.Refuse(err)
	s.end(err)
}

// Epoch returns what runtimes call a session's epoch. It sees every epoch that was acknowledged before the call.
func (c *Client) Epoch(ctx context.Context, session string) (envelope.EpochState, error) {
	fold, err := c.current(ctx, session, func() (at envelope.Position, err error) {
		// The marker shows nowhere, and gives the fold a position to wait for.
		at.Seq, err = c.appendControl(ctx, session, &envelope.Event{Type: envelope.LeaseReleased, EventID: nonce(), RuntimeID: "marker"})
		return at, err
	})
	if err != nil {
		return envelope.EpochState{}, err
	}
	epoch := fold.Projector().Runtime().EpochLabel
	sequence, err := fold.Projector().Through(epoch.String())
	return envelope.EpochState{Epoch: epoch, Seq: fold.Coverage().Seq, Sequence: sequence}, err
}
