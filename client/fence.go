package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// ErrFenced means that a newer runtime has opened the session, or that it was deleted. This runtime should stop.
var ErrFenced = errors.New("fenced: another runtime has opened it, or it was deleted")

// hearEpoch reads what a worker announces: the session's epoch as of a place in the log.
func (s *Session) hearEpoch(msg *nats.Msg) {
	var notice struct {
		Label envelope.Epoch `json:"epochLabel"`
		Seq   uint64         `json:"seq"`
	}
	// Whoever may create a consumer can aim its messages at this subscription, but they keep their stored subject.
	if msg.Subject == msg.Sub.Subject && jsonx.Unmarshal(msg.Data, &notice) == nil {
		s.noteEpoch(notice.Label, notice.Seq)
	}
}

func (s *Session) noteEpoch(epoch envelope.Epoch, seq uint64) {
	if epoch != s.epoch {
		s.judgeFence(0, seq)
	}
}

func (s *Session) judgeFence(entered, other uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enteredAt, s.otherEpochAt = max(s.enteredAt, entered), max(s.otherEpochAt, other)
	if s.enteredAt > 0 && s.otherEpochAt >= s.enteredAt && !s.epoch.IsZero() {
		err := fmt.Errorf("session %q is %w", s.ID(), ErrFenced)
		s.pub.Refuse(err)
		s.end(err)
	}
}

// currentEpoch returns what runtimes call a session's epoch, or the zero Epoch if it has none. It sees every epoch that
// was acknowledged before the call.
func (c *Client) currentEpoch(ctx context.Context, session string) (envelope.Epoch, error) {
	fold, err := c.current(ctx, session, func() (at envelope.Position, err error) {
		// The marker shows nowhere, and gives the fold a position to wait for.
		at.Seq, err = c.appendControl(ctx, session, &envelope.Event{Type: envelope.LeaseReleased, EventID: nonce(), RuntimeID: "marker"})
		return at, err
	})
	if err != nil {
		return envelope.Epoch{}, err
	}
	return fold.Projector().Runtime().EpochLabel, nil
}
