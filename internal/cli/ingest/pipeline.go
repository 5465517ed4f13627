package ingest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/agentfold/agentfold/envelope"
	"github.com/agentfold/agentfold/internal/adapt"
	"github.com/agentfold/agentfold/internal/base/jsonx"
)

// What waits for a later record is bounded: past either limit, the pipeline goes on with what it has.
const (
	maxHeld      = 256
	maxHeldBytes = 4 << 20
)

// pipeline turns the records of one input into events.
//
// Ids derive from a running hash of the valid records, so an input that is published again, or has grown, repeats its
// ids up to the first record that differs. Records with which any run could begin are held until one comes that tells
// the run apart, and take their ids from that.
type pipeline struct {
	Options
	format  *format
	outlet  *outlet
	out     *adapt.Output
	adapter adapt.Adapter // nil for Events
	result  Result

	hash      digest
	badHash   digest // of the bad lines since the last valid record
	runtime   string
	held      []envelope.Record
	heldBytes int
	// Until a record has shown that the format is the right one, nothing is published.
	confirmed bool
	sawRecord bool
	early     []*envelope.Event

	record  jsonx.Object
	decoder envelope.Decoder
	text    []byte
	batch   []*envelope.Event
}

func newPipeline(out *outlet, options Options) *pipeline {
	p := &pipeline{Options: options, outlet: out, out: adapt.NewOutput(options.Prompt), hash: hashText([]byte(options.Prompt))}
	if p.format, _ = lookup(options.Format); p.format.adapter != nil {
		p.adapter = p.format.adapter(p.out)
	}
	return p
}

// readAll returns io.EOF at the end of the input.
func (p *pipeline) readAll(ctx context.Context, records *source) error {
	for {
		record, err := records.next()
		if err == nil {
			err = cmp.Or(p.read(ctx, record), ctx.Err())
		}
		if err != nil {
			return err
		}
	}
}

func (p *pipeline) read(ctx context.Context, r envelope.Record) error {
	p.sawRecord = true
	if p.adapter == nil {
		return p.readEvent(ctx, r)
	}
	if fault := p.parse(r); fault != nil {
		return p.reject(ctx, r, fault, nil)
	}
	if found := detect(p.record, p.format); found != nil && found != p.format {
		return p.foreign(ctx, r, found)
	} else if found != nil {
		if err := p.confirm(ctx); err != nil {
			return err
		}
	}
	if fault := adapt.Need(p.record, "a line", "type"); fault != nil {
		return p.reject(ctx, r, fault, nil)
	}
	p.advance()
	room := len(p.held) < maxHeld && p.heldBytes+len(r.Data) <= maxHeldBytes
	switch {
	case room && (!p.confirmed || p.adapter.Opening(p.record)):
		r.Data = bytes.Clone(r.Data)
		p.held, p.heldBytes = append(p.held, r), p.heldBytes+len(r.Data)
		return nil
	case !p.confirmed:
		return &FormatError{Asked: p.format.name}
	}
	hash := p.hash
	if err := p.release(ctx, hash); err != nil {
		return err
	}
	return p.translate(ctx, r, p.record, hash)
}

func (p *pipeline) parse(r envelope.Record) (err error) {
	switch {
	case r.Err != nil:
		return r.Err
	case !jsonx.Value(r.Data).IsObject():
		return errors.New("not a JSON object")
	}
	if p.record, err = p.record.Parse(r.Data); err != nil {
		return fmt.Errorf("not valid JSON: %w", jsonx.Explain(r.Data))
	}
	if !jsonx.ValidUTF8(r.Data) {
		return errors.New("not valid UTF-8")
	}
	return nil
}

// advance adds the parsed record to the running hash. Bad lines stay out of it, so that removing one changes no id.
func (p *pipeline) advance() {
	record := p.record
	if p.format.essence != nil {
		record = p.format.essence(record)
	}
	p.hash, p.badHash = p.hash.then(hashObject(record)), 0
}

func (p *pipeline) confirm(ctx context.Context) error {
	if p.confirmed {
		return nil
	}
	early := p.early
	p.confirmed, p.early = true, nil
	if len(early) == 0 {
		return nil
	}
	return p.send(ctx, early...)
}

func (p *pipeline) foreign(ctx context.Context, r envelope.Record, found *format) error {
	if !p.confirmed {
		return &FormatError{Asked: p.format.name, Found: found.name, Line: r.Line}
	}
	return p.reject(ctx, r, fmt.Errorf("it is in the format %s, not %s", found.name, p.format.name), nil)
}

// reject reports a bad line and publishes an event.invalid for it. What could be read of it keeps its sequence filled.
func (p *pipeline) reject(ctx context.Context, r envelope.Record, cause error, read *envelope.Event) error {
	bad := BadLine{r.Line, cause}
	if p.result.BadLines++; p.OnBadLine != nil {
		p.OnBadLine(bad)
	}
	p.badHash = p.badHash.then(hashText(r.Data))
	e := &envelope.Event{EventID: p.hash.then(p.badHash).String(), Type: envelope.Invalid, Detail: bad.Error()}
	if read != nil {
		e.Epoch, e.RuntimeID, e.Sequence, e.ZeroSequence = read.Epoch, read.RuntimeID, read.Sequence, read.ZeroSequence
	}
	switch {
	case p.confirmed:
		return p.send(ctx, e)
	case len(p.early) < maxHeld:
		p.early = append(p.early, e)
		return nil
	case p.adapter != nil:
		return &FormatError{Asked: p.format.name}
	}
	p.early = append(p.early, e)
	return p.confirm(ctx)
}

