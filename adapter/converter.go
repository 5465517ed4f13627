package adapter

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/adapter/internal/adapt"
	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// These bound what is held back for a later record. Past either limit, the converter goes on with what it has.
const (
	maxHeld      = 256
	maxHeldBytes = 4 << 20
)

// converter turns the records of one input into events.
//
// Ids derive from a running hash of the valid records, so an input that is published again, or has grown, repeats its
// ids up to the first record that differs.
type converter struct {
	Options // Adapter is nil for the format "events"
	format  *adapt.Format
	sink    Sink
	result  Result

	hash      digest
	badHash   digest // of the bad lines since the last valid record
	runtime   string
	held      []envelope.Record // see Adapter.Opening
	heldBytes int
	sawRecord bool
	// Nothing is published until a record has confirmed the format. The events before that wait in early.
	confirmed bool
	early     []*envelope.Event

	members jsonx.Object // of the current record
	decoder envelope.Decoder
	events  []envelope.Event
	batch   []*envelope.Event
}

func newConverter(sink Sink, options Options) (*converter, error) {
	format, err := options.format()
	if err != nil {
		return nil, err
	}
	c := &converter{Options: options, format: format, sink: sink, hash: hashText([]byte(options.Prompt)), confirmed: options.Adapter != nil}
	if format.NewReader != nil {
		out := adapt.NewOutput(options.Prompt)
		out.Recorded = options.Recorded
		c.Adapter = builtin{format.NewReader(out), out}
	}
	return c, nil
}

func (c *converter) read(ctx context.Context, r envelope.Record) error {
	if string(r.Data) == doneRecord {
		if r.Data = []byte(c.format.Done); c.format.Done == "" || !c.confirmed {
			return nil
		}
	}
	if c.sawRecord = true; c.Adapter == nil {
		return c.readEvent(ctx, r)
	}
	if fault := c.parse(r); fault != nil {
		return c.rejectTorn(ctx, r, fault, nil)
	}
	if c.format.Recognize != nil { // a built-in format
		if found := detect(c.members, c.format); found == c.format {
			if err := c.confirm(ctx); err != nil {
				return err
			}
		} else if found != nil {
			return c.wrongFormat(ctx, r, found)
		} else if !c.confirmed && mayBeEvent(c.members) {
			return c.wrongFormat(ctx, r, eventsFormat)
		} else if mayBeEvent(c.members) { // it counts as a bad line for the ids, which must match those of stored events
			c.badHash = c.badHash.then(hashObject(c.members))
			defer c.forkHash()()
		}
		if fault := adapt.RequireText(c.members, "a line", "type"); fault != nil && !c.format.Untyped {
			return c.reject(ctx, r, fault, nil)
		}
	}
	c.hashRecord()
	room := len(c.held) < maxHeld && c.heldBytes+len(r.Data) <= maxHeldBytes
	switch {
	case room && (!c.confirmed || c.Adapter.Opening(Record{Data: r.Data, members: c.members})):
		r.Data = bytes.Clone(r.Data)
		c.held, c.heldBytes = append(c.held, r), c.heldBytes+len(r.Data)
		return nil
	case !c.confirmed:
		return &FormatError{Asked: c.format.Name}
	}
	if err := c.translateHeld(ctx, c.hash); err != nil {
		return err
	}
	return c.translate(ctx, r, c.members, c.hash)
}

func (c *converter) parse(r envelope.Record) (err error) {
	switch {
	case r.Err != nil:
		return r.Err
	case !jsonx.Value(r.Data).IsObject():
		return errors.New("not a JSON object")
	}
	if c.members, err = c.members.Parse(r.Data); err != nil {
		return fmt.Errorf("not valid JSON: %w", jsonx.Explain(r.Data))
	}
	if !jsonx.ValidUTF8(r.Data) {
		return errors.New("not valid UTF-8")
	}
	return nil
}

