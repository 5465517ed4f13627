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

var decoders = sync.Pool{New: func() any { return new(envelope.Decoder) }}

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
	result, err := s.storeBatch(c.ctx, c.session, key, data)
	if err != nil {
		return err
	}
	return result.reply(c)
}

// storeBatch stores the valid events of a body. The key may be empty.
func (s *Server) storeBatch(ctx context.Context, session, key string, data []byte) (*receipt, error) {
	b := &batch{out: publisher.NewBatch(session, s.transport(session), key), decoder: decoders.Get().(*envelope.Decoder), data: data, line: 1}
	if len(data) <= 1<<20 { // a decoder keeps its last text alive
		defer decoders.Put(b.decoder)
	}
	for _, e := range b.decoder.Events(envelope.Message{Session: session, Data: data}) {
		if err := b.add(ctx, e); err != nil {
			return nil, err
		}
	}
	if err := b.out.Flush(ctx); err != nil {
		return nil, err
	}
	b.count(s.metrics)
	for _, e := range b.decoder.Events(envelope.Message{Session: session, Data: b.latest}) {
		if s.fences.fenced(ctx, session, e) {
			b.Fenced = e.Epoch
		}
	}
	b.conclude(session)
	return &b.receipt, nil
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
	if text != nil { // a part of data, so their capacities give its offset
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
