package publisher

import (
	"context"
	"time"
)

// send runs while the queue is not empty. It alone has a message of this publisher in flight, which keeps the order.
func (p *Publisher) send(ctx context.Context) {
	for {
		sent, seq, err := p.sendNext(ctx)
		p.mu.Lock()
		if err == nil {
			p.acked.events += sent.events
			p.acked.bytes += len(sent.data)
			p.lastSeq = seq
			sent.recycle()
		} else {
			err = p.unacknowledged(err)
			p.failed, p.closed, p.queue = err, err, nil
		}
		p.progress.Notify()
		if len(p.queue) > 0 {
			p.mu.Unlock()
			continue
		}
		p.group.sending.Delete(p)
		p.stopSend(nil)
		p.stopSend = nil
		p.mu.Unlock()
		if err != nil && p.OnFailure != nil {
			p.OnFailure(err)
		}
		return
	}
}

// linger waits until the queue is urgent, or for a time.
func (p *Publisher) linger(ctx context.Context, wait time.Duration) {
	if p.MaxLinger > 0 {
		wait = min(wait, p.MaxLinger)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.urgent {
		_ = p.wake.Wait(ctx, &p.mu)
	}
}

// flushNow sends what is queued without waiting for the throttle. It needs p.mu.
func (p *Publisher) flushNow() {
	if p.urgent = len(p.queue) > 0; p.urgent {
		p.wake.Notify()
	}
}

// sendNext takes the oldest pack only once it has a slot, so that packs grow while the group is at its cap.
func (p *Publisher) sendNext(ctx context.Context) (sent *pack, seq uint64, err error) {
	g := p.group
	if wait := g.throttle.wait(p.lastSent); wait > 0 {
		p.linger(ctx, wait)
	}
	ready := time.Now()
	select {
	case g.slots <- struct{}{}:
		defer func() { <-g.slots }()
	case <-ctx.Done():
		return nil, 0, context.Cause(ctx)
	}
	p.mu.Lock()
	sent = p.queue.pop()
	p.urgent = len(p.queue) > 0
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
