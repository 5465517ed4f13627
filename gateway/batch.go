package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/write/pool"
	"github.com/agentfold/agentfold/internal/write/publisher"
)

const (
	maxBatchBytes = envelope.MaxEventBytes + 1<<20
	// maxBadLines is how many bad lines a reply names and a batch logs. Without it, a body of short junk lines would
	// grow fiftyfold on its way into the log.
	maxBadLines = 1000
)

// batch stores one body. Each event is decoded once, and its own text goes into the log.
type batch struct {
	receipt
	out     *publisher.Batch
	decoder *envelope.Decoder

	data          []byte
	counted, line int // how far into data the lines have been counted

	sender pool.Sender
	latest []byte // the last event of the sender's own epoch
}

var decoders = sync.Pool{New: func() any { return &envelope.Decoder{ReadOnly: true} }}

func (s *Server) publishBatch(c *call) error {
	data, err := c.readBody(maxBatchBytes)
	if err != nil {
		return err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return badRequest("the body is empty; send one event, JSON Lines or an array of events")
	}
	key := c.r.Header.Get("Idempotency-Key")
	if key != "" { // the body counts too, so a key that is used again by mistake loses nothing
		key = fmt.Sprintf("http:%x:", xxh3.Hash128Seed(data, xxh3.HashString(key)).Bytes())
	}
	results, err := s.storeBatches(c.ctx, c.session, key, data)
	if err != nil {
		return err
	}
	return results[0].reply(c)
}

// storeBatches stores the valid events of a session's bodies, in as few messages as they fit. The key may be empty.
func (s *Server) storeBatches(ctx context.Context, session, key string, bodies ...[]byte) ([]*batch, error) {
	out, decoder := publisher.NewBatch(session, s.transport(session), key), decoders.Get().(*envelope.Decoder)
	defer decoders.Put(decoder)
	defer decoder.Release()
	batches := make([]*batch, len(bodies))
	for i, data := range bodies {
		batches[i] = &batch{out: out, decoder: decoder, data: data, line: 1}
		for _, e := range decoder.Events(envelope.Message{Session: session, Data: data}) {
			if err := batches[i].add(ctx, e); err != nil {
				return nil, err
			}
		}
	}
	if err := out.Flush(ctx); err != nil {
		return nil, err
	}
	for _, b := range batches {
		b.count(s.metrics)
		for _, e := range decoder.Events(envelope.Message{Session: session, Data: b.latest}) {
			if s.fences.fenced(ctx, session, e) {
				b.Fenced = e.Epoch
			}
		}
		b.conclude(session)
	}
	return batches, nil
}

func (b *batch) add(ctx context.Context, e *envelope.Event) error {
	text, rejected := b.decoder.Source()
	fault := vet(e)
	if rejected {
		fault = e.Err()
	}
	if fault == nil {
		if fault = b.out.Add(ctx, e, text); fault == nil {
			if b.Accepted++; b.sender.Note(e) {
				b.latest = text
			}
			return nil
		} else if !errors.Is(fault, envelope.ErrInvalidEvent) {
			return fault
		}
	}
	if text != nil { // text is a slice of data, so the difference of their capacities is its offset
		offset := cap(b.data) - cap(text)
		b.line += bytes.Count(b.data[b.counted:offset], []byte("\n"))
		b.counted = offset
	}
	if b.reject(b.line, fault); b.Rejected > maxBadLines {
		return nil
	}
	// As on NATS, the event leaves a diagnostic and uses up its sequence number.
	standIn := envelope.Event{
		Type: envelope.Invalid, Detail: fault.Error(), Epoch: e.Epoch, RuntimeID: e.RuntimeID, Sequence: e.Sequence, ZeroSequence: e.ZeroSequence,
	}
	return b.out.Add(ctx, &standIn, nil)
}
