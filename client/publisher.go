package client

import (
	"context"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/publisher"
	"github.com/agentfold/agentfold/subjects"
)

// ErrInvalidEvent is wrapped by the error for an event that the fold would not accept. The publisher stays usable.
var ErrInvalidEvent = envelope.ErrInvalidEvent

func invalid(reason error) error { return fmt.Errorf("%w: %w", ErrInvalidEvent, reason) }

// Publisher sends one session's events as they are given, in order. It keeps one message in flight, and whatever was
// published meanwhile goes into the next. Through an outage it retries for ever, holds Config.BufferBytes, and then
// blocks. A refusal that no retry can fix (a missing permission, a full store, no stream) ends it: the log then has
// the events up to some point with none left out, and every call returns the reason.
//
// While its client is busy and the server is slow to acknowledge, a message of nothing but deltas and tool events waits
// up to 250 ms for more. Any other event, Flush, Close, and a buffer that is filling send it at once.
//
// It is safe for concurrent use. An idle Publisher has no goroutine and no buffer.
type Publisher struct{ pub *publisher.Publisher }

// Publisher returns a publisher that stamps nothing: each event needs its own id or sequence. Runtimes use Open.
func (c *Client) Publisher(session string) (*Publisher, error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	return &Publisher{c.publishers.New(session, c.transport(session))}, nil
}

// Publish queues the events, all or none, and keeps no reference to them. It returns before they are acknowledged, and
// blocks only while the buffer is full or while it stores a payload that is too large for a message.
func (p *Publisher) Publish(ctx context.Context, events ...*envelope.Event) error {
	return p.pub.Publish(ctx, events...)
}

// Flush waits until all that was published before the call is acknowledged.
func (p *Publisher) Flush(ctx context.Context) error {
	_, err := p.pub.Flush(ctx)
	return err
}

// Close stops accepting events and flushes. If ctx ends first, it gives up the rest, and the error says how many.
func (p *Publisher) Close(ctx context.Context) error { return p.pub.Close(ctx) }
