package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/internal/write/publisher"
)

// Publisher sends one session's events through the gateway. It repeats a request under the same Idempotency-Key until
// that is answered. Once the newest epoch of its events is fenced, it fails with pool.ErrFenced.
type Publisher struct {
	*publisher.Publisher
	client  *Client
	path    string
	refused atomic.Pointer[refusalError] // the gateway's first refusal of single events

	mu     sync.Mutex
	sender pool.Sender
}

// Publisher returns a publisher for a session.
func (c *Client) Publisher(session string) (*Publisher, error) {
	path, err := sessionPath(session)
	if err != nil {
		return nil, err
	}
	p := &Publisher{client: c, path: path + "/events"}
	p.Publisher = c.publishers.New(session, publisher.Transport{
		Limit: envelope.MaxEventBytes + 1, Backoff: backoff,
		Send: func(ctx context.Context, id string, lines []byte, since time.Time) (uint64, bool, error) {
			err := p.post(ctx, id, lines)
			return 0, c.shouldRetry(err, since), err
		},
	})
	return p, nil
}

// Publish queues the events, all or none.
func (p *Publisher) Publish(ctx context.Context, events ...*envelope.Event) error {
	p.mu.Lock()
	for _, e := range events {
		p.sender.Note(e)
	}
	p.mu.Unlock()
	return p.Publisher.Publish(ctx, events...)
}

// Flush waits until the gateway has acknowledged all that was published before the call.
func (p *Publisher) Flush(ctx context.Context) error {
	_, err := p.Publisher.Flush(ctx)
	return err
}

// hasLeft reports whether the publisher's events have gone on to a newer epoch than this one.
func (p *Publisher) hasLeft(epoch envelope.Epoch) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.sender.Epoch.IsZero() && p.sender.Epoch != epoch
}

// Close flushes and stops. If the gateway has refused any event, it returns the first refusal; the others were stored.
func (p *Publisher) Close(ctx context.Context) error {
	err := p.Publisher.Close(ctx)
	if refused := p.refused.Load(); refused != nil {
		return cmp.Or[error](err, refused)
	}
	return err
}

func (p *Publisher) post(ctx context.Context, id string, lines []byte) error {
	header := http.Header{"Content-Type": {"application/x-ndjson"}, "Idempotency-Key": {id}}
	response, err := p.client.do(ctx, http.MethodPost, p.path, header, bytes.Clone(lines)) // net/http may read it after do returns
	if refusal, ok := errors.AsType[*refusalError](err); ok && (refusal.Code == "invalid_events" || refusal.Code == "forbidden_events") {
		p.refused.CompareAndSwap(nil, refusal)
		return nil
	} else if errors.Is(err, pool.ErrFenced) && p.hasLeft(refusal.fenced) {
		return nil
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	var receipt struct {
		Accepted int `json:"accepted"`
	}
	if err = readReply(response.Body, 1<<10, &receipt); err == nil && receipt.Accepted != bytes.Count(lines, []byte("\n")) {
		return errNoGateway
	}
	return err
}
