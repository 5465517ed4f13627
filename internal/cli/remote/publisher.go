package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

const (
	// batchBytes keeps a request within the 1 MiB that a default nginx accepts.
	batchBytes = 256 << 10
	maxQueued  = 1024 // calls of Publish
)

// Publisher sends one session's events in order. It keeps one request in flight, and whatever was published meanwhile
// rides in the next. A request is repeated under the same Idempotency-Key until it is answered. It is safe for
// concurrent use.
type Publisher struct {
	client *Client
	path   string
	queue  chan queued
	life   context.Context // its cause is why nothing more is sent
	end    context.CancelCauseFunc
}

// queued is lines to send, or a flush that waits for those before it.
type queued struct {
	lines   []byte
	events  int
	flushed chan error
}

// Publisher starts a publisher, which must be closed.
func (c *Client) Publisher(session string) (*Publisher, error) {
	path, err := sessionPath(session)
	if err != nil {
		return nil, err
	}
	p := &Publisher{client: c, path: path + "/events", queue: make(chan queued, maxQueued)}
	p.life, p.end = context.WithCancelCause(context.Background())
	go func() { p.end(p.run()) }()
	return p, nil
}

// Publish queues the events and keeps no reference to them. It blocks while the queue is full.
func (p *Publisher) Publish(ctx context.Context, events ...*envelope.Event) error {
	const queueShare = 16 << 10
	var q queued
	for _, e := range events {
		q.lines, q.events = append(e.AppendJSON(q.lines), '\n'), q.events+1
	}
	err := p.enqueue(ctx, q)
	// Long lines take more places, which bounds the queue's bytes too.
	for places := min(len(q.lines)/queueShare, maxQueued+1); places > 0 && err == nil; places-- {
		err = p.enqueue(ctx, queued{})
	}
	return err
}

func (p *Publisher) enqueue(ctx context.Context, q queued) error {
	if p.life.Err() == nil {
		select {
		case p.queue <- q:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.life.Done():
		}
	}
	return context.Cause(p.life)
}

// Flush waits until all that was published before the call is acknowledged. If the gateway has refused any event, it
// returns the first such refusal; the other events were stored.
func (p *Publisher) Flush(ctx context.Context) error {
	flushed := make(chan error, 1)
	if err := p.enqueue(ctx, queued{flushed: flushed}); err != nil {
		return err
	}
	select {
	case err := <-flushed:
		return err
	case <-ctx.Done():
		return fmt.Errorf("the gateway has not acknowledged all events: %w", context.Cause(ctx))
	case <-p.life.Done():
		return context.Cause(p.life)
	}
}

// Close flushes and stops. If ctx ends first, it gives up what is left.
func (p *Publisher) Close(ctx context.Context) error {
	defer p.end(errors.New("the publisher is closed"))
	return p.Flush(ctx)
}

func (p *Publisher) run() error {
	var refused error
	var batch queued
	send := func() error {
		err := p.send(batch)
		batch = queued{} // not reused: net/http may still be reading the lines
		if refusal, ok := errors.AsType[*Error](err); ok && (refusal.Code == "invalid_events" || refusal.Code == "forbidden_events") {
			refused, err = cmp.Or(refused, err), nil
		}
		return err
	}
	for {
		var q queued
		select {
		case q = <-p.queue:
		case <-p.life.Done():
			return nil
		}
		if len(batch.lines)+len(q.lines) > batchBytes {
			if err := send(); err != nil {
				return err
			}
		}
		batch.lines, batch.events = append(batch.lines, q.lines...), batch.events+q.events
		if q.flushed != nil || len(p.queue) == 0 {
			if err := send(); err != nil {
				return err
			}
		}
		if q.flushed != nil {
			q.flushed <- refused
		}
	}
}

func (p *Publisher) send(batch queued) error {
	if batch.events == 0 {
		return nil
	}
	header := http.Header{"Content-Type": {"application/x-ndjson"}, "Idempotency-Key": {rand.Text()}}
	return p.client.retry(p.life, func() error {
		response, err := p.client.do(p.life, http.MethodPost, p.path, header, batch.lines)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(io.LimitReader(response.Body, 1<<10))
		if err != nil {
			return err
		}
		var receipt struct {
			Accepted int `json:"accepted"`
		}
		if jsonx.Unmarshal(text, &receipt) != nil || receipt.Accepted != batch.events {
			return errNoGateway
		}
		return nil
	})
}
