package publisher

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
)

const maxPayloadBytes = 64 << 20

// storeLarge replaces each payload that would not fit a message with a reference. The caller's events stay as they are.
// A payload is stored before its event is queued, so no reader meets a reference that leads nowhere.
func (p *Publisher) storeLarge(ctx context.Context, events []*envelope.Event) ([]*envelope.Event, error) {
	given := events
	for i, e := range given {
		if e == nil || len(e.Payload) < min(p.Limit/8, maxPayloadBytes) {
			continue
		}
		light, err := p.withoutPayload(e, p.Stamp)
		if err != nil {
			return nil, invalid(i, len(given), err)
		} else if light == nil {
			continue
		}
		err = p.storePayload(ctx, light.PayloadRef, e.Payload, func() error {
			p.mu.Lock()
			defer p.mu.Unlock()
			return p.closed
		})
		if err != nil {
			return nil, err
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

// withoutPayload returns the event with a reference in place of its payload, or nil if it can travel as it is.
func (r *route) withoutPayload(e *envelope.Event, stamp func(*envelope.Event)) (*envelope.Event, error) {
	if len(e.Payload) > maxPayloadBytes {
		return nil, fmt.Errorf("its payload has %d bytes; the limit is 64 MiB", len(e.Payload))
	}
	probe := *e
	if stamp != nil {
		stamp(&probe)
	}
	line := probe.AppendJSON(make([]byte, 0, len(e.Payload)+1<<10))
	if len(line) < r.Limit || len(e.Payload) < r.Limit/8 || r.StorePayload == nil {
		return nil, nil
	}
	if err := r.check(&probe); err != nil {
		return nil, err
	}
	// Decoding copies the ids that stand in the payload to the event's own fields.
	read := new(envelope.Decoder).Decode(line)
	read.Payload = nil
	light := new(read.Clone())
	light.EventID, light.Sequence, light.ZeroSequence, light.Timestamp = e.EventID, e.Sequence, e.ZeroSequence, e.Timestamp
	sum := sha256.Sum256(e.Payload)
	light.PayloadRef = hex.EncodeToString(sum[:16])
	return light, nil
}

// storePayload retries through an outage, until stopped returns an error.
func (r *route) storePayload(ctx context.Context, ref string, payload []byte, stopped func() error) error {
	err := r.Backoff.Do(ctx, func() (bool, error) {
		if err := stopped(); err != nil {
			return false, err
		}
		return r.StorePayload(ctx, ref, payload)
	})
	if err != nil {
		return fmt.Errorf("store a payload of %d bytes for session %q: %w", len(payload), r.session, err)
	}
	return nil
}
