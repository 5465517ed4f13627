package publisher

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/storage/files"
)

const (
	maxPayloadBytes = 64 << 20
	// stampBytes leaves room for the ids that a publisher's owner may still add to an event.
	stampBytes = 4 * envelope.MaxIDBytes
)

// storeLarge replaces each file, and each payload that would not fit a message, with a reference. The caller's events stay as they are.
func (p *Publisher) storeLarge(ctx context.Context, events []*envelope.Event) ([]*envelope.Event, error) {
	given := events
	for i, e := range given {
		light, err := p.storeIfLarge(ctx, e, i, len(given), p.closedErr)
		if err != nil {
			return nil, err
		} else if light == nil {
			continue
		}
		if &events[0] == &given[0] {
			events = make([]*envelope.Event, len(given))
			for j, e := range given { // copying the events, not the pointers, lets a caller's events stay on its stack
				if e != nil {
					events[j] = new(*e)
				}
			}
		}
		events[i] = light
	}
	return events, nil
}

func (p *Publisher) closedErr() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}

// storeIfLarge returns event i of n with references in place of its files and its payload, or nil if it can travel as it
// is. Those are stored first, so no reader meets a reference that leads nowhere. That is retried until stopped fails.
func (r *route) storeIfLarge(ctx context.Context, e *envelope.Event, i, n int, stopped func() error) (*envelope.Event, error) {
	switch {
	case e == nil:
		return nil, nil
	case len(e.Payload) > maxPayloadBytes:
		return nil, invalid(i, n, fmt.Errorf("its payload has %d bytes; the limit is 64 MiB", len(e.Payload)))
	case r.StorePayload == nil:
		return nil, nil
	case !files.MayBeInline(e):
		return r.storePayload(ctx, e, i, n, stopped)
	}
	withIDs, err := files.Extract(func(name string, data []byte) error { return r.putObject(ctx, name, data, stopped) }, new(*e))
	if err != nil {
		return nil, err
	}
	light, err := r.storePayload(ctx, withIDs, i, n, stopped)
	return cmp.Or(light, withIDs), err
}

func (r *route) storePayload(ctx context.Context, e *envelope.Event, i, n int, stopped func() error) (*envelope.Event, error) {
	if len(e.Payload) < r.Limit/8 {
		return nil, nil
	}
	probe := *e
	probe.EventID = "unstamped" // whether it has an identity is checked when it is queued
	line := probe.AppendJSON(make([]byte, 0, len(e.Payload)+1<<10))
	if len(line)+stampBytes < r.Limit {
		return nil, nil
	}
	if err := r.check(&probe); err != nil {
		return nil, invalid(i, n, err)
	}
	// Decoding copies the ids that stand in the payload to the event's own fields.
	read := new(envelope.Decoder).Decode(line)
	read.Payload = nil
	light, sum := new(read.Clone()), sha256.Sum256(e.Payload)
	light.EventID, light.PayloadRef = e.EventID, hex.EncodeToString(sum[:16])
	return light, r.putObject(ctx, light.PayloadRef, e.Payload, stopped)
}

func (r *route) putObject(ctx context.Context, name string, data []byte, stopped func() error) error {
	err := r.Backoff.Do(ctx, func() (bool, error) {
		if err := stopped(); err != nil {
			return false, err
		}
		return r.StorePayload(ctx, name, data)
	})
	if err != nil {
		return fmt.Errorf("store a payload of %d bytes for session %q: %w", len(data), r.session, err)
	}
	return nil
}