func (p *pipeline) send(ctx context.Context, events ...*envelope.Event) error {
	busy := p.adapter != nil && (p.out.Turn != "" || p.adapter.Background())
	return p.outlet.send(ctx, p.runtime, busy, events...)
}

// readEvent passes on a record of the format Events.
func (p *pipeline) readEvent(ctx context.Context, r envelope.Record) error {
	if r.Err != nil {
		return p.reject(ctx, r, r.Err, nil)
	}
	e := p.decoder.Decode(r.Data)
	var fault error
	if _, rejected := p.decoder.Source(); rejected { // an exported log holds an event.invalid of its own, which is no fault
		fault = e.Err()
	}
	// An event with an id needs no hash of its own, which spares most records a second parse.
	plain := p.confirmed && fault == nil && e.EventID != ""
	if !plain && p.parse(r) == nil {
		if found := detect(p.record, p.format); found != nil && found != p.format && (fault != nil || !p.confirmed) {
			return p.foreign(ctx, r, found)
		}
	}
	if fault == nil && p.Vet != nil {
		fault = p.Vet(e)
	}
	if fault != nil {
		return p.reject(ctx, r, fault, e)
	}
	if e.EventID != "" {
		p.hash, p.badHash = p.hash.then(hashText([]byte(e.EventID))), 0
	} else if p.advance(); !e.Sequenced() || e.Type == envelope.Invalid {
		e.EventID = p.hash.String()
	}
	e.SessionID = ""
	if err := p.confirm(ctx); err != nil {
		return err
	}
	own := e.Epoch
	err := p.send(ctx, e)
	if p.unfit(err) {
		e.Epoch = own // the outlet may have stamped another
		return p.reject(ctx, r, err, e)
	}
	p.result.Events++
	return err
}

func (p *pipeline) unfit(err error) bool {
	return err != nil && errors.Is(err, p.Unfit)
}

// release translates the held records, with ids that derive from anchor. The first anchor names the runtime.
func (p *pipeline) release(ctx context.Context, anchor digest) error {
	if p.runtime == "" {
		p.runtime = p.format.name + "-" + anchor.String()
	}
	held := p.held
	p.held, p.heldBytes = nil, 0
	for i, r := range held {
		if err := p.translate(ctx, r, jsonx.Value(r.Data).Object(), anchor.then(digest(i))); err != nil {
			return err
		}
	}
	return nil
}

func (p *pipeline) translate(ctx context.Context, r envelope.Record, record jsonx.Object, seed digest) error {
	p.out.Begin(seed.String())
	fault := p.adapter.Read(record)
	unfit, err := p.emit(ctx)
	if fault = cmp.Or(fault, unfit); fault != nil && err == nil {
		return p.reject(ctx, r, fault, nil)
	}
	return err
}

// emit sends the adapter's events, but for those that a worker would refuse: ids and payloads come from the input.
func (p *pipeline) emit(ctx context.Context) (unfit, err error) {
	p.batch = p.batch[:0]
	for i := range p.out.Events {
		e := &p.out.Events[i]
		e.RuntimeID = p.runtime
		p.text = e.AppendJSON(p.text[:0])
		if fault := p.decoder.Decode(p.text).Err(); fault != nil {
			unfit = fault
			continue
		}
		p.batch = append(p.batch, e)
	}
	if len(p.batch) == 0 {
		return unfit, nil
	}
	if err = p.send(ctx, p.batch...); !p.unfit(err) {
		p.result.Events += len(p.batch)
		return unfit, err
	}
	for _, e := range p.batch { // the sink took none of them; keep those that it can take
		e.Epoch = envelope.Epoch{}
		if err := p.send(ctx, e); p.unfit(err) {
			unfit = err
		} else if p.result.Events++; err != nil {
			return unfit, err
		}
	}
	return unfit, nil
}

// end finishes an input that was read whole. Its ids are none that a longer input would use.
func (p *pipeline) end(ctx context.Context) error {
	if p.adapter != nil && p.sawRecord && !p.confirmed {
		return &FormatError{Asked: p.format.name}
	}
	if err := p.confirm(ctx); err != nil {
		return err
	}
	if p.Growing && (len(p.held) > 0 || !p.sawRecord) {
		p.result.Waiting = len(p.held)
	} else if p.adapter != nil {
		last := p.hash.then(hashText([]byte("end")))
		if err := p.release(ctx, last); err != nil {
			return err
		}
		p.out.Begin(last.String())
		if p.out.Prompt != "" { // the runtime died before it said anything
			p.out.OpenTurn()
		}
		p.adapter.End()
		if _, err := p.emit(ctx); err != nil {
			return err
		}
	}
	return p.send(ctx) // a new epoch opens even if the input is empty
}
