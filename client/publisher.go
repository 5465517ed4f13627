package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/subjects"
)

// ErrInvalidEvent is wrapped by the error for an event that the fold would not accept. The publisher stays usable.
var ErrInvalidEvent = envelope.ErrInvalidEvent

// Publisher sends one session's events as they are given, in order. It keeps one message in flight, and whatever was
// published meanwhile rides in the next. Through an outage it retries for ever, holds Config.BufferBytes, and then
// blocks. A refusal that no retry can mend (a missing permission, a full store, no stream) ends it: the log then has
// the events up to some point with none left out, and every call returns the reason.
//
// While its client is busy and the server is slow to acknowledge, a message of nothing but deltas and tool events waits
// up to 250 ms for more. Any other event, Flush, Close, and a buffer that is filling send it at once.
//
// It is safe for concurrent use. An idle Publisher has no goroutine and no buffer.
type Publisher struct {
	client  *Client
	session string
	subject string
	quoted  string // the subject as the server's errors spell it
	msgID   string // the start of every message's id
	limit   int    // the most that one message may hold
	// A Session sets these before the first event: one adds stamps as long as its own can get, one is told of a refusal.
	stamps    func(*envelope.Event)
	onFailure func(error)
	// longestLinger bounds the throttle's delay, if set. A Session's deltas renew its lease, so they must not wait it out.
	longestLinger time.Duration

	mu       sync.Mutex
	queue    packQueue
	accepted tally // all that was ever queued
	acked    tally
	lastSeq  uint64 // the place in the log of the last acknowledged message
	progress signal
	pressing bool // the queue must not wait for the throttle; see press
	pressed  signal
	sender   context.CancelCauseFunc // set while the goroutine of send runs
	closed   error                   // why nothing more is accepted
	failed   error                   // why nothing more is sent

	// The goroutine of send writes these.
	messages uint64
	lastSent time.Time
}

type tally struct{ events, bytes int }

// headroom leaves space in a message for our header and those that the server adds when it repeats or replays it.
const headroom = 512

// Publisher returns a publisher that stamps nothing: each event needs its own id or sequence. Runtimes use Open.
func (c *Client) Publisher(session string) (*Publisher, error) {
	if err := subjects.CheckSession(session); err != nil {
		return nil, err
	}
	subject := c.ns.Events(session)
	maxPayload := int(c.conn.MaxPayload())
	if maxPayload == 0 { // not connected yet
		maxPayload = 1 << 20
	}
	return &Publisher{
		client: c, session: session, subject: subject, quoted: strconv.Quote(subject),
		msgID: nonce(),
		limit: maxPayload - headroom - 3*len(subject),
	}, nil
}

// Publish queues the events, all or none, and keeps no reference to them. It returns before they are acknowledged, and
// blocks only while the buffer is full or while it stores a payload that is too large for a message.
func (p *Publisher) Publish(ctx context.Context, events ...*envelope.Event) error {
	events, err := p.storeLarge(ctx, events)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.awaitRoom(ctx); err != nil {
		return err
	}
	return p.enqueue(len(events), true, func(i int) *envelope.Event { return events[i] })
}

// awaitRoom needs p.mu, and gives it up while it waits.
func (p *Publisher) awaitRoom(ctx context.Context) error {
	for p.closed == nil && p.accepted.bytes-p.acked.bytes >= p.client.bufferBytes {
		if err := p.progress.wait(ctx, &p.mu); err != nil {
			return p.unacknowledged(err)
		}
	}
	return p.closed
}

// enqueue encodes n events straight into the queue, all or none. It needs p.mu.
func (p *Publisher) enqueue(n int, check bool, event func(i int) *envelope.Event) error {
	mark, size, mayLinger := p.queue.mark(), 0, true
	for i := range n {
		e := event(i)
		if e == nil {
			p.queue.undo(mark)
			return invalid(i, n, errors.New("it is nil"))
		}
		line := p.queue.push(e, p.limit)
		size, mayLinger = size+len(line), mayLinger && (envelope.IsDelta(e.Type) || e.Family() == "tool")
		var err error
		if len(line) > p.limit {
			err = fmt.Errorf("it does not fit a message of %d bytes; put what is long into its payload", p.limit)
		} else if check {
			err = p.check(e)
		}
		if err != nil {
			p.queue.undo(mark)
			return invalid(i, n, err)
		}
	}
	if p.sender == nil && n > 0 {
		if err := context.Cause(p.client.life); err != nil {
			p.queue.undo(mark)
			return err
		}
		var ctx context.Context
		ctx, p.sender = context.WithCancelCause(p.client.life)
		p.client.sending.add(p)
		go p.send(ctx)
	}
	p.accepted.events += n
	p.accepted.bytes += size
	if !mayLinger || p.accepted.bytes-p.acked.bytes >= min(packBytes, p.client.bufferBytes)/2 {
		p.press()
	}
	return nil
}

func invalid(i, n int, reason error) error {
	if n > 1 {
		return fmt.Errorf("%w (%d of %d): %w", ErrInvalidEvent, i+1, n, reason)
	}
	return fmt.Errorf("%w: %w", ErrInvalidEvent, reason)
}

var decoders = sync.Pool{New: func() any { return new(envelope.Decoder) }}

// check returns what a worker would find wrong with an event.
func (p *Publisher) check(e *envelope.Event) error {
	if e.SessionID != "" && e.SessionID != p.session {
		return fmt.Errorf("it names the session %q but is published to %q", e.SessionID, p.session)
	}
	decoder := decoders.Get().(*envelope.Decoder)
	defer decoders.Put(decoder)
	return decoder.Check(e)
}

// Flush waits until all that was published before the call is acknowledged.
func (p *Publisher) Flush(ctx context.Context) error {
	_, err := p.flush(ctx)
	return err
}

// flush also returns a place in the log at or after those events.
func (p *Publisher) flush(ctx context.Context) (seq uint64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for target := p.accepted.events; p.acked.events < target; {
		if p.failed != nil {
			return 0, p.failed
		}
		p.press()
		if err := p.progress.wait(ctx, &p.mu); err != nil {
			return 0, p.unacknowledged(err)
		}
	}
	return p.lastSeq, nil
}

// Close stops accepting events and flushes. If ctx ends first, it gives up the rest, and the error says how many.
func (p *Publisher) Close(ctx context.Context) error {
	p.refuse(fmt.Errorf("the publisher of session %q is %w", p.session, ErrClosed))
	err := p.Flush(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sender != nil {
		p.sender(ErrClosed)
	}
	return err
}

// refuse makes every later Publish fail, and those that are blocked too. What is queued is still sent.
func (p *Publisher) refuse(reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed == nil {
		p.closed = reason
		p.progress.notify()
	}
}

// unacknowledged needs p.mu.
func (p *Publisher) unacknowledged(cause error) error {
	return fmt.Errorf("session %q has %d unacknowledged events: %w", p.session, p.accepted.events-p.acked.events, cause)
}
