package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/agentfold/agentfold/client"
	"github.com/agentfold/agentfold/envelope"
)

const (
	maxBatchBytes = envelope.MaxEventBytes + 1<<20
	// packBytes is the size past which a batch is split over messages: whoever reads one event fetches its whole message.
	packBytes = 256 << 10
	// messageHeadroom leaves space for a message's subject and headers, ours and the server's.
	messageHeadroom = 4 << 10
	// maxBadLines is how many bad lines a reply names and a batch logs. Without it, a body of short junk lines would
	// grow fiftyfold on its way into the log.
	maxBadLines = 1000
)

// batch stores one body. Each event is decoded once, and its own text goes into the log, on a line of its own: the
// worker must not be able to cut the message into other events than those that were vetted.
type batch struct {
	*call
	*scratch
	receipt
	limit int    // of one message
	id    string // the start of each message's id, if the caller gave an Idempotency-Key
	sent  int

	data          []byte
	counted, line int // how far into data the lines have been counted
}

type scratch struct {
	decoder envelope.Decoder
	pack    []byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (s *Server) publishBatch(c *call) error {
	data, err := c.readBody(maxBatchBytes)
	if err != nil {
		return err
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return badRequest("the body is empty; send one event, JSON Lines or an array of events")
	}
	b := &batch{call: c, scratch: scratches.Get().(*scratch), data: data, line: 1, limit: int(s.client.Conn().MaxPayload()) - messageHeadroom}
	if len(data) <= smallBody { // a decoder keeps its last text alive
		defer scratches.Put(b.scratch)
	}
	if key := c.r.Header.Get("Idempotency-Key"); key != "" {
		// The body counts too, so a key that is used again by mistake loses nothing.
		b.id = fmt.Sprintf("http:%x:", xxh3.Hash128Seed(data, xxh3.HashString(key)).Bytes())
	}
	b.pack = b.pack[:0]
	for _, e := range b.decoder.Events(envelope.Message{Session: c.session, Data: data}) {
		if err := b.add(e); err != nil {
			return err
		}
	}
	if err := b.flush(); err != nil {
		return err
	}
	b.count(s.metrics)
	return b.reply(c)
}

func (b *batch) add(e *envelope.Event) error {
	text, rejected := b.decoder.Source()
	fault := vet(e)
	if rejected {
		fault = e.Err()
	}
	if fault == nil && len(text) < b.limit {
		b.Accepted++
		return b.append(text)
	}
	if fault == nil {
		if fault = b.publishLarge(e); fault == nil {
			b.Accepted++
			return nil
		} else if !errors.Is(fault, client.ErrInvalidEvent) {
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
	// As on NATS, the event leaves a diagnostic and fills its sequence.
	standIn := envelope.Event{
		Type: envelope.Invalid, Detail: fault.Error(), Epoch: e.Epoch, RuntimeID: e.RuntimeID, Sequence: e.Sequence, ZeroSequence: e.ZeroSequence,
	}
	return b.append(standIn.AppendJSON(nil))
}

func (b *batch) append(text []byte) error {
	if len(b.pack)+len(text) >= min(packBytes, b.limit) {
		if err := b.flush(); err != nil {
			return err
		}
	}
	start := len(b.pack)
	b.pack = append(b.pack, text...)
	for rest := b.pack[start:]; ; { // in valid JSON a line feed is only white space
		i := bytes.IndexByte(rest, '\n')
		if i < 0 {
			break
		}
		rest[i], rest = ' ', rest[i+1:]
	}
	b.pack = append(b.pack, '\n')
	return nil
}

// flush returns once the pack is acknowledged, which keeps the order of a batch that needs several messages.
func (b *batch) flush() error {
	if len(b.pack) == 0 {
		return nil
	}
	id := ""
	if b.sent++; b.id != "" {
		id = b.id + strconv.Itoa(b.sent)
	}
	_, err := b.server.store.Append(b.ctx, b.session, id, b.pack)
	b.pack = b.pack[:0]
	return err
}

// publishLarge leaves an event that fits no message to the publisher, which stores its payload apart.
func (b *batch) publishLarge(e *envelope.Event) error {
	if err := b.flush(); err != nil {
		return err
	}
	if e.EventID == "" && !e.Sequenced() && b.id != "" { // or a retry would give it a second place in the log
		e.EventID = b.id + "large:" + strconv.Itoa(b.Accepted)
	}
	publisher, err := b.server.client.Publisher(b.session)
	if err != nil {
		return err
	}
	err = publisher.Publish(b.ctx, e)
	return errors.Join(err, publisher.Close(b.ctx))
}