// hashRecord adds the parsed record to the running hash. Bad lines stay out of it, so that removing one changes no id.
func (c *converter) hashRecord() {
	members := c.members
	if c.format.Identity != nil {
		members = c.format.Identity(members)
	}
	c.hash, c.badHash = c.hash.then(hashObject(members)), 0
}

// forkHash lets one record have ids without changing those of the records after it, as a bad line does not. The function
// that it returns goes back to the running hash.
func (c *converter) forkHash() (restore func()) {
	hash, badHash := c.hash, c.badHash
	c.hash = hash.then(badHash)
	return func() { c.hash, c.badHash = hash, badHash }
}

func (c *converter) confirm(ctx context.Context) error {
	early := c.early
	c.confirmed, c.early = true, nil
	for _, e := range early {
		if e.Type != envelope.Invalid {
			c.result.Events++
		}
	}
	return c.publish(ctx, early...)
}

// wrongFormat handles a record of another format: the whole input is refused, or, once that is too late, the line.
func (c *converter) wrongFormat(ctx context.Context, r envelope.Record, found *adapt.Format) error {
	if !c.confirmed {
		return &FormatError{Asked: c.format.Name, Found: found.Name, Line: r.Line}
	}
	return c.reject(ctx, r, fmt.Errorf("it is in the format %s, not %s", found.Name, c.format.Name), nil)
}

// reject reports a bad line and publishes an event.invalid for it. If the line's sequence number could be read into
// partial, that event uses it up, so the session does not wait for it.
func (c *converter) reject(ctx context.Context, r envelope.Record, cause error, partial *envelope.Event) error {
	bad := BadLine{r.Line, cause}
	if c.result.BadLines++; c.OnBadLine != nil {
		c.OnBadLine(bad)
	}
	c.badHash = c.badHash.then(hashText(r.Data))
	e := &envelope.Event{EventID: c.hash.then(c.badHash).String(), Type: envelope.Invalid, Detail: bad.Error()}
	if partial != nil {
		e.Epoch, e.RuntimeID, e.Sequence, e.ZeroSequence = partial.Epoch, partial.RuntimeID, partial.Sequence, partial.ZeroSequence
	}
	switch c.early = append(c.early, e); {
	case !c.confirmed && len(c.early) <= maxHeld:
		return nil
	case !c.confirmed:
		return &FormatError{Asked: c.format.Name}
	}
	return c.confirm(ctx)
}

func (c *converter) publish(ctx context.Context, events ...*envelope.Event) error {
	if len(events) == 0 {
		return nil
	}
	return c.sink.Publish(ctx, events...)
}

// readEvent passes on a record of the format "events".
func (c *converter) readEvent(ctx context.Context, r envelope.Record) error {
	if r.Err != nil {
		return c.reject(ctx, r, r.Err, nil)
	}
	e := c.decoder.Decode(r.Data)
	var fault error
	if _, rejected := c.decoder.Source(); rejected { // an exported log may hold an event.invalid, which is not a bad line
		fault = e.Err()
	}
	// An event with an id needs no hash of its own, which spares most records a second parse.
	if plain := c.confirmed && fault == nil && e.EventID != ""; !plain && c.parse(r) == nil {
		if found := detect(c.members, c.format); found != nil && found != c.format && (fault != nil || !c.confirmed) {
			return c.wrongFormat(ctx, r, found)
		} else if found == c.format || mayBeEvent(c.members) {
			if err := c.confirm(ctx); err != nil {
				return err
			}
		}
	}
	if fault == nil && c.Validate != nil {
		fault = c.Validate(e)
	}
	if fault != nil {
		return c.rejectTorn(ctx, r, fault, e)
	}
	if e.EventID != "" {
		c.hash, c.badHash = c.hash.then(hashText([]byte(e.EventID))), 0
	} else if c.hashRecord(); !e.Sequenced() || e.Type == envelope.Invalid {
		e.EventID = c.hash.String()
	}
	if e.SessionID = ""; !c.confirmed { // many formats have records with a type and an id
		if c.early = append(c.early, new(e.Clone())); len(c.early) > maxHeld {
			return &FormatError{Asked: c.format.Name}
		}
		return nil
	}
	c.batch = append(c.batch[:0], e)
	refusal, err := c.publishEach(ctx, c.batch)
	if refusal != nil {
		return c.reject(ctx, r, refusal, e)
	}
	return err
}

