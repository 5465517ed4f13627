package client

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/retry"
	"github.com/agentfold/agentfold/internal/storage/store"
)

// MaxPayloadBytes is the largest payload of one event.
const MaxPayloadBytes = 64 << 20

// copies keeps no pointer that it is given, which lets a caller's events stay on its stack.
func copies(events []*envelope.Event) []*envelope.Event {
	all := make([]*envelope.Event, len(events))
	for i, e := range events {
		if e != nil {
			all[i] = new(*e)
		}
	}
	return all
}

// storeLarge moves each payload that would not fit a message to the object store. The caller's events are left as they
// are. An object is stored before its event is queued, so no reader meets a ref that leads nowhere.
func (p *Publisher) storeLarge(ctx context.Context, events []*envelope.Event) ([]*envelope.Event, error) {
	given := events
	for i, e := range given {
		if e == nil || len(e.Payload) < p.limit/8 {
			continue
		}
		if len(e.Payload) > MaxPayloadBytes {
			return nil, invalid(i, len(given), fmt.Errorf("its payload has %d bytes; the limit is 64 MiB", len(e.Payload)))
		}
		probe := *e
		if p.stamps != nil {
			p.stamps(&probe)
		}
		line := probe.AppendJSON(make([]byte, 0, len(e.Payload)+1<<10))
		if len(line) < p.limit {
			continue
		}
		// Reading the event lifts the ids that stand in its payload, which the event then carries itself.
		if err := p.check(&probe); err != nil {
			return nil, invalid(i, len(given), err)
		}
		read := new(envelope.Decoder).Decode(line)
		read.Payload = nil
		light := new(read.Clone())
		light.EventID, light.Sequence, light.ZeroSequence, light.Timestamp = e.EventID, e.Sequence, e.ZeroSequence, e.Timestamp
		sum := sha256.Sum256(e.Payload)
		light.PayloadRef = hex.EncodeToString(sum[:16])
		if err := p.putObject(ctx, light.PayloadRef, e.Payload); err != nil {
			return nil, fmt.Errorf("store a payload of %d bytes for session %q: %w", len(e.Payload), p.session, err)
		}
		if &events[0] == &given[0] {
			events = copies(given)
		}
		events[i] = light
	}
	return events, nil
}

// final lists what no retry mends. The object store reports an outage in too many ways to list those instead.
var final = []error{ErrNotSetUp, ErrFull, store.ErrUnfit, nats.ErrConnectionClosed, nats.ErrConnectionDraining, nats.ErrMaxPayload}

// putObject retries through an outage, as publishing does.
func (p *Publisher) putObject(ctx context.Context, id string, payload []byte) error {
	c := p.client
	ctx, done := c.denials.guard(ctx, c.ns.ObjectsBucket())
	for {
		p.mu.Lock()
		closed := p.closed
		p.mu.Unlock()
		if closed != nil {
			return done(closed)
		}
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second+time.Duration(len(payload)>>17)*time.Second) // 128 KiB/s
		err := store.PutObject(attempt, c.names.JS, c.ns, p.session, id, payload)
		cancel()
		if err == nil || slices.ContainsFunc(final, func(f error) bool { return errors.Is(err, f) }) {
			return done(err)
		}
		if err := retry.Sleep(ctx, retryPause); err != nil {
			return done(err)
		}
	}
}
