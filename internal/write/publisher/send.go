package publisher

import (
	"context"
	"time"
)

// send runs while the session streams. It alone has a message of this publisher in flight, which keeps the order.
func (p *Publisher) send(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var err error
	p.mu.Lock()
	for err == nil && p.awaitDue(ctx, timer) {
		p.mu.Unlock()
		sent, seq, failure := p.sendNext(ctx)
		if p.mu.Lock(); failure == nil {
			p.acked.events += sent.events
			p.acked.bytes += len(sent.data)
			p.lastSeq = seq
			sent.recycle()
		} else {
			err = p.unacknowledged(failure)
			p.failed, p.closed, p.queue = err, err, nil
		}
		p.progress.Notify()
	}
	p.group.sending.Delete(p)
	p.stopSend(nil)
	p.stopSend = nil
	p.mu.Unlock()
	if err != nil && p.OnFailure != nil {
		p.OnFailure(err)
	}
}

// awaitDue waits until the queue is urgent or the throttle lets it go, and reports whether it has anything. Under a
// throttle, an empty queue is waited for too: more text is likely, and a new goroutine for it would cost more. It needs p.mu.
func (p *Publisher) awaitDue(ctx context.Context, timer *time.Timer) bool {
	for !p.urgent && ctx.Err() == nil {
		wait := p.group.throttle.wait(p.lastSent, p.queuedAt, p.MaxLinger)
		if wait <= 0 {
			break
		}
		timer.Reset(wait)
		p.mu.Unlock()
		select {
		case <-timer.C:
		case <-p.wake:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return len(p.queue) > 0
}

// flushNow sends what is queued without waiting for the throttle. It needs p.mu.
func (p *Publisher) flushNow() {
	if p.urgent = len(p.queue) > 0; p.urgent {
		select {
		case p.wake <- struct{}{}:
		default:
		}
	}
}

// sendNext takes the oldest pack only once it has a slot, so that packs grow while the group is at its cap.
func (p *Publisher) sendNext(ctx context.Context) (sent *pack, seq uint64, err error) {
	g := p.group
	ready := time.Now()
	select {
	case g.slots <- struct{}{}:
		defer func() { <-g.slots }()
	case <-ctx.Done():
		return nil, 0, context.Cause(ctx)
	}
	p.mu.Lock()
	sent = p.queue.pop()
	p.urgent, p.queuedAt = len(p.queue) > 0, time.Time{}
	p.mu.Unlock()

	id := p.nextID()
	p.lastSent = time.Now()
	err = p.Backoff.Do(ctx, func() (again bool, err error) {
		seq, again, err = p.Send(ctx, id, sent.data, p.lastSent)
		return again, err
	})
	if err == nil {
		g.throttle.observe(ready, time.Now())
	}
	return sent, seq, err
}