// translateHeld translates the held records, with ids that derive from anchor. The first anchor names the runtime.
func (c *converter) translateHeld(ctx context.Context, anchor digest) error {
	if c.runtime == "" {
		c.runtime = c.format.Name + "-" + anchor.String()
	}
	held := c.held
	c.held, c.heldBytes = nil, 0
	for i, r := range held {
		if err := c.translate(ctx, r, jsonx.Value(r.Data).Object(), anchor.then(digest(i))); err != nil {
			return err
		}
	}
	return nil
}

func (c *converter) translate(ctx context.Context, r envelope.Record, members jsonx.Object, hash digest) error {
	id := hash.String()
	events, fault := c.Adapter.Translate(Record{Data: r.Data, ID: id, members: members})
	refusal, err := c.emit(ctx, id, events)
	if fault = cmp.Or(fault, refusal); fault != nil && err == nil {
		return c.reject(ctx, r, fault, nil)
	}
	return err
}

// emit gives an adapter's events their ids and publishes those that are valid. Their content comes from the input, so
// some may not be; refusal then says why.
func (c *converter) emit(ctx context.Context, id string, events []envelope.Event) (refusal, err error) {
	c.events, c.batch = append(c.events[:0], events...), c.batch[:0] // a copy, since an adapter may return its slice again
	for i := range c.events {
		e := &c.events[i]
		if e.RuntimeID = c.runtime; e.EventID == "" {
			e.EventID = adapt.EventID(id, i)
		}
		e.Untimed = c.Recorded && e.Timestamp.IsZero()
		switch e.Type {
		case envelope.TurnStarted, envelope.TurnCompleted, envelope.TurnFailed, envelope.TurnCanceled:
			if e.SubagentID == "" {
				c.result.MidTurn = e.Type == envelope.TurnStarted
			}
		}
		if fault := c.decoder.Check(e); fault != nil {
			refusal = fault
		} else {
			c.batch = append(c.batch, e)
		}
	}
	fromSink, err := c.publishEach(ctx, c.batch)
	return cmp.Or(fromSink, refusal), err
}

// publishEach publishes events together or, if the sink refuses that, those that it takes one by one.
func (c *converter) publishEach(ctx context.Context, events []*envelope.Event) (refusal, err error) {
	if err = c.publish(ctx, events...); !errors.Is(err, envelope.ErrInvalidEvent) {
		c.result.Events += len(events)
		return nil, err
	} else if len(events) == 1 {
		return err, nil
	}
	for i := range events {
		one, err := c.publishEach(ctx, events[i:i+1])
		if refusal = cmp.Or(one, refusal); err != nil {
			return refusal, err
		}
	}
	return refusal, nil
}

// end finishes an input that was read whole. It derives ids that no longer input would use.
func (c *converter) end(ctx context.Context) error {
	if c.sawRecord && !c.confirmed {
		return &FormatError{Asked: c.format.Name}
	}
	if err := c.confirm(ctx); err != nil || c.Adapter == nil {
		return err
	}
	if c.Growing && (len(c.held) > 0 || !c.sawRecord) {
		c.result.Held = len(c.held)
		return nil
	}
	last := c.hash.then(hashText([]byte("end")))
	if err := c.translateHeld(ctx, last); err != nil {
		return err
	}
	refusal, err := c.emit(ctx, last.String(), c.Adapter.End(last.String()))
	return cmp.Or(err, refusal)
}
