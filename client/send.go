package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
)

const (
	retryPause = 250 * time.Millisecond
	// setUpWait is how long a stream that has taken events may be missing. A worker recreates one that was deleted.
	setUpWait = 30 * time.Second
)

// send runs while the queue is not empty. It alone has a message of this publisher in flight, which keeps the order.
func (p *Publisher) send(ctx context.Context) {
	ctx, done := p.client.denials.guard(ctx, p.quoted)
	for {
		sent, seq, err := p.sendNext(ctx)
		p.mu.Lock()
		if err == nil {
			p.acked.events += sent.events
			p.acked.bytes += len(sent.data)
			p.lastSeq = seq
			sent.recycle()
		}
		p.progress.notify()
		if err == nil && len(p.queue) > 0 {
			p.mu.Unlock()
			continue
		}
		if err = done(err); err != nil {
			p.failed = p.unacknowledged(err)
			p.closed, p.queue, err = p.failed, nil, p.failed
		}
		p.client.sending.remove(p)
		p.sender(nil)
		p.sender = nil
		p.mu.Unlock()
		if err != nil && p.onFailure != nil {
			p.onFailure(err)
		}
		return
	}
}

// linger waits until something is pressing, or for a time.
func (p *Publisher) linger(ctx context.Context, wait time.Duration) {
	if p.longestLinger > 0 {
		wait = min(wait, p.longestLinger)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.pressing {
		_ = p.pressed.wait(ctx, &p.mu)
	}
}

// press says that what is queued must not linger: it is more than a few deltas and tool events, or someone waits for it.
// It needs p.mu.
func (p *Publisher) press() {
	if p.pressing = len(p.queue) > 0; p.pressing {
		p.pressed.notify()
	}
}

// sendNext takes the oldest pack only once it has a slot, so that packs grow while the client is at its cap.
func (p *Publisher) sendNext(ctx context.Context) (sent *pack, seq uint64, err error) {
	c := p.client
	if wait := c.throttle.wait(p.lastSent); wait > 0 {
		p.linger(ctx, wait)
	}
	ready := time.Now()
	select {
	case c.slots <- struct{}{}:
		defer func() { <-c.slots }()
	case <-ctx.Done():
		return nil, 0, context.Cause(ctx)
	}
	p.mu.Lock()
	sent = p.queue.pop()
	p.pressing = len(p.queue) > 0
	p.mu.Unlock()
	p.messages++
	id := p.msgID + strconv.FormatUint(p.messages, 36)

	for p.lastSent = time.Now(); ; {
		switch seq, err = c.names.Append(ctx, p.session, id, sent.data); {
		case err == nil:
			c.everAcked.Store(true)
			c.throttle.observe(ready, time.Now())
			return sent, seq, nil
		case errors.Is(err, nats.ErrNoResponders) && !c.everAcked.Load():
			// A user who may not ask whether the stream exists learns it from half a minute with nobody listening.
			return nil, 0, fmt.Errorf("no stream takes the events of namespace %q; %w", c.ns, ErrNotSetUp)
		case errors.Is(err, ErrNotSetUp) && c.everAcked.Load() && time.Since(p.lastSent) < setUpWait:
		case ctx.Err() == nil && !errors.Is(err, store.ErrUnavailable):
			return nil, 0, err
		}
		if retry.Sleep(ctx, retryPause) != nil {
			return nil, 0, context.Cause(ctx)
		}
	}
}
