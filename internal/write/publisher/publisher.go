// Package publisher delivers a session's events to its log in order: it packs them into messages, bounds what waits, and
// retries through an outage. A Transport says how a message travels, over NATS or over HTTP.
package publisher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/syncx"
)

// ErrClosed is wrapped by the errors of a Publisher that was closed.
var ErrClosed = errors.New("closed")

// Group is the publishers of one connection. They share a cap on the messages in flight, and a throttle.
type Group struct {
	life        context.Context
	bufferBytes int
	slots       chan struct{} // one element for each message in flight
	throttle    throttle
	sending     sync.Map // the keys are the publishers whose goroutine runs
}

// NewGroup returns a group that sends until life ends. A limit of 0 means 64 messages, or 1 MiB for each publisher.
func NewGroup(life context.Context, maxInFlight, bufferBytes int) *Group {
	return &Group{life: life, bufferBytes: cmp.Or(bufferBytes, 1<<20), slots: make(chan struct{}, cmp.Or(maxInFlight, 64))}
}

// Close closes the publishers whose goroutine runs, which includes all that have unacknowledged events.
func (g *Group) Close(ctx context.Context) (err error) {
	for p := range g.sending.Range {
		err = errors.Join(err, p.(*Publisher).Close(ctx))
	}
	return err
}

// Publisher sends one session's events in the background. It keeps one message in flight, and whatever was published
// meanwhile goes into the next. An error that is not worth a retry ends it, and every later call returns that error.
//
// It is safe for concurrent use. An idle Publisher has no goroutine and no buffer.
type Publisher struct {
	route
	group *Group

	// The owner may set these before the first event.
	OnFailure func(error)   // is told of the error that ends the publisher
	MaxLinger time.Duration // bounds the throttle's delay

	mu       sync.Mutex
	queue    packQueue
	accepted tally // all that was ever queued
	acked    tally
	lastSeq  uint64 // the log's sequence number of the last acknowledged message
	progress syncx.Signal
	urgent   bool      // the queue must not wait for the throttle
	inText   bool      // the last event was a delta
	started  bool      // a delta has followed the last event that could not wait
	queuedAt time.Time // of the oldest event that the throttle holds; zero if it holds none
	wake     chan struct{}
	stopSend context.CancelCauseFunc // set while the goroutine of send runs
	closed   error                   // why nothing more is accepted
	failed   error                   // why nothing more is sent

	lastSent time.Time // the goroutine of send owns it
}

type tally struct{ events, bytes int }

// New returns a publisher for a session.
func (g *Group) New(session string, transport Transport) *Publisher {
	return &Publisher{group: g, wake: make(chan struct{}, 1), route: route{Transport: transport, session: session, idPrefix: rand.Text()}}
}

// Publish checks the events and queues them, all or none, and keeps no reference to them.
func (p *Publisher) Publish(ctx context.Context, events ...*envelope.Event) error {
	events, err := p.Prepare(ctx, events...)
	if err != nil {
		return err
	}
	return p.Enqueue(len(events), true, func(i int) *envelope.Event { return events[i] })
}

// Prepare is the half of Publish that can block: it stores large payloads apart, and waits for room in the buffer. It
// returns the events to give to Enqueue.
func (p *Publisher) Prepare(ctx context.Context, events ...*envelope.Event) ([]*envelope.Event, error) {
	events, err := p.storeLarge(ctx, events)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.closed == nil && p.accepted.bytes-p.acked.bytes >= p.group.bufferBytes {
		if err := p.progress.Wait(ctx, &p.mu); err != nil {
			return nil, p.unacknowledged(err)
		}
	}
	return events, p.closed
}

// Enqueue is the half of Publish that never blocks, so an owner can call it under the lock that numbers its events. It
// encodes n events straight into the queue, all or none. An owner that made the events itself may leave out the check.
func (p *Publisher) Enqueue(n int, check bool, event func(i int) *envelope.Event) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed != nil || n == 0 {
		return p.closed
	}
	if p.group.life.Err() != nil {
		return context.Cause(p.group.life)
	}
	before, size, mayLinger, inText := p.queue.end(), 0, true, false
	for i := range n {
		e := event(i)
		added, err := p.encode(&p.queue, e, check)
		if err != nil {
			p.queue.truncate(before)
			return invalid(i, n, err)
		}
		size, inText = size+added, envelope.IsDelta(e.Type)
		routine := inText || e.Family() == "tool"
		mayLinger = mayLinger && routine && (p.started || !inText) // the first token of a reply does not wait
		p.started = routine && (p.started || inText)
	}
	if p.inText = inText; p.queuedAt.IsZero() {
		p.queuedAt = time.Now()
	}
	if p.stopSend == nil {
		var ctx context.Context
		ctx, p.stopSend = context.WithCancelCause(p.group.life)
		p.group.sending.Store(p, nil)
		go p.send(ctx)
	}
	p.accepted.events += n
	p.accepted.bytes += size
	if !mayLinger || p.accepted.bytes-p.acked.bytes >= min(packBytes, p.group.bufferBytes)/2 {
		p.flushNow()
	}
	return nil
}

// Extend adds text to the last event, if that is a delta which still waits to be sent, and reports whether it did. It is
// for an owner who knows that the text continues that delta, and that its payload has nothing but the text.
func (p *Publisher) Extend(text string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	const worstEscape = 6
	if !p.inText || p.closed != nil || len(p.queue) == 0 || len(p.queue.last().data)+worstEscape*len(text) > min(packBytes/2, p.Limit) {
		return false
	}
	p.accepted.bytes += p.queue.extend(text)
	return true
}

func invalid(i, n int, reason error) error {
	if n > 1 {
		return fmt.Errorf("%w (%d of %d): %w", envelope.ErrInvalidEvent, i+1, n, reason)
	}
	return fmt.Errorf("%w: %w", envelope.ErrInvalidEvent, reason)
}

// Busy reports whether any event is unacknowledged.
func (p *Publisher) Busy() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.acked.events < p.accepted.events && p.failed == nil
}

// Flush waits until all that was published before the call is acknowledged. It returns a sequence number of the log at
// or after those events, if the transport reports them.
func (p *Publisher) Flush(ctx context.Context) (seq uint64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for target := p.accepted.events; p.acked.events < target; {
		if p.failed != nil {
			return 0, p.failed
		}
		p.flushNow()
		if err := p.progress.Wait(ctx, &p.mu); err != nil {
			return 0, p.unacknowledged(err)
		}
	}
	return p.lastSeq, nil
}

// Close stops accepting events and flushes. If ctx ends first, it gives up the rest, and the error says how many.
func (p *Publisher) Close(ctx context.Context) error {
	p.Refuse(fmt.Errorf("the publisher of session %q is %w", p.session, ErrClosed))
	_, err := p.Flush(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopSend != nil {
		p.stopSend(ErrClosed)
	}
	return err
}

// Refuse makes every later Publish fail, and those that are blocked too. What is queued is still sent.
func (p *Publisher) Refuse(reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = cmp.Or(p.closed, reason)
	p.progress.Notify()
}

// unacknowledged needs p.mu.
func (p *Publisher) unacknowledged(cause error) error {
	return fmt.Errorf("session %q has %d unacknowledged events: %w", p.session, p.accepted.events-p.acked.events, cause)
}
