package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// ErrFenced means that a newer runtime has opened the session, or that it was deleted. This runtime should stop.
var ErrFenced = errors.New("fenced: another runtime has opened it, or it was deleted")

// fence tells a notice of a newer epoch from a late notice of an older one, by their places in the log.
type fence struct {
	mu      sync.Mutex
	entered uint64 // where this runtime's first event stands; 0 until that is acknowledged
	other   uint64 // the last place at which the session is known to have had another epoch
}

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
	f := &s.fence
	f.mu.Lock()
	defer f.mu.Unlock()
	f.entered, f.other = max(f.entered, entered), max(f.other, other)
	if f.entered > 0 && f.other >= f.entered && !s.epoch.IsZero() {
		err := fmt.Errorf("session %q is %w", s.ID(), ErrFenced)
		s.pub.Refuse(err)
		s.end(err)
	}
}

// currentEpoch returns what runtimes call a session's epoch, or the zero Epoch if it has none. It sees every epoch that
// was acknowledged before the call.
func (c *Client) currentEpoch(ctx context.Context, session string) (envelope.Epoch, error) {
	fold, err := c.current(ctx, session, func() (at envelope.Position, err error) {
		at.Seq, err = c.appendMarker(ctx, session)
		return at, err
	})
	if err != nil {
		return envelope.Epoch{}, err
	}
	return fold.Projector().Runtime().EpochLabel, nil
}

// appendMarker appends an event that shows nowhere, and returns its sequence number in the log.
func (c *Client) appendMarker(ctx context.Context, session string) (uint64, error) {
	p := c.publishers.New(session, c.transport(session))
	err := p.Publish(ctx, &envelope.Event{Type: envelope.LeaseReleased, EventID: nonce(), RuntimeID: "marker"})
	if err = cmp.Or(err, p.Close(ctx)); err != nil {
		return 0, err
	}
	return p.Flush(ctx)
}
